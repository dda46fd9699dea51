import type * as PlotlyModule from "plotly.js";
import { createContext, type ComponentChildren } from "preact";
import { useContext, useLayoutEffect, useRef } from "preact/hooks";
import { useAnswer } from "./hooks";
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
  return ((await import(/* webpackIgnore: true */ url)) as { default: Plotly }).default;
}

const COLOURS = "#2f86de #e8802a #2fa866 #d6538b #9470d8 #19a7b5 #b59a1c #d9534a".split(" ");
export const colour = (index: number): string => COLOURS[index % COLOURS.length]!;

/** Escapes a text, as plotly reads tags in labels, links included. */
export const asLabel = (text: string): string =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const GRID = "rgba(128,128,128,.22)";
const AXIS = { gridcolor: GRID, zerolinecolor: GRID, automargin: true, ticklabelstandoff: 5 };

/** Makes a layout follow the theme: it is transparent, and the style sheet colours its text. */
export const themed = (layout: Layout): Layout => ({
  height: 260,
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

interface Props {
  label: string;
  traces: Trace[];
  layout: Layout;
  onZoom?: (range: Range | null) => void;
  /** These get the `customdata` of a point. */
  onPoint?: (data: string | null) => void;
  onPick?: (data: string) => void;
  /** Shown until plotly.js has loaded. */
  children?: ComponentChildren;
}

export function Plot(props: Props) {
  const { label, traces, layout, onZoom, children } = props;
  const latest = useRef(props);
  latest.current = props;
  const source = useContext(PlotlySource);
  const node = useRef<HTMLDivElement>(null);
  const { value: plotly, problem } = useAnswer(() => loadOnce(source), "plotly");

  useLayoutEffect(() => {
    if (plotly && node.current) void plotly.react(node.current, traces, layout, CONFIG);
  }, [plotly, traces, layout]);

  useLayoutEffect(() => {
    const element = node.current as PlotlyModule.PlotlyHTMLElement | null;
    if (!plotly || !element) return;
    element.on("plotly_relayout", () => {
      const { autorange, range } = element.layout.xaxis ?? {};
      onZoom?.(autorange || !range ? null : (range.map(Number) as Range));
    });
    const dataOf = ({ points }: PlotlyModule.PlotMouseEvent) => points[0]?.customdata as string;
    element.on("plotly_hover", (event) => latest.current.onPoint?.(dataOf(event)));
    element.on("plotly_unhover", () => latest.current.onPoint?.(null));
    element.on("plotly_click", (event) => latest.current.onPick?.(dataOf(event)));
    const observer = new ResizeObserver(() => {
      if (element.offsetWidth) void plotly.Plots.resize(element);
    });
    observer.observe(element);
    return () => {
      observer.disconnect();
      plotly.purge(element);
    };
  }, [plotly]);

  return (
    <div style={{ minHeight: `${layout.height ?? 0}px` }}>
      <div class="mlt-plot" ref={node} role="figure" aria-label={label} />
      {!plotly && (children || (problem && <Note problem={problem} />))}
    </div>
  );
}
