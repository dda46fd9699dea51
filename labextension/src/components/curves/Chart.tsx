import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Curve } from "../../model";
import { useFullPage } from "../fullPage";
import type { Dash, Mark } from "../palette";
import { asLabel, Plot, themed, type Area, type Layout, type Range, type Trace } from "../Plot";
import { Cursor, Swatch, valueText, type Reading } from "./Cursor";
import { hasAxis, nearest, placed, placeText, refined, smoothingSpan, within } from "./points";
import type { Axis, Placed } from "./points";
import type { Settings } from "./Toolbar";

const HEIGHT = 210;
const MARKERS_UP_TO = 40;
const MARKS_ON_A_LINE = 8;
const DENSE_FROM = 200;
const WHOLE_TICKS_UP_TO = 8;
const REACH = 0.02; // how far beyond its ends a line still has a value, as a share of the axis
const TIME_UNITS = [
  { name: "hours", seconds: 3600 },
  { name: "minutes", seconds: 60 },
];

/** One run's curve of one metric. */
export interface Line {
  run: string;
  label: string;
  curve: Curve;
  detail: Curve | undefined;
  colour: string;
  dash: Dash;
  mark?: Mark;
  isHidden: boolean;
  isFaint: boolean;
}

/** Where the user points, and at which chart. */
export interface Pointed {
  chart: string;
  x: number;
  label: string;
}

interface Props {
  title: string;
  lines: Line[];
  comparesRuns: boolean;
  /** The legend of the runs, for when the chart covers that of the page. */
  legend: ComponentChildren;
  settings: Settings;
  pointed: Pointed | null;
  onPoint: (pointed: Pointed | null) => void;
  onZoom: (range: Range | null) => void;
  onToggle: (metric: string) => void;
}

/** Draws a metric and its twins, of one run or of several. */
export function Chart(props: Props) {
  const { title, lines, comparesRuns, settings, pointed, onPoint, onZoom } = props;
  const { axis, smoothing, logScale, zoom } = settings;
  const page = useFullPage(title);
  const [area, setArea] = useState<Area | null>(null);
  const drawn = lines.filter(({ curve, isHidden }) => !isHidden && hasAxis(curve, axis));

  // A view arrives whole, so what has changed is told by a few facts about each curve.
  const facts = JSON.stringify(drawn.map(factsOf));
  const { points, unit, traces, layout } = useMemo(() => {
    const span = smoothingSpan(lines.map(({ curve }) => curve));
    const points = drawn.map(({ curve, detail }) =>
      within(placed(refined(curve, detail), axis, smoothing, span), axis, zoom),
    );
    const unit = unitOf(axis, drawn, points);
    const traces = tracesOf(drawn, points, unit.size, { smoothing, comparesRuns });
    return { points, unit, traces, layout: layoutOf(settings, unit, points) };
  }, [facts, axis, smoothing, logScale, zoom, settings.resets]);

  const readings = pointed && area ? readingsAt(pointed.x, drawn, points, area, unit.size) : null;
  const pointAt = (point: Placed | undefined) => {
    const label = point && placeText(point, comparesRuns ? axis : undefined);
    if (point?.x !== pointed?.x || pointed?.chart !== title)
      onPoint(point && label ? { chart: title, x: point.x, label } : null);
  };
  const onPointerMove = (event: PointerEvent) => {
    const { left } = (event.currentTarget as HTMLElement).getBoundingClientRect();
    if (area) pointAt(nearest(points.flat(), area.xAt(event.clientX - left) * unit.size));
  };
  const roomySide = () => {
    const { top, bottom } = page.frame.ref.current!.getBoundingClientRect();
    return top > window.innerHeight - bottom ? "above" : "below";
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const ordered = points.flat().sort((a, b) => a.x - b.x);
    const now = pointed?.x ?? Infinity;
    const next = {
      ArrowLeft: ordered.findLast(({ x }) => x < now) ?? ordered[0],
      ArrowRight: ordered.find(({ x }) => x > now) ?? ordered.at(-1),
      Home: ordered[0],
      End: ordered.at(-1),
    }[event.key];
    if (!next) return;
    event.preventDefault();
    pointAt(next);
  };

  return (
    <div class="mlt-chart" role="group" aria-label={`Chart of ${title}`} {...page.frame}>
      <div class="mlt-chart-head">
        <Keys {...props} readings={readings} />
        {page.button}
      </div>
      {page.isFull && props.legend}
      <div
        class="mlt-chart-body"
        role="group"
        aria-label="Values, which the arrow keys move through"
        tabIndex={0}
        onPointerLeave={() => onPoint(null)}
        onBlur={() => onPoint(null)}
        {...{ onPointerMove, onKeyDown }}
      >
        <Plot
          label={`Curves of ${[...new Set(drawn.map(({ curve }) => curve.name))].join(", ")}`}
          {...{ traces, layout }}
          hasTools={page.isFull}
          whyEmpty={drawn.length ? undefined : whyEmpty(lines, axis)}
          onArea={setArea}
          onZoom={(range) => onZoom(range && [range[0] * unit.size, range[1] * unit.size])}
        />
        {pointed && area && readings && (
          <Cursor
            {...{ area, readings }}
            x={pointed.x / unit.size}
            label={pointed.label}
            tableSide={comparesRuns && pointed.chart === title ? roomySide() : null}
          />
        )}
      </div>
      {drawn.length > 0 && <Gaps {...{ lines, axis, comparesRuns }} />}
    </div>
  );
}

function factsOf({ curve, detail, ...style }: Line) {
  const ends = (each?: Curve) =>
    each &&
    [each.steps, each.aligned_steps, each.epochs, each.values].map((all) => [
      all?.length,
      all?.[0],
      all?.at(-1),
    ]);
  return [style, curve.name, curve.count, ends(curve), ends(detail)];
}

/** Names the chart's metrics. For one run they have their last values, or those at the cursor. */
function Keys(props: Props & { readings: Reading[] | null }) {
  const { lines, comparesRuns, readings, settings, onToggle } = props;
  const metrics = [...new Map(lines.map((line) => [line.curve.name, line])).values()];
  return (
    <div class="mlt-keys">
      {metrics.map(({ curve, colour, dash }) => {
        const point = readings?.find(({ line }) => line.curve.name === curve.name)?.point;
        const atCursor = point ? valueText(point.value) : "–";
        const isShown = lines.some((line) => line.curve.name === curve.name && !line.isHidden);
        return (
          <button key={curve.name} aria-pressed={isShown} onClick={() => onToggle(curve.name)}>
            {(!comparesRuns || metrics.length > 1) && (
              <Swatch colour={comparesRuns ? "currentColor" : colour} dash={dash} />
            )}
            <span>{curve.name}</span>
            {!comparesRuns && <b>{readings ? atCursor : curve.last}</b>}
            {!comparesRuns && settings.smoothing > 0 && (
              <small title="Smoothed">
                {point && point.y !== null && `~${valueText(point.y)}`}
              </small>
            )}
          </button>
        );
      })}
    </div>
  );
}

/** Says what the chart lacks. */
function Gaps(props: { lines: Line[]; axis: Axis; comparesRuns: boolean }) {
  const lines = props.lines.filter(({ isHidden }) => !isHidden);
  const named = (some: Line[]) => {
    const names = [
      ...new Set(some.map((line) => (props.comparesRuns ? line.label : line.curve.name))),
    ];
    return names.length > 2 ? `${names[0]} and ${names.length - 1} more` : names.join(" and ");
  };
  const offAxis = lines.filter(({ curve }) => !hasAxis(curve, props.axis));
  const broken = lines.filter(({ curve }) => curve.values.includes(null));
  return (
    <>
      {offAxis.length > 0 && (
        <p class="mlt-plot-note">
          Not drawn, as no {props.axis} is known: {named(offAxis)}.
        </p>
      )}
      {broken.length > 0 && lines.some(({ curve }) => curve.values.some(Number.isFinite)) && (
        <p class="mlt-plot-note">
          Values that are NaN or infinite are left out of {named(broken)}.
        </p>
      )}
    </>
  );
}

const whyEmpty = (lines: Line[], axis: Axis): string =>
  lines.every(({ isHidden }) => isHidden)
    ? "Its curves are hidden. Click a name to show one."
    : `No ${axis} is known for these values. Choose another axis.`;

interface Unit {
  title: string;
  size: number;
}

function unitOf(axis: Axis, lines: Line[], points: Placed[][]): Unit {
  if (axis === "time") {
    const end = Math.max(...points.map((each) => each.at(-1)?.x ?? 0));
    const unit = TIME_UNITS.find(({ seconds }) => end > 3 * seconds);
    return { title: unit?.name ?? "seconds", size: unit?.seconds ?? 1 };
  }
  const guess = lines.find(({ curve }) => curve.epochs_counted_by)?.curve.epochs_counted_by;
  return { title: axis === "epoch" && guess ? `epoch, as counted by ${guess}` : axis, size: 1 };
}

/** Returns a trace for each line. For one run, a smoothed line has its raw values behind it. */
function tracesOf(
  lines: Line[],
  points: Placed[][],
  unit: number,
  { smoothing, comparesRuns }: { smoothing: number; comparesRuns: boolean },
): Trace[] {
  const traces = lines.map(({ curve, label, colour, dash, mark, isFaint }, index): Trace => {
    const own = points[index]!;
    const finite = own.filter(({ y }) => y !== null).length;
    const isDense = own.length > DENSE_FROM && !smoothing;
    const opacity = isDense && lines.length > 1 ? 0.8 : 1; // so that the others show through
    return {
      x: own.map(({ x }) => x / unit),
      y: own.map(({ y }) => y),
      name: asLabel(comparesRuns ? `${label}: ${curve.name}` : curve.name),
      mode: mark || finite <= (comparesRuns ? 1 : MARKERS_UP_TO) ? "lines+markers" : "lines",
      line: { color: colour, width: isDense ? 1.25 : 2, dash },
      marker: mark ? { size: 8, symbol: mark, maxdisplayed: MARKS_ON_A_LINE } : { size: 5 },
      opacity: isFaint ? 0.12 : opacity,
    };
  });
  if (!smoothing || comparesRuns) return traces;
  const raw = traces.map((trace, index): Trace => ({
    ...trace,
    y: points[index]!.map(({ value }) => value),
    mode: "lines",
    line: { color: lines[index]!.colour, width: 1 },
    opacity: 0.25,
  }));
  return [...raw, ...traces];
}

function layoutOf(
  { axis, logScale, zoom, resets }: Settings,
  unit: Unit,
  points: Placed[][],
): Layout {
  const xs = points
    .flat()
    .map(({ x }) => x)
    .sort((a, b) => a - b);
  const [first = 0, last = 0] = zoom ?? [xs[0], xs.at(-1)];
  const isWhole = axis !== "time" && xs.every(Number.isInteger);
  // plotly keeps what the user has done to an axis for as long as its `uirevision` is the same.
  return themed({
    height: HEIGHT,
    margin: { l: 44, r: 8, t: 18, b: 34 },
    hovermode: false,
    uirevision: "kept",
    xaxis: {
      title: { text: asLabel(unit.title), font: { size: 11 }, standoff: 2 },
      uirevision: JSON.stringify([axis, zoom, unit.size]),
      ...(zoom
        ? { range: zoom.map((end) => end / unit.size), autorange: false }
        : { autorange: true }),
      ...(isWhole && last - first <= WHOLE_TICKS_UP_TO && { dtick: 1 }),
      zeroline: false,
    },
    yaxis: { type: logScale ? "log" : "linear", uirevision: JSON.stringify([logScale, resets]) },
  });
}

function readingsAt(x: number, lines: Line[], points: Placed[][], area: Area, unit: number) {
  const reach = REACH * unit * (area.xAt(area.left + area.width) - area.xAt(area.left));
  return lines.flatMap((line, index): Reading[] => {
    const own = points[index]!;
    const isThere = own.some((at) => at.x <= x + reach) && own.some((at) => at.x >= x - reach);
    return isThere ? [{ line, point: nearest(own, x)! }] : [];
  });
}
