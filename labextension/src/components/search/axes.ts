// Works out where trials lie on the axis of a column, and which of them a brush on it covers.
import { cellText, number } from "../../format";
import type { TrialRow } from "../../model";
import { shortened, type Column } from "./columns";

const TICKS = 5;
const MOST_CHOICE_LABELS = 12;
const LEAST_RATIO_FOR_LOG = 100;

/** A stretch of a column's values, to which the table is narrowed. */
export type Brush = { low: number; high: number } | { choices: string[] };
/** By the id of a column. */
export type Brushes = Map<string, Brush>;

/** Positions on an axis go from 0 to 1. */
export interface Axis {
  column: Column;
  isLog: boolean;
  /** Whether it lists values, as opposed to spanning numbers. */
  hasChoices: boolean;
  /** Returns null for a trial that has no value on it. */
  place: (row: TrialRow) => number | null;
  ticks: [place: number, label: string][];
  /** Returns null if there is no value between the two positions. */
  brush: (from: number, to: number) => Brush | null;
  span: (brush: Brush) => [from: number, to: number] | null;
}

export function covers(brush: Brush, column: Column, row: TrialRow): boolean {
  if ("choices" in brush) return brush.choices.includes(choiceOf(column, row));
  const cell = column.read(row);
  return typeof cell === "number" && brush.low <= cell && cell <= brush.high;
}

/** Returns a phrase such as "0.001 to 0.01" or "adam, sgd". */
export const brushText = (brush: Brush, column: Column | undefined): string =>
  "choices" in brush
    ? brush.choices.map((text) => cellText(text, column?.dimension)).join(", ")
    : `${brush.low} to ${brush.high}`;

/** Returns an axis that covers these rows, with labels of at most `length` characters. */
export function axisOf(column: Column, rows: TrialRow[], length: number): Axis {
  const cells = rows.map(column.read).filter((cell) => cell !== null);
  const numbers = cells.filter((cell) => typeof cell === "number");
  const { dimension } = column;
  // A resumed search can have values from outside its own space.
  if (dimension && !(dimension.bounds.length && numbers.length === cells.length)) {
    return choiceAxis(
      column,
      [...dimension.choices, ...rows.map((row) => choiceOf(column, row))],
      length,
    );
  }
  const values = [...(dimension?.bounds ?? []), ...numbers];
  const low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0);
  const high = values.reduce((a, b) => Math.max(a, b), low);
  // One trial that blew up would otherwise squeeze all the others into a point.
  const isLog = low > 0 && (dimension ? dimension.log : high / low >= LEAST_RATIO_FOR_LOG);
  return numericAxis(column, low, high, isLog, values.every(Number.isInteger));
}

const choiceOf = ({ dimension }: Column, row: TrialRow) => row.params[dimension!.name] ?? "";

function choiceAxis(column: Column, texts: string[], length: number): Axis {
  const choices = [...new Set(texts)];
  if (choices.every((text) => text && Number.isFinite(Number(text)))) {
    choices.sort((a, b) => Number(a) - Number(b));
  }
  const places = new Map(choices.map((text, index) => [text, (index + 0.5) / choices.length]));
  const stride = Math.ceil(choices.length / MOST_CHOICE_LABELS);
  const labelled = choices.filter((_, index) => index % stride === 0);
  const shown = (text: string) => cellText(text, column.dimension);
  const labels = shortened(labelled.map(shown), length);
  return {
    ...{ column, isLog: false, hasChoices: true },
    place: (row) => places.get(choiceOf(column, row)) ?? null,
    ticks: labelled.map((text) => [places.get(text)!, labels.get(shown(text))!]),
    brush(from, to) {
      const covered = choices.filter(
        (text) => from <= places.get(text)! && places.get(text)! <= to,
      );
      return covered.length ? { choices: covered } : null;
    },
    span(brush) {
      const covered =
        "choices" in brush ? brush.choices.flatMap((each) => places.get(each) ?? []) : [];
      const margin = 0.3 / choices.length;
      return covered.length ? [Math.min(...covered) - margin, Math.max(...covered) + margin] : null;
    },
  };
}

function numericAxis(
  column: Column,
  low: number,
  high: number,
  isLog: boolean,
  isWhole: boolean,
): Axis {
  // The difference of two halves cannot overflow.
  const scale = isLog ? Math.log : (value: number) => value / 2;
  const unscale = isLog ? Math.exp : (value: number) => value * 2;
  const extent = scale(high) - scale(low);
  const placeOf = (value: number) => (extent ? (scale(value) - scale(low)) / extent : 0.5);
  const valueAt = (place: number) => unscale(scale(low) + place * extent);
  /** Rounds to about a pixel, so that a brush's ends are short and exactly as they are shown. */
  const rounded = (place: number, direction: (value: number) => number) => {
    const pixel = Math.abs(valueAt(place) - valueAt(place - 0.01)) || Math.abs(low) / 1000 || 1;
    const unit = 10 ** Math.floor(Math.log10(pixel));
    return tidy(direction(tidy(valueAt(place) / unit)) * unit);
  };
  const logTicks = isLog ? powers(low, high) : [];
  const ticks = logTicks.length > 2 ? logTicks : roundNumbers(low, high, isWhole);
  return {
    ...{ column, isLog, hasChoices: false },
    place(row) {
      const cell = column.read(row);
      return typeof cell === "number" && !(isLog && cell <= 0) ? placeOf(cell) : null;
    },
    ticks: ticks.map((value) => [placeOf(value), ticks.length > 1 ? label(value) : number(value)]),
    brush(from, to) {
      const brush = { low: rounded(from, Math.floor), high: rounded(to, Math.ceil) };
      if (isWhole)
        Object.assign(brush, { low: Math.ceil(brush.low), high: Math.floor(brush.high) });
      return brush.low <= brush.high ? brush : null;
    },
    span(brush) {
      if ("choices" in brush) return null;
      const within = (value: number) => placeOf(Math.min(Math.max(value, low), high));
      return [within(brush.low), within(brush.high)];
    },
  };
}

/** Drops the digits that arithmetic has left, as in 0.30000000000000004. */
const tidy = (value: number) => Number(value.toPrecision(14));

/** Returns a round number in full, as four digits may not tell it from the next. */
const label = (value: number) =>
  value && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e7) ? value.toExponential() : `${value}`;

/** Returns about five evenly spaced round numbers between two. */
function roundNumbers(low: number, high: number, isWhole: boolean): number[] {
  const least = Math.max(high / TICKS - low / TICKS, isWhole ? 1 : 0) / 1.3;
  if (low === high || least < Math.abs(high) * 1e-12) return [low];
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= least)!;
  const first = Math.ceil(tidy(low / step));
  const count = Math.floor(tidy(high / step)) - first + 1;
  return Array.from({ length: count }, (_, index) => tidy((first + index) * step));
}

/** Returns powers of ten between two numbers, with their doubles and fivefolds if they are few. */
function powers(low: number, high: number): number[] {
  const first = Math.floor(Math.log10(low));
  const count = Math.floor(Math.log10(high)) - first + 1;
  const stride = Math.ceil(count / (TICKS + 2));
  const factors = high / low < 200 ? [1, 2, 5] : [1];
  return Array.from({ length: count }, (_, index) => first + index)
    .filter((exponent) => exponent % stride === 0)
    .flatMap((exponent) => factors.map((factor) => Number(`${factor}e${exponent}`)))
    .filter((value) => low <= value && value <= high);
}
