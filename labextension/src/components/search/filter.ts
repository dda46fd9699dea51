// Applies the trial filter. views/trial_filter.py defines the language, and Python gives each row
// what the filter sees. tests/unit/test_trial_filter.py runs the same cases through both.
import { TRIAL_FILTER as GRAMMAR, type TrialRow } from "../../model";

type Searchable = Pick<TrialRow, "fields" | "text">;

interface Term {
  typed: string;
  holds: (row: Searchable) => boolean;
}

export interface Filtered {
  rows: TrialRow[];
  /** What is wrong with the filter, or else which term no row passes. */
  note: string;
}

const TERM = new RegExp(GRAMMAR.term, "g");
const CONDITION = new RegExp(GRAMMAR.condition);
const QUOTED = new RegExp(GRAMMAR.quoted);
const NUMBER = new RegExp(GRAMMAR.number);
const PADDED = new RegExp(GRAMMAR.padded);
const AMOUNT = new RegExp(GRAMMAR.amount, "g");
const DATE = new RegExp(GRAMMAR.date);
const FOUR_DIGITS = new RegExp(GRAMMAR.four_digits);
const DECIMAL_COMMA = new RegExp(GRAMMAR.decimal_comma);
const ORDERING = ["<", "<=", ">", ">="];

class FilterProblem extends Error {}

/** Returns the rows for which every term of the filter holds. */
export function filtered(rows: TrialRow[], filter: string, columns: string[]): Filtered {
  if (!filter.trim()) return { rows, note: "" };
  try {
    const terms = parse(filter, columns, rows);
    const passed = rows.filter((row) => terms.every((term) => term.holds(row)));
    const unmatched = passed.length ? undefined : terms.find((term) => !rows.some(term.holds));
    return { rows: passed, note: unmatched ? message("no-match", unmatched.typed) : "" };
  } catch (error) {
    if (error instanceof FilterProblem) return { rows: [], note: error.message };
    throw error;
  }
}

function parse(filter: string, columns: string[], rows: Searchable[]): Term[] {
  let text = filter;
  for (const [pattern, replacement] of GRAMMAR.rewrites) {
    text = text.replace(new RegExp(pattern!, "g"), replacement!);
  }
  return (text.match(TERM) ?? []).flatMap((term) => parseTerm(term.trim(), columns, rows));
}

/** Returns the terms that one stands for: two for a range, and none for `and`. */
function parseTerm(typed: string, columns: string[], rows: Searchable[]): Term[] {
  if (GRAMMAR.ignored_words.includes(typed.toLowerCase())) return [];
  if (GRAMMAR.unsupported_words.includes(typed.toLowerCase())) throw problem("unsupported", typed);
  const parts = sides(typed);
  if (!parts) {
    if (/[<>=]/.test(typed) && !QUOTED.test(typed)) throw problem("incomplete", typed);
    return [{ typed, holds: word(typed) }];
  }
  const [left, operator, right] = parts;
  if (/^[<>=]+$/.test(right)) throw problem("incomplete", typed);
  const rest = sides(right);
  const isRange = rest && ORDERING.includes(operator) && ORDERING.includes(rest[1]);
  const conditions: Sides[] = isRange ? [[left, operator, rest[0]], rest] : [parts];
  return conditions.map((each) => ({ typed, holds: condition(each, columns, rows) }));
}

type Sides = [left: string, operator: string, right: string];

const sides = (text: string) => CONDITION.exec(text)?.slice(1) as Sides | undefined;

function word(typed: string): Term["holds"] {
  const value = new Value(typed);
  const text = unquoted(typed).toLowerCase();
  const isWholeValue = QUOTED.test(typed) && !text.includes(" ");
  const mayBeShown = text.includes("…") || (value.number !== null && !/^[0-9]{1,3}$/.test(text));
  return (row) => {
    const fields = Object.values(row.fields);
    if (isWholeValue) return fields.some((field) => value.isExactly(field));
    if (text === row.fields.trial || row.text.includes(text)) return true;
    return mayBeShown && fields.some((field) => value.equals(field));
  };
}

function condition(parts: Sides, columns: string[], rows: Searchable[]): Term["holds"] {
  const [left, operator, right] = parts;
  const isReversed = new Value(left).kind !== "text" && !columns.includes(left); // `0.001<lr`
  const column = columnNamed(isReversed ? right : left, columns);
  const value = new Value(isReversed ? left : right);
  const results = GRAMMAR.operators[operator]!.map((result) => (isReversed ? 0 - result : result));
  const isOrdering = ORDERING.includes(operator);
  const fieldOf = ({ fields }: Searchable) =>
    Object.hasOwn(fields, column) ? fields[column] : undefined;
  if (isOrdering) checkKind(value, rows.map(fieldOf));
  // `3.10` is text if the column has that text.
  else if (PADDED.test(value.text)) value.isText ||= rows.map(fieldOf).includes(value.text);

  // A bound with fewer digits, as in `acc>=0.9`, was not copied from a table, and is exact.
  const mayBeCopied = results.includes(0) && FOUR_DIGITS.test(value.text);
  const isWithinBound = (item: string) =>
    results.includes(value.compare(item) ?? NaN) || (mayBeCopied && value.isShownFor(item));
  return (row) => {
    const items = fieldOf(row)?.split(GRAMMAR.item_separator);
    if (!items) return false;
    if (isOrdering) return items.some(isWithinBound);
    const isEqual = items.some((item) => value.equals(item));
    return operator === "!=" ? !isEqual : isEqual;
  };
}

function columnNamed(typed: string, columns: string[]): string {
  const name = unquoted(typed);
  const lowered = name.toLowerCase();
  const column =
    columns.find((each) => each === name || isShortFor(name, each)) ??
    columns.find((each) => each.toLowerCase() === lowered) ??
    columns.find((each) => each === GRAMMAR.headings[lowered]);
  if (column !== undefined) return column;
  throw new FilterProblem(`${message("column", name)} The columns are: ${columns.join(", ")}.`);
}

/** Throws if the column has values, and none can be put in order with this one. */
function checkKind(value: Value, fields: (string | undefined)[]): void {
  const present = fields.flatMap((field) => (field ? [field.toLowerCase()] : []));
  const kinds = new Set(present.map((field) => (field === "nan" ? "number" : kindOf(field))));
  if (kinds.size && !kinds.has(value.kind)) throw problem([...kinds].sort()[0]!, value.typed);
}

/** What has been typed for a column to be compared with. */
class Value {
  readonly typed: string;
  readonly text: string;
  readonly number: number | null;
  readonly kind: string;
  /** Whether it is text, although it has only digits. */
  isText: boolean;
  /** Half the last digit of a time or a size. */
  private readonly margin: number | null = null;

  constructor(typed: string) {
    if (DECIMAL_COMMA.test(typed)) throw problem("comma", typed);
    this.typed = typed;
    this.text = comparable(unquoted(typed));
    this.number = numberOf(this.text);
    if (this.text && !this.text.replace(AMOUNT, "")) {
      this.number = 0;
      for (const [, amount, decimals = "", unit] of this.text.matchAll(AMOUNT)) {
        this.number += Number(amount) * GRAMMAR.units[unit!]!;
        this.margin = GRAMMAR.units[unit!]! / 10 ** decimals.length / 2;
      }
    }
    this.kind = this.number === null ? kindOf(this.text) : "number";
    this.isText = PADDED.test(this.text) && QUOTED.test(typed);
  }

  /** Tells whether the field has this value. The text "3.10" is not the number 3.1. */
  isExactly(field: string): boolean {
    return this.isText || PADDED.test(field) ? field === this.text : this.compare(field) === 0;
  }

  /** Returns -1, 0 or 1 as the field is below, at or above it, or null if it is unlike it. */
  compare(field: string): number | null {
    const text = comparable(field);
    if (text === this.text || isShortFor(this.text, text)) return 0;
    if (kindOf(text) !== this.kind) return null;
    if (this.number !== null) return compare(numberOf(text)!, this.number);
    // A day stands for all its hours.
    return compare(this.kind === "date" ? text.slice(0, this.text.length) : text, this.text);
  }

  /** Tells whether a table rounds the field to this value. */
  isShownFor(field: string): boolean {
    if (this.isText || PADDED.test(field)) return false;
    const number = numberOf(field.toLowerCase());
    if (this.number === null || !number || !Number.isFinite(number)) return false;
    const distance = Math.abs(number - this.number);
    if (this.margin !== null) return distance <= this.margin;
    const isShownWhole = Number.isInteger(number) && !this.text.includes("e");
    if (isShownWhole) return false;
    if (Math.abs(number) >= 1000 && !this.text.includes("e")) {
      return Number.isInteger(this.number) && distance <= 0.5;
    }
    if (Number(this.number.toPrecision(4)) !== this.number) return false;
    const lastDigit = 10 ** (Math.floor(Math.log10(Math.abs(number))) - 3);
    return distance <= 0.500001 * lastDigit;
  }

  equals(field: string): boolean {
    return this.isExactly(field) || this.isShownFor(field);
  }
}

const message = (name: string, typed: string) => GRAMMAR.problems[name]!.replace("{}", () => typed);

const problem = (name: string, typed: string) => new FilterProblem(message(name, typed));

const unquoted = (text: string) => (QUOTED.test(text) ? text.slice(1, -1) : text);

/** Returns text without what does not count: its case, and the spaces in `(64, 32)`. */
const comparable = (text: string) => text.toLowerCase().replaceAll(", ", ",");

/** Tells whether a text with gaps, as a table shows a long value, fits a whole one. */
function isShortFor(short: string, whole: string): boolean {
  if (!short.includes("…")) return false;
  const parts = short.split("…").map((part) => part.replace(/[^\w\s]/g, "\\$&"));
  return new RegExp(`^${parts.join(".*")}$`, "s").test(whole);
}

const numberOf = (text: string) =>
  NUMBER.test(text) ? Number(text.replace("inf", "Infinity")) : null;

function kindOf(text: string): string {
  if (NUMBER.test(text)) return "number";
  return DATE.test(text) ? "date" : "text";
}

/** Returns -1, 0 or 1 as `a` comes before `b`, equals it or comes after. Numbers precede text. */
export function compare(a: number | string, b: number | string): number {
  if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
  if (a === b) return 0;
  return a < b ? -1 : 1;
}
