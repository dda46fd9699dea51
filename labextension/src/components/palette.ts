// The colours of curves. Each has a contrast of 3 to 1 or more on a white page and on a dark one.
const COLOURS = [
  "#2f86de",
  "#dd7116",
  "#23a05f",
  "#dc4f96",
  "#9068e0",
  "#0f9fb0",
  "#a88f08",
  "#e03c3c",
  "#7b8794",
  "#6f9c14",
  "#a5704a",
  "#c93fd6",
];
const DASHES = ["solid", "dash", "dashdot", "dot"] as const;
const MARKS = ["square", "triangle-up", "diamond", "triangle-down", "cross"] as const;

export type Dash = (typeof DASHES)[number];
export type Mark = (typeof MARKS)[number];

export const colour = (index: number): string => COLOURS[index % COLOURS.length]!;

/** Returns what tells a run from an earlier one of its colour, where dashes tell twins apart. */
export const mark = (index: number): Mark | undefined =>
  MARKS[(Math.floor(index / COLOURS.length) % (MARKS.length + 1)) - 1];

/** Returns the kind of line that tells a curve from an earlier one of the same colour. */
export const dash = (index: number): Dash =>
  DASHES[Math.floor(index / COLOURS.length) % DASHES.length]!;
