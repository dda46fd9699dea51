import type * as PlotlyModule from "plotly.js";
import { createContext } from "preact";
import { useContext, useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { Refusal } from "../backend";
import { useAnswer } from "./hooks";
import { colour } from "./palette";
import { Note } from "./parts";

type Plotly = typeof PlotlyModule;
export type Trace = Partial<PlotlyModule.PlotData>;
export type Layout = Partial<PlotlyModule.Layout>;
export type Range = [number, number];

/** Gives the text of plotly.js, which is too large to be part of every view. */
export const PlotlySource = createContext<() => Promise<string>>(() =>
  Promise.reject(new Error("plotly.js is not available here.")),
);

// On the page itself, as each widget runs its own copy of this module.
const page = globalThis as { mltrainPlotly?: Promise<Plotly>; mltrainPlotlyText?: Promise<string> };
const TIMEOUT_MILLISECONDS = 2000;

/** Returns plotly.js, which all views of a page load only once between them. */
export async function loadOnce(source: () => Promise<string>): Promise<Plotly> {
  if (!page.mltrainPlotly && page.mltrainPlotlyText) {
    // Another view has asked already. If that was a widget which has closed, no answer will come.
    const timeout = new Promise((resolve) => setTimeout(resolve, TIMEOUT_MILLISECONDS));
    await Promise.race([page.mltrainPlotlyText.catch(() => null), timeout]);
  }
  if (page.mltrainPlotly) return page.mltrainPlotly;
  page.mltrainPlotlyText = source();
  const text = await page.mltrainPlotlyText;
  page.mltrainPlotly ??= evaluate(text);
  return page.mltrainPlotly;
}

async function evaluate(text: string): Promise<Plotly> {
  const url = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
  try {
    return ((await import(/* webpackIgnore: true */ url)) as { default: Plotly }).default;
  } catch {
    throw new Refusal({
      code: "",
      message: "This plot cannot be drawn, as the browser has blocked the script that draws it.",
      hint: "The page's Content-Security-Policy has to allow scripts from `blob:`.",
    });
  }
}

/** Escapes a text, as plotly reads tags in labels, links included. */
export const asLabel = (text: string): string =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const DEFAULT_HEIGHT = 260;
const GRID = "rgba(128,128,128,.22)";
const AXIS = {
  gridcolor: GRID,
  zerolinecolor: GRID,
  automargin: true,
  ticklabelstandoff: 5,
  minorloglabels: "complete", // or 0.2 would read as 2
  hoverformat: ".15~g", // plotly's own would show 1798761234 as 1.798761B
};

/** Makes a layout follow the theme: it is transparent, and the style sheet colours its text. */
export const themed = (layout: Layout): Layout => ({
  height: DEFAULT_HEIGHT,
  margin: { l: 44, r: 12, t: 10, b: 30 },
  paper_bgcolor: "transparent",
  plot_bgcolor: "transparent",
  font: { size: 11, family: "inherit" },
  modebar: { bgcolor: "transparent", color: "#888", activecolor: colour(0) },
  showlegend: false,
  ...layout,
  xaxis: { ...AXIS, ...layout.xaxis },
  yaxis: { ...AXIS, ...layout.yaxis },
});

const CONFIG: Partial<PlotlyModule.Config> = {
  displaylogo: false,
  modeBarButtonsToRemove: ["lasso2d", "select2d", "resetScale2d"],
  doubleClick: "autosize",
};

/** The rectangle in which a plot has drawn its data, in pixels from the plot's corner. */
export interface Area {
  left: number;
  top: number;
  width: number;
  height: number;
  /** Returns where a value is between the start of its axis, at 0, and the end, at 1. */
  shareOf(axis: "x" | "y", value: number): number;
  xAt(pixel: number): number;
}

interface Props {
  label: string;
  traces: Trace[];
  layout: Layout;
  /** Whether it has plotly's buttons, which lie on top of it. */
  hasTools?: boolean;
  /** Why there are no traces. */
  whyEmpty?: string;
  onZoom?: (range: Range | null) => void;
  onArea?: (area: Area | null) => void;
  /** These get the `customdata` of a point. */
  onPoint?: (data: string | null) => void;
  onPick?: (data: string) => void;
}

export function Plot(props: Props) {
  const { label, traces, layout, hasTools = true } = props;
  const latest = useRef(props);
  latest.current = props;
  const source = useContext(PlotlySource);
  const node = useRef<HTMLDivElement>(null);
  const { value: plotly, problem } = useAnswer(() => loadOnce(source), "plotly");
  const redraw = () => {
    const element = node.current;
    if (plotly && element) enqueue(element, () => draw(plotly, element, latest));
  };

  useLayoutEffect(redraw, [plotly, traces, layout, hasTools]);
  useLayoutEffect(() => {
    const element = node.current;
    if (!plotly || !element) return;
    const observer = new ResizeObserver(redraw);
    observer.observe(element);
    return () => {
      observer.disconnect();
      queue.delete(element);
      plotly.purge(element);
    };
  }, [plotly]);

  const gap = useMemo(() => gapIn(traces, layout), [traces, layout]);
  const whyEmpty = props.whyEmpty ?? (gap?.isAll ? gap.text : undefined);
  const height = `var(--mlt-plot-height, ${layout.height ?? DEFAULT_HEIGHT}px)`;
  return (
    <div class="mlt-plot-frame" data-empty={!!whyEmpty}>
      <div
        class="mlt-plot"
        ref={node}
        role="figure"
        aria-label={label}
        style={{ height: problem ? 0 : height }}
      />
      {problem && <Note problem={problem} />}
      {plotly && whyEmpty && <p class="mlt-plot-empty">{whyEmpty}</p>}
      {plotly && gap && !whyEmpty && <p class="mlt-plot-note">{gap.text}</p>}
    </div>
  );
}

// Plots are drawn one at a time, so that the first of many is on the screen at once.
const queue = new Map<HTMLElement, () => void>();

function enqueue(element: HTMLElement, task: () => void): void {
  if (!queue.size) setTimeout(drawNext);
  queue.set(element, task);
}

function drawNext(): void {
  const [first] = queue;
  if (!first) return;
  const [element, task] = first;
  queue.delete(element);
  if (queue.size) setTimeout(drawNext);
  task();
}

// What each plot was last drawn from.
const drawn = new WeakMap<HTMLElement, unknown[]>();

/** Draws a plot at the size of its element. One that is hidden waits until it has a size. */
function draw(plotly: Plotly, element: HTMLElement, latest: { current: Props }): void {
  const { traces, layout, hasTools = true } = latest.current;
  const width = Math.min(element.clientWidth, layout.width ?? Infinity);
  const height = element.clientHeight;
  const inputs = [traces, layout, hasTools, width, height];
  const before = drawn.get(element);
  if (!width || inputs.every((input, index) => input === before?.[index])) return;
  drawn.set(element, inputs);
  // plotly writes the ranges into the axes that it is given.
  const axes = { xaxis: { ...layout.xaxis }, yaxis: { ...layout.yaxis } };
  const sized = { uirevision: "kept", ...layout, ...axes, width, height };
  const config = { ...CONFIG, ...(!hasTools && { displayModeBar: false }) };
  void plotly.react(element, traces, sized, config).then(() => {
    if (drawn.get(element) === inputs) latest.current.onArea?.(areaOf(element));
  });
  if (!before) listen(element as PlotlyModule.PlotlyHTMLElement, latest);
}

function listen(element: PlotlyModule.PlotlyHTMLElement, latest: { current: Props }): void {
  element.on("plotly_relayout", () => {
    const { autorange, range } = element.layout.xaxis ?? {};
    latest.current.onZoom?.(autorange || !range ? null : (range.map(Number) as Range));
    latest.current.onArea?.(areaOf(element));
  });
  const dataOf = ({ points }: PlotlyModule.PlotMouseEvent) => points[0]?.customdata as string;
  element.on("plotly_hover", (event) => latest.current.onPoint?.(dataOf(event)));
  element.on("plotly_unhover", () => latest.current.onPoint?.(null));
  element.on("plotly_click", (event) => latest.current.onPick?.(dataOf(event)));
}

function areaOf(element: HTMLElement): Area | null {
  const box = element.querySelector<SVGRectElement>(".nsewdrag");
  const { xaxis, yaxis } = (element as Partial<PlotlyModule.PlotlyHTMLElement>).layout ?? {};
  if (!box || !xaxis?.range || !yaxis?.range) return null;
  const [left, top, width, height] = [box.x, box.y, box.width, box.height].map(
    (length) => length.baseVal.value,
  ) as [number, number, number, number];
  const ranges = { x: xaxis.range.map(Number) as Range, y: yaxis.range.map(Number) as Range };
  const isLog = { x: xaxis.type === "log", y: yaxis.type === "log" };
  return {
    ...{ left, top, width, height },
    shareOf(axis, value) {
      const [start, end] = ranges[axis];
      return ((isLog[axis] ? Math.log10(value) : value) - start) / (end - start);
    },
    xAt: (pixel) => ranges.x[0] + ((pixel - left) / width) * (ranges.x[1] - ranges.x[0]),
  };
}

/** Returns why a plot lacks some of its values, or all of them. */
function gapIn(traces: Trace[], layout: Layout): { text: string; isAll: boolean } | null {
  for (const axis of ["y", "x"] as const) {
    const columns = traces.map((trace) => trace[axis]);
    if (!columns.every(Array.isArray)) continue; // plotly.py packs its arrays as text
    const values = columns.flat() as unknown[];
    if (values.length && values.every((value) => value === null))
      return { text: "There is nothing to draw, as every value is NaN or infinite.", isAll: true };
    const numbers = values.filter((value) => typeof value === "number");
    if (layout[`${axis}axis`]?.type !== "log" || numbers.every((value) => value > 0)) continue;
    return numbers.some((value) => value > 0)
      ? { text: "The log scale leaves out the values that are 0 or less.", isAll: false }
      : { text: "A log scale shows nothing here, as no value is above 0.", isAll: true };
  }
  return null;
}
