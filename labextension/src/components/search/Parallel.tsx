// Parallel coordinates, as plain SVG: plotly's need WebGL, and cannot tell which line is meant.
import { useMemo, useRef, useState } from "preact/hooks";
import { number } from "../../format";
import type { TrialRow } from "../../model";
import { useSize } from "../size";
import { axisOf, type Axis, type Brush, type Brushes } from "./axes";
import { describe, shortened } from "./columns";
import { BEST, PLAIN, type Links } from "./links";
import { cost, isRanked, thinned } from "./rows";

const MARGIN = { right: 60, top: 34, bottom: 26 };
const LEAST_GAP = 104; // between axes
const CHARACTER_PIXELS = 6.4;
const MOST_LINES = 400;
const MOST_PASSED_OVER = 150;
const DRAG_PIXELS = 4;
const GRIP_PIXELS = 28;

interface Props extends Links {
  /** The rows that pass the filter. The axes span these, so that a brush does not move them. */
  unbrushed: TrialRow[];
  brushes: Brushes;
  onBrush: (column: string, brush: Brush | null) => void;
}

export function Parallel(props: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const size = useSize(frame);
  const hasLines = props.unbrushed.some(isRanked);
  return (
    <>
      {hasLines ? (
        <div class="mlt-row mlt-muted">
          <span class="mlt-grow">Drag along an axis to filter the table. A click clears it.</span>
          <span class="mlt-status">
            worse <i class="mlt-shades" style={{ "--mlt-from": PLAIN, "--mlt-to": BEST }} /> better
          </span>
        </div>
      ) : (
        <p class="mlt-empty">No trial here has succeeded.</p>
      )}
      <div
        class="mlt-parallel"
        ref={frame}
        hidden={!hasLines}
        role="figure"
        aria-label="Parallel coordinates"
        tabIndex={0}
      >
        {hasLines && size.width > 0 && <Drawing {...props} {...size} />}
      </div>
    </>
  );
}

function Drawing(props: Props & { width: number; height: number }) {
  const { search, rows, unbrushed, columns, pointed, opened, height, onPoint } = props;
  const plotted = ["parameter", "metric", "objective"].flatMap((kind) =>
    columns.filter((column) => column.kind === kind),
  );
  // The labels stand left of their axis, so the first needs room too.
  const gap = Math.max((props.width - MARGIN.right) / plotted.length, LEAST_GAP);
  const left = Math.min(gap, 2 * LEAST_GAP) - 10;
  const width = Math.max(props.width, Math.floor(gap * plotted.length + MARGIN.right));
  const x = (index: number) =>
    left + (index * (width - left - MARGIN.right)) / Math.max(plotted.length - 1, 1);
  const length = height - MARGIN.top - MARGIN.bottom;
  const y = (place: number) => MARGIN.top + (1 - place) * length;
  const characters = Math.floor((left - 8) / CHARACTER_PIXELS);

  const ranked = useMemo(() => unbrushed.filter(isRanked), [unbrushed]);
  const axes = useMemo(
    () => plotted.map((column) => axisOf(column, ranked, characters)),
    [ranked, columns, characters],
  );
  const titles = shortened(
    plotted.map(({ name }) => name),
    Math.min(characters, (2 * MARGIN.right) / CHARACTER_PIXELS + (gap > 2 * LEAST_GAP ? 6 : 0)) | 0,
  );
  // A trial that lacks a value passes under the axis.
  const pointsOf = (row: TrialRow) =>
    axes.map((axis, index) => `${x(index)},${y(axis.place(row) ?? -0.07).toFixed(1)}`).join(" ");

  const lines = useMemo(() => {
    const chosen = new Set(rows);
    const passedOver = ranked.filter((row) => !chosen.has(row));
    const fromWorst = ranked.toSorted((a, b) => cost(b, search)! - cost(a, search)!);
    // By rank, so that one trial that blew up does not make all the others look alike.
    const merit = new Map(fromWorst.map((row, rank) => [row, (rank + 1) / fromWorst.length]));
    const drawn = thinned(
      fromWorst.filter((row) => chosen.has(row)),
      MOST_LINES,
      [search.best?.key],
    );
    const faint = thinned(passedOver, MOST_PASSED_OVER, []).map((row) => `M${pointsOf(row)}`);
    const leastOpacity = drawn.length > 40 ? 0.25 : 0.7;
    return (
      <g>
        <path class="mlt-passed-over" d={faint.join("")} />
        {drawn.map((row) => (
          <polyline
            key={row.key}
            points={pointsOf(row)}
            style={`stroke:color-mix(in oklch,${BEST} ${Math.round(100 * merit.get(row)! ** 2)}%,${PLAIN})`}
            opacity={leastOpacity + (0.95 - leastOpacity) * merit.get(row)! ** 4}
            data-key={row.key}
            data-best={row.key === search.best?.key}
          >
            <title>{`${number(row.value!)} · Trial ${row.number}: ${describe(row, search)}`}</title>
          </polyline>
        ))}
      </g>
    );
  }, [rows, axes, width, height]);

  const keyAt = ({ target }: Event) => (target as SVGElement).dataset.key ?? null;
  return (
    <svg
      {...{ width, height }}
      onMouseOver={(event) => onPoint(keyAt(event))}
      onMouseLeave={() => onPoint(null)}
      onClick={(event) => keyAt(event) && props.onPick(keyAt(event)!)}
    >
      {lines}
      {ranked
        .filter(({ key }) => key === pointed || key === opened)
        .map((row) => (
          <path key={row.key} class="mlt-marked-line" d={`M${pointsOf(row)}`} />
        ))}
      {axes.map((axis, index) => (
        <g key={axis.column.id} transform={`translate(${x(index)})`} data-axis={axis.column.id}>
          <text y={18} text-anchor="middle" font-weight={600}>
            {titles.get(axis.column.name)}
          </text>
          <path d={`M0 ${y(0)}V${y(1)}${axis.ticks.map(([at]) => `M0 ${y(at)}h-4`).join("")}`} />
          {axis.ticks.map(([place, text]) => (
            <text key={place} x={-7} y={y(place) + 4} text-anchor="end">
              {text}
            </text>
          ))}
          <Grip
            {...{ axis, length }}
            brush={props.brushes.get(axis.column.id)}
            onBrush={(brush) => props.onBrush(axis.column.id, brush)}
          />
        </g>
      ))}
    </svg>
  );
}

/** The strip along an axis on which a brush is dragged. */
function Grip(props: {
  axis: Axis;
  length: number;
  brush?: Brush;
  onBrush: (brush: Brush | null) => void;
}) {
  const { axis, length, brush } = props;
  const [drag, setDrag] = useState<[from: number, to: number] | null>(null);
  const placeOf = (event: PointerEvent) => {
    const { top } = (event.currentTarget as SVGElement).ownerSVGElement!.getBoundingClientRect();
    return Math.min(Math.max(1 - (event.clientY - top - MARGIN.top) / length, 0), 1);
  };
  const inOrder = (a: number, b: number) => [Math.min(a, b), Math.max(a, b)] as const;
  const span = drag ? inOrder(...drag) : brush && axis.span(brush);
  return (
    <>
      {span && (
        <rect
          class="mlt-brush"
          x={-7}
          width={14}
          y={MARGIN.top + (1 - span[1]) * length - 2}
          height={(span[1] - span[0]) * length + 4}
          rx={3}
        />
      )}
      <rect
        class="mlt-grip"
        x={-GRIP_PIXELS / 2}
        width={GRIP_PIXELS}
        y={MARGIN.top - 10}
        height={length + 20}
        onPointerDown={(event) => {
          if (event.button) return;
          event.currentTarget.setPointerCapture(event.pointerId);
          setDrag([placeOf(event), placeOf(event)]);
        }}
        onPointerMove={(event) => drag && setDrag([drag[0], placeOf(event)])}
        onPointerCancel={() => setDrag(null)}
        onPointerUp={(event) => {
          if (!drag) return;
          const [from, to] = inOrder(drag[0], placeOf(event));
          props.onBrush((to - from) * length < DRAG_PIXELS ? null : axis.brush(from, to));
          setDrag(null);
        }}
      >
        <title>{axis.column.name}</title>
      </rect>
    </>
  );
}
