// Fetches and orders the rows of the trial table.
import { useMemo, useRef } from "preact/hooks";
import type { Backend } from "../../backend";
import { isFinal, number } from "../../format";
import type { SearchView, TrialRow } from "../../model";
import { useAnswer } from "../hooks";
import { compare } from "./filter";

export type Cell = number | string | null;

export interface Column {
  id: string;
  name: string;
  read: (row: TrialRow) => Cell;
}

export interface Order {
  column: string;
  descending: boolean;
}

/** Returns all rows. A view has the leading ones; the others are fetched once, and then as they change. */
export function useRows(search: SearchView, backend: Backend | null): TrialRow[] {
  const known = useRef({ rows: new Map<string, TrialRow>(), since: 0 }).current;
  const merge = (rows: TrialRow[]) => {
    for (const row of rows) {
      if (row.revision >= (known.rows.get(row.key)?.revision ?? 0)) known.rows.set(row.key, row);
    }
  };
  const fetchChanges = async () => {
    const page = await backend!.query("trials", { since: known.since });
    merge(page.rows);
    known.since = page.revision;
    return page.revision;
  };
  const isPartial = !!backend && search.rows.length < search.count;
  const { value: fetched } = useAnswer(isPartial ? fetchChanges : null, "trials", search.revision);
  return useMemo(() => {
    merge(search.rows);
    return [...known.rows.values()];
  }, [search.revision, fetched]);
}

/** Returns a parameter's text as a number if it is one. */
export function asCell(text: string | undefined): Cell {
  if (text === undefined) return null;
  return text.trim() && Number.isFinite(Number(text)) ? Number(text) : text;
}

export const shown = (cell: Cell): string =>
  typeof cell === "number" ? number(cell) : (cell ?? "");

/** Returns a trial's parameters, as in "lr=0.01, layers=2". */
export const describe = (row: TrialRow): string =>
  Object.entries(row.params)
    .map(([name, text]) => `${name}=${shown(asCell(text))}`)
    .join(", ");

/** Tells whether a trial could be the best. */
export const isRanked = (row: TrialRow): boolean =>
  row.status === "Succeeded" && row.value !== null;

export function columnsOf({ metric, dimensions }: SearchView): Column[] {
  return [
    { id: "trial", name: "Trial", read: (row) => row.number },
    { id: "status", name: "Status", read: (row) => row.status },
    { id: "value", name: metric, read: (row) => row.value },
    ...dimensions.map(({ name }) => ({
      id: `params.${name}`,
      name,
      read: (row: TrialRow) => asCell(row.params[name]),
    })),
    { id: "seconds", name: "Time", read: (row) => row.seconds },
    { id: "reason", name: "Reason", read: (row) => row.reason || null },
  ];
}

/** Sorts by a column. With none, the active trials come first, and then the best. */
export function ordered(rows: TrialRow[], search: SearchView, order: Order | null): TrialRow[] {
  const column = columnsOf(search).find(({ id }) => id === order?.column);
  const direction = order?.descending ? -1 : 1;
  const keyed = rows.map((row) => {
    const cell = column ? column.read(row) : cost(row, search);
    const group = column ? 0 : defaultGroup(row);
    return { row, group, cell: typeof cell === "string" ? cell.toLowerCase() : cell };
  });
  keyed.sort(
    (a, b) =>
      a.group - b.group || compareCells(a.cell, b.cell, direction) || a.row.number - b.row.number,
  );
  return keyed.map(({ row }) => row);
}

/** Returns a number that is lower for a better trial, or null while the trial has no result. */
function cost(row: TrialRow, search: SearchView): number | null {
  if (row.value === null || !isFinal(row.status)) return null;
  return search.maximizes ? -row.value : row.value;
}

function defaultGroup(row: TrialRow): number {
  if (!isFinal(row.status)) return 0;
  return isRanked(row) ? 1 : 2;
}

/** Compares two cells. Empty ones come last in either direction. */
function compareCells(a: Cell, b: Cell, direction: number): number {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  return direction * compare(a, b);
}

/** Returns about `most` rows, evenly spread, and those whose keys are in `kept`. */
export function thinned(rows: TrialRow[], most: number, kept: unknown[]): TrialRow[] {
  const stride = Math.ceil(rows.length / most);
  return rows.filter((row, index) => index % stride === 0 || kept.includes(row.key));
}
