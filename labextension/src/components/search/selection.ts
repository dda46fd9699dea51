// What the user has chosen to see of a search: its rows, their order, and its columns.
import { useMemo, useState } from "preact/hooks";
import type { Backend } from "../../backend";
import type { SearchView } from "../../model";
import { covers, type Brush, type Brushes } from "./axes";
import { columnsOf, idsWithName } from "./columns";
import { filtered } from "./filter";
import { ordered, useRows, type Order } from "./rows";

const METRICS_AT_FIRST = 3;

export type Selection = ReturnType<typeof useSelection>;

export function useSelection(search: SearchView, run: string, backend: Backend | null) {
  const [words, setWords] = useState("");
  const [order, setOrder] = useState<Order | null>(null);
  const [brushes, setBrushes] = useState<Brushes>(new Map());
  const [ticks, setTicks] = useState(new Map<string, boolean>()); // those that the user has changed
  const { rows: all, problem } = useRows(search, run, backend);

  const allColumns = useMemo(() => columnsOf(search, all), [all]);
  const columns = useMemo(() => {
    const unasked = allColumns.filter(({ kind }) => kind === "metric").slice(METRICS_AT_FIRST);
    return allColumns.filter((column) => ticks.get(column.id) ?? !unasked.includes(column));
  }, [allColumns, ticks]);
  const columnOf = (id?: string) => allColumns.find((column) => column.id === id);

  const { rows: unbrushed, note } = useMemo(
    () => filtered(all, words, idsWithName(allColumns)),
    [all, words],
  );
  const rows = useMemo(() => {
    let passed = unbrushed;
    for (const [id, brush] of brushes) {
      const column = columnOf(id);
      passed = passed.filter((row) => column && covers(brush, column, row));
    }
    return ordered(passed, search, columnOf(order?.column), order?.descending);
  }, [unbrushed, brushes, order]);

  const setBrush = (id: string, brush: Brush | null) => {
    const others = [...brushes].filter(([other]) => other !== id);
    setBrushes(new Map(brush ? [...others, [id, brush]] : others));
  };
  return {
    ...{ all, unbrushed, rows, note, problem, allColumns, columns, columnOf },
    ...{ words, setWords, order, setOrder, brushes, setBrush },
    showColumn: (id: string, isShown: boolean) => setTicks(new Map(ticks).set(id, isShown)),
    /** Changes when the user filters or sorts, and not when trials do. */
    query: useMemo(() => ({}), [words, order, brushes]),
  };
}
