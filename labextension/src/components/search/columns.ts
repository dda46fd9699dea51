// The columns of the trial table, and how their cells read. views/table.py gives them their ids.
import { cellText, duration, isFloat, number } from "../../format";
import type { DimensionView, SearchView, TrialRow } from "../../model";
import { Names } from "../../names";

export type Cell = number | string | null;

export interface Column {
  /** What the filter and the CSV call it. */
  id: string;
  kind: "trial" | "status" | "objective" | "parameter" | "metric" | "seconds" | "reason";
  name: string;
  read: (row: TrialRow) => Cell;
  /** Returns the cell as people read it. */
  text: (row: TrialRow) => string;
  dimension?: DimensionView;
}

const FIXED_IDS = ["trial", "name", "status", "seconds", "reason"];
const LONGEST_IN_A_SENTENCE = 60;

/** Returns the ids of the objective and the parameters. One whose name is taken has a prefix. */
function idsOf({ metric, dimensions }: SearchView) {
  const objective = FIXED_IDS.includes(metric) ? `objective.${metric}` : metric;
  const isTaken = (name: string) => name === objective || FIXED_IDS.includes(name);
  const parameters = dimensions.map(({ name }) => (isTaken(name) ? `params.${name}` : name));
  return { objective, parameters };
}

/** Returns every column, with one for each metric that these rows have. */
export function columnsOf(search: SearchView, rows: TrialRow[]): Column[] {
  const ids = idsOf(search);
  const metrics = new Set<string>();
  for (const { fields } of rows) for (const id in fields) metrics.add(id);
  for (const id of [...FIXED_IDS, ids.objective, ...ids.parameters]) metrics.delete(id);
  const column = (kind: Column["kind"], id: string, read: Column["read"], name = id): Column => ({
    ...{ kind, id, name, read },
    text: (row) => shown(read(row)),
  });
  return [
    column("trial", "trial", (row) => row.number, "Trial"),
    column("status", "status", (row) => row.status, "Status"),
    column("objective", ids.objective, (row) => row.value),
    ...search.dimensions.map((dimension, index) => ({
      ...column("parameter", ids.parameters[index]!, (row) =>
        parameterCell(row.params[dimension.name]),
      ),
      text: (row: TrialRow) => cellText(row.params[dimension.name] ?? "", dimension),
      dimension,
    })),
    ...[...metrics].map((id) => column("metric", id, (row) => asCell(row.fields[id]))),
    {
      ...column("seconds", "seconds", (row) => row.seconds, "Time"),
      text: ({ seconds }) => (seconds === null ? "" : duration(seconds)),
    },
    column("reason", "reason", (row) => row.reason || null, "Reason"),
  ];
}

/** Returns the ids of the CSV's columns. It has each trial's name, which the table leaves out. */
export const idsWithName = (columns: Column[]): string[] =>
  columns.map(({ id }) => id).toSpliced(1, 0, "name");

/** Returns a row with all that the filter sees. A saved row leaves out what its cells say. */
export function completed(row: TrialRow, search: SearchView, run: string): TrialRow {
  if (row.text) return row;
  const { number, status, value, params, seconds, reason } = row;
  const ids = idsOf(search);
  const cells = [
    ...Object.entries({ trial: number, name: `${run}-${row.key}`, status, seconds, reason }),
    [ids.objective, value],
    ...search.dimensions.map(({ name }, index) => [ids.parameters[index], params[name]]),
  ];
  const present = cells.flatMap(([id, cell]) => (cell == null ? [] : [[id, String(cell)]]));
  return {
    ...row,
    fields: { ...(Object.fromEntries(present) as TrialRow["fields"]), ...row.fields },
    text: [status, reason, ...Object.values(params)].join(" ").toLowerCase(),
  };
}

/** Returns a text as a number if it is one. */
function asCell(text: string | undefined): Cell {
  if (typeof text !== "string") return null;
  return text.trim() && Number.isFinite(Number(text)) ? Number(text) : text;
}

const shown = (cell: Cell): string => (typeof cell === "number" ? number(cell) : (cell ?? ""));

/** Returns a parameter as a number only if Python would write one so. */
const parameterCell = (text: string | undefined): Cell =>
  text && (isFloat(text) || /^-?(0|[1-9]\d*)$/.test(text)) ? Number(text) : (text ?? null);

/** Returns a trial's parameters, as in "lr=0.01, layers=2". */
export function describe(row: TrialRow, search: SearchView): string {
  const short = (name: string, text: string) => {
    const dimension = search.dimensions.find((each) => each.name === name);
    if (text.length <= LONGEST_IN_A_SENTENCE) return cellText(text, dimension);
    return new Names(dimension?.choices ?? []).short(text, LONGEST_IN_A_SENTENCE);
  };
  return Object.entries(row.params)
    .map(([name, text]) => `${name}=${short(name, text)}`)
    .join(", ");
}

/** Returns each text in at most `length` characters, with what differs between them kept. */
export function shortened(texts: Iterable<string>, length: number): Map<string, string> {
  const all = [...new Set(texts)];
  const names = new Names(all.some((text) => text.length > length) ? all : []);
  return new Map(all.map((text) => [text, names.short(text, length)]));
}
