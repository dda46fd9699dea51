import { save } from "./backend";

export type Cell = string | number | boolean | null | undefined;

// `csv_text` in views/table.py has the same rule.
const STARTS_A_FORMULA = /^[=+\-@\t\r]/;
const IS_A_NUMBER = /^([+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?|-inf)$/;
const RECORD = /(?:"[^"]*"|[^"\r\n])*\r\n/g;

function field(cell: Cell): string {
  let text = String(cell ?? "");
  const isFormula =
    typeof cell === "string" && STARTS_A_FORMULA.test(text) && !IS_A_NUMBER.test(text);
  if (isFormula) text = `'${text}`;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Has the browser download rows as CSV. Text that a spreadsheet would run gets a leading `'`. */
export function saveCsv(filename: string, rows: Cell[][]): void {
  saveText(filename, rows.map((row) => `${row.map(field).join(",")}\r\n`).join(""));
}

/** Has the browser download the heading of a CSV text, and the rows that have these first cells. */
export function saveRowsOfCsv(filename: string, text: string, firstCells: string[]): void {
  const [heading, ...records] = text.match(RECORD) ?? [];
  const byFirstCell = new Map(records.map((record) => [record.split(",", 1)[0], record]));
  saveText(filename, [heading, ...firstCells.map((cell) => byFirstCell.get(cell))].join(""));
}

function saveText(filename: string, text: string): void {
  save(URL.createObjectURL(new Blob([text], { type: "text/csv" })), filename);
}
