// What ties the table and the plots together.
import { useMemo, useRef } from "preact/hooks";
import type { SearchView, TrialRow } from "../../model";
import { colour, dash, type Dash } from "../palette";
import type { Column } from "./columns";

/** Twice the palette: solid lines, and then dashed ones. */
export const MOST_CURVES = 24;

export const PLAIN = colour(0);
export const BEST = colour(1);
export const MARKED = colour(3);

export interface Line {
  color: string;
  dash: Dash;
}

/** Trials are named by their keys. */
export interface Links {
  search: SearchView;
  /** Those that pass the filter and the brushes, in the table's order. */
  rows: TrialRow[];
  /** Those that the table shows. */
  columns: Column[];
  /** The trials whose curves are drawn. */
  lines: Map<string, Line>;
  pointed: string | null;
  opened: string | null;
  onPoint: (key: string | null) => void;
  onPick: (key: string) => void;
}

/** Gives each of these trials a line like no other's, which it keeps while it is among them. */
export function useLines(keys: string[]): Map<string, Line> {
  const places = useRef(new Map<string, number>()).current; // in the palette
  return useMemo(() => {
    for (const key of places.keys()) if (!keys.includes(key)) places.delete(key);
    for (const key of keys.filter((key) => !places.has(key))) {
      const taken = new Set(places.values());
      let free = 0;
      while (taken.has(free)) free++;
      places.set(key, free);
    }
    return new Map([...places].map(([key, at]) => [key, { color: colour(at), dash: dash(at) }]));
  }, [keys.toSorted().join()]);
}
