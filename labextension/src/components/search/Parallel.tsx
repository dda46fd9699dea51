// Parallel coordinates, as plain SVG: plotly's need WebGL, and cannot tell which line is meant.
import { useMemo } from "preact/hooks";
import { number } from "../../format";
import type { DimensionView, TrialRow } from "../../model";
import type { Links } from "./plots";
import { asCell, describe, isRanked, shown, thinned } from "./rows";

const WIDTH = 860;
const HEIGHT = 290;
const MARGIN = { side: 80, top: 34, bottom: 14 };
const MOST_LINES = 400;
const MOST_LABELS = 12;

interface Axis {
  name: string;
  /** Returns a trial's position on it, from 0 to 1. */
  place: (row: TrialRow) => number;
  labels: [number, string][];
}

/** Returns an axis that covers the values of `span`, with a label at each end. */
function numericAxis(
  name: string,
  read: (row: TrialRow) => number,
  span: number[],
  log = false,
): Axis {
  const low = Math.min(...span);
  const high = Math.max(...span);
  // The difference of two halves cannot overflow.
  const scale = log && low > 0 ? Math.log : (value: number) => value / 2;
  const place = (value: number) =>
    low < high ? (scale(value) - scale(low)) / (scale(high) - scale(low)) : 0.5;
  const labels = [...new Set([low, high])].map((end): [number, string] => [
    place(end),
    number(end),
  ]);
  return { name, place: (row) => place(read(row)), labels };
}

function parameterAxis({ name, bounds, log, choices }: DimensionView, rows: TrialRow[]): Axis {
  const read = (row: TrialRow) => Number(row.params[name]);
  if (bounds.length && rows.map(read).every(Number.isFinite)) {
    return numericAxis(name, read, [...bounds, ...rows.map(read)], log);
  }
  const all = [...new Set([...choices, ...rows.map((row) => row.params[name] ?? "")])];
  const place = (text: string) => (all.indexOf(text) + 0.5) / all.length;
  const stride = Math.ceil(all.length / MOST_LABELS);
  const labelled = all.filter((_, index) => index % stride === 0);
  return {
    name,
    place: (row) => place(row.params[name] ?? ""),
    labels: labelled.map((text) => [place(text), shown(asCell(text)).slice(0, 14)]),
  };
}

export function Parallel({ search, rows, pointed, opened, onPoint, onPick }: Links) {
  const best = search.best?.key;
  const drawn = useMemo(
    () => thinned(rows.filter(isRanked), MOST_LINES, [best, pointed, opened]),
    [rows, pointed, opened],
  );
  if (!drawn.length) return <p class="mlt-empty">No trial here has succeeded.</p>;

  const values = drawn.map((row) => row.value!);
  const objective = numericAxis(search.metric, (row) => row.value!, values);
  const axes = [
    ...search.dimensions.map((dimension) => parameterAxis(dimension, drawn)),
    objective,
  ];
  const x = (index: number) =>
    MARGIN.side + (index * (WIDTH - 2 * MARGIN.side)) / (axes.length - 1);
  const y = (place: number) =>
    HEIGHT - MARGIN.bottom - place * (HEIGHT - MARGIN.top - MARGIN.bottom);
  // By rank, so that one trial that blew up does not make all the others look alike.
  const fromWorst = drawn.toSorted((a, b) => (a.value! - b.value!) * (search.maximizes ? 1 : -1));
  return (
    <svg
      class="mlt-parallel"
      viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
      role="figure"
      aria-label="Parallel coordinates"
      onMouseLeave={() => onPoint(null)}
    >
      {fromWorst.map((row, rank) => (
        <polyline
          key={row.key}
          points={axes.map((axis, index) => `${x(index)},${y(axis.place(row))}`).join(" ")}
          opacity={0.12 + 0.7 * ((rank + 1) / fromWorst.length) ** 3}
          data-best={row.key === best}
          data-marked={row.key === pointed || row.key === opened}
          onMouseEnter={() => onPoint(row.key)}
          onClick={() => onPick(row.key)}
        >
          <title>{`${number(row.value!)} · Trial ${row.number}: ${describe(row)}`}</title>
        </polyline>
      ))}
      {axes.map(({ name, labels }, index) => (
        <g key={index} transform={`translate(${x(index)})`}>
          <path d={`M0 ${MARGIN.top}V${HEIGHT - MARGIN.bottom}`} />
          <text y={18} text-anchor="middle" font-weight={600}>
            {name}
          </text>
          {labels.map(([place, text]) => (
            <text key={place} x={-6} y={y(place) + 4} text-anchor="end">
              {text}
            </text>
          ))}
        </g>
      ))}
    </svg>
  );
}
