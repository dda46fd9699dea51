// Applies the trial filter. views/trial_filter.py defines the language, and Python gives each row
// what the filter sees. tests/unit/test_trial_filter.py runs the same cases through both.
import { TRIAL_FILTER, type TrialRow } from "../../model";

type Searchable = Pick<TrialRow, "fields" | "text">;

const SPACED_OPERATOR = new RegExp(TRIAL_FILTER.spaced_operator, "g");
const CONDITION = new RegExp(TRIAL_FILTER.condition);
const NUMBER = new RegExp(TRIAL_FILTER.number);

/** Returns the rows for which every term of the filter holds. `metric` is the objective. */
export function filtered(rows: TrialRow[], filter: string, metric: string): TrialRow[] {
  const terms = filter.replace(SPACED_OPERATOR, "$1").split(/\s+/).filter(Boolean);
  return rows.filter((row) => terms.every((term) => holds(term, searchable(row, metric))));
}

function holds(term: string, { fields, text }: Searchable): boolean {
  const [, column, operator, value] = CONDITION.exec(term) ?? [];
  if (!column) return term === fields.trial || text.includes(term.toLowerCase());
  const name = Object.hasOwn(fields, column) ? column : TRIAL_FILTER.headings[column];
  if (!name || !Object.hasOwn(fields, name)) return false;
  const order = compare(numberOrText(fields[name]!), numberOrText(value!));
  return TRIAL_FILTER.operators[operator!]!.includes(order);
}

function numberOrText(text: string): number | string {
  const lowered = text.toLowerCase();
  return NUMBER.test(lowered) ? Number(lowered.replace("inf", "Infinity")) : lowered;
}

/** Returns -1, 0 or 1 as `a` comes before `b`, equals it or comes after. Numbers precede text. */
export function compare(a: number | string, b: number | string): number {
  if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
  if (a === b) return 0;
  return a < b ? -1 : 1;
}

/** Returns what the filter sees. A row that the first release saved has only its cells to go by. */
function searchable(row: TrialRow, metric: string): Searchable {
  if (row.fields) return row;
  const { number, status, value, params, seconds, reason } = row;
  const cells = { ...params, [metric]: value, trial: number, status, seconds, reason };
  const present = Object.entries(cells).filter(([, cell]) => cell !== null);
  return {
    fields: Object.fromEntries(present.map(([name, cell]) => [name, String(cell)])),
    text: [status, reason, ...Object.values(params)].join(" ").toLowerCase(),
  };
}
