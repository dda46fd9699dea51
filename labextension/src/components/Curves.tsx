import { useMemo, useRef, useState } from "preact/hooks";
import type { Backend } from "../backend";
import { counted, isFinal } from "../format";
import type { Curve, RunView } from "../model";
import { Names } from "../names";
import { Chart, type Line, type Pointed } from "./curves/Chart";
import { Swatch } from "./curves/Cursor";
import { chartOf, hasAxis, isHeldOut, type Axis } from "./curves/points";
import { Toolbar, type Settings } from "./curves/Toolbar";
import { useDetail } from "./curves/useDetail";
import { colour, mark, type Dash } from "./palette";
import { useSize } from "./size";

const CHART_WIDTH = 340;
const COMPARING_WIDTH = 440;
const LONGEST_LABEL = 28;
const MOST_COLUMNS = 4;
const FILTER_FROM = 5; // charts
const TWIN_DASHES: Dash[] = ["solid", "dot", "dash", "dashdot"];
const DEFAULTS = { filter: "", smoothing: 0, logScale: false, zoom: null, resets: 0 };

/** One run's curves, for `RunCurves`. */
export interface CurvesOfRun {
  name: string;
  /** What the legend calls it, if not by its name. */
  label?: string;
  curves: Curve[];
  /** Gives the detail of thinned curves. */
  backend: Backend | null;
}

/** Shows the metrics of a job. */
export function Curves({ view, backend }: { view: RunView; backend: Backend | null }) {
  const { name, curves, status, metrics_left_out: leftOut } = view;
  if (!curves.length) {
    return (
      <p class="mlt-empty">
        {isFinal(status) ? "No metrics were reported." : "No metrics yet."} Keras, Lightning and
        transformers report theirs, and <code>mlt.log(loss=…)</code> adds your own.
      </p>
    );
  }
  return (
    <>
      <RunCurves runs={[{ name, curves, backend }]} listsSingleValues={isFinal(status)} />
      {leftOut > 0 && (
        <p class="mlt-muted">
          The notebook has not saved {counted(leftOut, "more metric")}, which the run itself has.
        </p>
      )}
    </>
  );
}

/**
 * Shows a chart for each metric, with a line for each run and each of the metric's twins. Twins
 * are metrics that share a chart, such as `loss` and `val_loss`.
 */
export function RunCurves(props: { runs: CurvesOfRun[]; listsSingleValues?: boolean }) {
  const { runs, listsSingleValues } = props;
  const [chosen, setChosen] = useState<Partial<Settings>>({});
  const [wantedPage, setPage] = useState(0);
  const [pointed, setPointed] = useState<Pointed | null>(null);
  const [markedRun, markRun] = useState<string | null>(null);
  const [hiddenRuns, toggleRun] = useToggles();
  const [hiddenMetrics, toggleMetric] = useToggles();
  const comparesRuns = runs.length > 1;
  const frame = useRef<HTMLDivElement>(null);
  const columns = columnsIn(useSize(frame).width, comparesRuns ? COMPARING_WIDTH : CHART_WIDTH);

  const curves = runs.flatMap((run) => run.curves);
  const axes = (["step", "epoch", "time"] as const).filter((axis) =>
    curves.some((curve) => hasAxis(curve, axis)),
  );
  const axis = axes.find((each) => each === chosen.axis) ?? defaultAxis(runs);
  const settings = { ...DEFAULTS, ...chosen, axis };

  const all = chartsOf(curves);
  const words = settings.filter.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = ({ name }: Curve) => words.every((word) => name.toLowerCase().includes(word));
  const matching = all.filter((chart) => chart.curves.some(matches));
  const isListed = (chart: ChartCurves) => !!listsSingleValues && isSingle(chart);
  const charts = matching.filter((chart) => !isListed(chart));
  const pageSize = Math.max(3 * columns, 4);
  const page = Math.max(Math.min(wantedPage, Math.ceil(charts.length / pageSize) - 1), 0);
  const shown = charts.slice(page * pageSize, (page + 1) * pageSize);

  const isShown = (curve: Curve) => shown.some(({ title }) => title === chartOf(curve));
  const shownRuns = runs.map((run) => ({ ...run, curves: run.curves.filter(isShown) }));
  const details = useDetail(shownRuns, axis, settings.zoom);

  const linesOf = (chart: ChartCurves): Line[] => {
    const ordered = chart.curves.toSorted((a, b) => Number(isHeldOut(a)) - Number(isHeldOut(b)));
    const twins = [...new Set(ordered.map(({ name }) => name))];
    return shownRuns.flatMap((run, index) =>
      run.curves
        .filter((curve) => chartOf(curve) === chart.title)
        .map((curve) => ({
          run: run.name,
          label: run.label ?? run.name,
          curve,
          detail: details?.[index]?.find(({ name }) => name === curve.name),
          ...(comparesRuns ? styleOfRun(index, curve, twins) : styleOfTwin(curve, ordered)),
          isHidden: hiddenRuns.has(run.name) || hiddenMetrics.has(curve.name),
          isFaint: markedRun !== null && markedRun !== run.name && !hiddenRuns.has(markedRun),
        })),
    );
  };
  const legend = comparesRuns && (
    <Legend runs={runs} hidden={hiddenRuns} onToggle={toggleRun} onMark={markRun} />
  );
  const onChange = (changes: Partial<Settings>) => {
    setChosen((before) => ({ ...before, ...changes }));
    if ("filter" in changes) setPage(0);
  };

  return (
    <div class="mlt-curves" ref={frame}>
      <Toolbar
        {...{ settings, axes, onChange }}
        hasFilter={all.length >= FILTER_FROM || settings.filter !== ""}
        hasCharts={!all.every(isListed)}
      >
        {charts.length > pageSize && (
          <Pager count={charts.length} {...{ page, pageSize, setPage }} />
        )}
      </Toolbar>
      <SingleValues curves={matching.filter(isListed).flatMap((chart) => chart.curves)} />
      {legend}
      {!all.length && <p class="mlt-empty">No metrics were reported.</p>}
      {all.length > 0 && !matching.length && (
        <p class="mlt-empty">No metric has “{settings.filter}” in its name.</p>
      )}
      <div class="mlt-charts" style={{ "--mlt-columns": evenColumns(shown.length, columns) }}>
        {shown.map((chart) => (
          <Chart
            key={chart.title}
            title={chart.title}
            lines={linesOf(chart)}
            {...{ comparesRuns, legend, settings, pointed }}
            onPoint={setPointed}
            onZoom={(zoom) => onChange({ zoom, axis })}
            onToggle={toggleMetric}
          />
        ))}
      </div>
    </div>
  );
}

interface ChartCurves {
  title: string;
  curves: Curve[];
}

const isSingle = ({ curves }: ChartCurves): boolean => curves.every(({ count }) => count === 1);

/** Groups curves by chart. The metric `epoch` has none if it gives the others their axis. */
function chartsOf(curves: Curve[]): ChartCurves[] {
  const charts = new Map<string, Curve[]>();
  const hasOthers = curves.some(({ name }) => name !== "epoch");
  for (const curve of curves) {
    if (curve.name === "epoch" && curve.epochs && hasOthers) continue;
    charts.set(chartOf(curve), [...(charts.get(chartOf(curve)) ?? []), curve]);
  }
  return [...charts]
    .map(([title, curves]) => ({ title, curves }))
    .sort((a, b) => Number(isSingle(a)) - Number(isSingle(b)));
}

/** Returns "epoch" if that is what some run's steps are, and every curve can be drawn by it. */
function defaultAxis(runs: CurvesOfRun[]): Axis {
  const lines = runs.map(({ curves }) => curves.filter(({ count }) => count > 1));
  const countsEpochs = (curve: Curve) =>
    !curve.aligned_steps && curve.epochs?.at(-1) === curve.steps.at(-1);
  const someRunDoes = runs.some(({ curves }) => curves[0] && countsEpochs(curves[0]));
  return someRunDoes && lines.flat().every(({ epochs }) => epochs) ? "epoch" : "step";
}

/** Training has the first colour on every chart of one run, and validation the second. */
function styleOfTwin(curve: Curve, twins: Curve[]): { colour: string; dash: Dash } {
  const firsts = [false, true].map((side) => twins.find((twin) => isHeldOut(twin) === side));
  const order = [...firsts, ...twins.filter((twin) => !firsts.includes(twin))];
  return { colour: colour(order.indexOf(curve)), dash: isHeldOut(curve) ? "dot" : "solid" };
}

function styleOfRun(
  run: number,
  curve: Curve,
  twins: string[],
): Pick<Line, "colour" | "dash" | "mark"> {
  const twin = TWIN_DASHES[twins.indexOf(curve.name) % TWIN_DASHES.length]!;
  return { colour: colour(run), dash: twin, mark: mark(run) };
}

/** Returns the fewest columns that need no more rows, so that four charts stand two by two. */
const evenColumns = (count: number, most: number): number =>
  Math.ceil(count / Math.ceil(count / most)) || 1;

/** Returns how many charts fit side by side. A frame that has never been shown has no width. */
const columnsIn = (width: number, chartWidth: number): number =>
  width ? Math.min(Math.max(Math.floor(width / chartWidth), 1), MOST_COLUMNS) : 2;

function useToggles() {
  const [names, setNames] = useState(new Set<string>());
  const toggle = (name: string) => {
    const next = new Set(names);
    if (!next.delete(name)) next.add(name);
    setNames(next);
  };
  return [names, toggle] as const;
}

function Legend(props: {
  runs: CurvesOfRun[];
  hidden: Set<string>;
  onToggle: (name: string) => void;
  onMark: (name: string | null) => void;
}) {
  const { runs, hidden, onToggle, onMark } = props;
  const labels = runs.map(({ name, label }) => label ?? name);
  const names = useMemo(() => new Names(labels), [labels.join()]);
  return (
    <div class="mlt-keys mlt-legend" role="group" aria-label="Runs to draw">
      {runs.map(({ name }, index) => (
        <button
          key={name}
          aria-pressed={!hidden.has(name)}
          onClick={() => onToggle(name)}
          onPointerEnter={() => onMark(name)}
          onPointerLeave={() => onMark(null)}
          onFocus={() => onMark(name)}
          onBlur={() => onMark(null)}
        >
          <Swatch colour={colour(index)} dash="solid" mark={mark(index)} />
          <span title={labels[index]}>{names.short(labels[index]!, LONGEST_LABEL)}</span>
        </button>
      ))}
    </div>
  );
}

function Pager(props: {
  count: number;
  page: number;
  pageSize: number;
  setPage: (page: number) => void;
}) {
  const { count, page, pageSize, setPage } = props;
  const end = Math.min((page + 1) * pageSize, count);
  const turn = (label: string, sign: string, to: number, isPossible: boolean) => (
    <button
      class="mlt-button"
      aria-label={label}
      aria-disabled={!isPossible}
      onClick={() => isPossible && setPage(to)}
    >
      {sign}
    </button>
  );
  return (
    <div class="mlt-chart-pager">
      {turn("Previous charts", "‹", page - 1, page > 0)}
      <span class="mlt-muted" role="status">
        {page * pageSize + 1}–{end} of {count.toLocaleString()}
      </span>
      {turn("Next charts", "›", page + 1, end < count)}
    </div>
  );
}

/** Lists the metrics that were logged only once, of which a chart would show just a dot. */
function SingleValues({ curves }: { curves: Curve[] }) {
  if (!curves.length) return null;
  return (
    <div class="mlt-values-frame" role="group" aria-label="Metrics with one value" tabIndex={0}>
      <dl class="mlt-values">
        {curves.map(({ name, last }) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{last}</dd>
          </div>
        ))}
      </dl>
    </div>
  );
}
