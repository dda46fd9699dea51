import { useState } from "preact/hooks";
import { counted, number } from "../../format";

/** A whole number that JavaScript would round comes as text. */
type Cell = string | number | boolean | null;

export interface Rows {
  columns: string[];
  rows: Cell[][];
  total: number;
}

const ROWS_AT_A_TIME = 200;
const IS_A_NUMBER = /^(-?\d+|nan|-?inf)$/i;

/** Returns a cell's text. A fraction has five digits, or its whole digits and three more. */
function shown(cell: Cell): string {
  if (typeof cell !== "number") return String(cell ?? "");
  const wholeDigits = Math.trunc(Math.abs(cell)).toFixed().length;
  return wholeDigits > 12 ? String(cell) : number(cell, Math.max(5, wholeDigits + 3));
}

export function Table({ name, data }: { name: string; data: Rows }) {
  const [limit, setLimit] = useState(ROWS_AT_A_TIME);
  const rows = data.rows.slice(0, limit);
  const isNumber = (cell?: Cell) =>
    cell === null || typeof cell === "number" || IS_A_NUMBER.test(String(cell));
  const hasNumbers = data.columns.map((_, column) => rows.every((row) => isNumber(row[column])));
  return (
    <>
      <div class="mlt-scroll" role="group" aria-label={name} tabIndex={0}>
        <table class="mlt-table mlt-logged-table">
          <thead>
            <tr>
              {data.columns.map((title, column) => (
                <th scope="col" data-numbers={hasNumbers[column]}>
                  {title}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr>
                {row.map((cell, column) => (
                  <td title={String(cell ?? "")} data-numbers={hasNumbers[column]}>
                    {shown(cell)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <p class="mlt-muted">
        {rows.length < data.total && `${rows.length.toLocaleString()} of `}
        {counted(data.total, "row")}{" "}
        {limit < data.rows.length ? (
          <button class="mlt-button" onClick={() => setLimit(limit * 5)}>
            Show more
          </button>
        ) : (
          rows.length < data.total && "· The CSV file has all."
        )}
      </p>
    </>
  );
}
