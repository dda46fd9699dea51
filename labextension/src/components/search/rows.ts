// Fetches and orders the rows of the trial table.
import { useMemo, useRef } from "preact/hooks";
import type { Backend } from "../../backend";
import { isFinal } from "../../format";
import type { SearchView, TrialRow } from "../../model";
import { useAnswer } from "../hooks";
import { completed, type Cell, type Column } from "./columns";
import { compare } from "./filter";

export interface Order {
  column: string;
  descending: boolean;
}

const arrivals = new WeakMap<TrialRow, number>();

/** Returns how long a running trial has run. Its row is sent only when something else changes. */
export const secondsNow = (row: TrialRow): number =>
  (row.seconds ?? 0) + (Date.now() - (arrivals.get(row) ?? Date.now())) / 1000;

/**
 * Returns all rows. A view has only the leading ones. The others are fetched once, and again
 * whenever they change.
 */
export function useRows(search: SearchView, run: string, backend: Backend | null) {
  const known = useRef({ rows: new Map<string, TrialRow>(), since: 0 }).current;
  const merge = (rows: TrialRow[]) => {
    for (const row of rows) {
      if (!arrivals.has(row)) arrivals.set(row, Date.now());
      const isCurrent = row.revision >= (known.rows.get(row.key)?.revision ?? 0);
      if (isCurrent) known.rows.set(row.key, completed(row, search, run));
    }
  };
  const fetchChanges = async () => {
    const page = await backend!.query("trials", { since: known.since });
    merge(page.rows);
    known.since = page.revision;
    return page.revision;
  };
  const isPartial = !!backend && search.rows.length < search.count;
  const fetched = useAnswer(isPartial ? fetchChanges : null, "trials", search.revision);
  const rows = useMemo(() => {
    merge(search.rows);
    return [...known.rows.values()];
  }, [search.revision, fetched.value, !backend]);
  return { rows, problem: fetched.problem };
}

/** Tells whether a trial could be the best. */
export const isRanked = (row: TrialRow): boolean =>
  row.status === "Succeeded" && row.value !== null;

/** Sorts by a column. With none, the active trials come first, and then the best. */
export function ordered(
  rows: TrialRow[],
  search: SearchView,
  column?: Column,
  descending = false,
): TrialRow[] {
  const direction = column && descending ? -1 : 1;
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
export function cost(row: TrialRow, search: SearchView): number | null {
  if (row.value === null || !isFinal(row.status)) return null;
  return search.maximizes ? -row.value : row.value;
}

function defaultGroup(row: TrialRow): number {
  if (!isFinal(row.status)) return 0;
  return isRanked(row) ? 1 : 2;
}

/** Compares two cells. In either direction numbers precede text such as "nan", and empty ones. */
function compareCells(a: Cell, b: Cell, direction: number): number {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  return (typeof a === typeof b ? direction : 1) * compare(a, b);
}

/** Returns about `most` rows, evenly spread, and those whose keys are in `kept`. */
export function thinned(rows: TrialRow[], most: number, kept: unknown[]): TrialRow[] {
  const stride = Math.ceil(rows.length / most);
  const keys = new Set(kept);
  return rows.filter((row, index) => index % stride === 0 || keys.has(row.key));
}
