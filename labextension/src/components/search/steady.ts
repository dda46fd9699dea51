import type { RefObject } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { TrialRow } from "../../model";

const HOLD_MILLISECONDS = 1500;

/**
 * Keeps rows in their places while a pointer moves over the table or rests on a status, so that a
 * click on Stop cannot reach another trial. New rows wait at the end.
 *
 * Returns the rows, and what to call on each event of the pointer. `query` is the user's choice of
 * filter and order, which takes effect at once.
 */
export function useSteadyRows(
  { rows, all, query }: { rows: TrialRow[]; all: TrialRow[]; query: unknown },
  table: RefObject<Element | null>,
) {
  const [held, setHeld] = useState<{ query: unknown; rows: TrialRow[] } | null>(null);
  const timer = useRef<ReturnType<typeof setTimeout>>(undefined);
  useEffect(() => () => clearTimeout(timer.current), []);
  const isHeld = held !== null && held.query === query;

  const steady = useMemo(() => {
    if (!isHeld || held.rows === rows) return rows;
    const placed = new Set(held.rows.map(({ key }) => key));
    const current = new Map(all.map((row) => [row.key, row]));
    // One that no longer passes the filter stays, or the rows below it would move up.
    const stayed = held.rows.map((row) => current.get(row.key) ?? row);
    return [...stayed, ...rows.filter(({ key }) => !placed.has(key))];
  }, [rows, held, isHeld]);

  const releaseLater = () => {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => {
      if (table.current?.querySelector('td[data-column="status"]:hover')) releaseLater();
      else setHeld(null);
    }, HOLD_MILLISECONDS);
  };
  const hold = () => {
    if (!isHeld) setHeld({ query, rows });
    releaseLater();
  };
  return [steady, hold] as const;
}
