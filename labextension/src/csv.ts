import { save } from "./backend";

export type Cell = string | number | boolean | null | undefined;

const STARTS_A_FORMULA = /^[=+\-@\t\r]/;
const IS_A_NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

function field(cell: Cell): string {
  let text = String(cell ?? "");
  const isFormula =
    typeof cell === "string" && STARTS_A_FORMULA.test(text) && !IS_A_NUMBER.test(text);
  if (isFormula) text = `'${text}`;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Has the browser download rows as CSV. Text that a spreadsheet would run gets a leading `'`. */
export function saveCsv(filename: string, rows: Cell[][]): void {
  const text = rows.map((row) => `${row.map(field).join(",")}\r\n`).join("");
  save(URL.createObjectURL(new Blob([text], { type: "text/csv" })), filename);
}
