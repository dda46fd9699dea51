import { useMemo, useState } from "preact/hooks";
import type { Backend } from "../backend";
import { isFinal, mainMetrics } from "../format";
import type { Curve, RunView } from "../model";
import { useAnswer } from "./hooks";
import { Check } from "./parts";
import { asLabel, colour, Plot, themed, type Layout, type Range, type Trace } from "./Plot";

const MARKERS_UP_TO = 40;
const CHIPS_AT_FIRST = 10;

export function trace(curve: Curve, name: string, index: number): Trace {
  return {
    x: curve.steps,
    y: curve.values,
    name: asLabel(name),
    mode: curve.count <= MARKERS_UP_TO ? "lines+markers" : "lines",
    line: { color: colour(index), width: 2, dash: name.startsWith("val_") ? "dot" : "solid" },
    marker: { size: 5 },
    hovertemplate: "%{y:.5~g}",
  };
}

/** Returns the layout. plotly keeps the zoom for as long as an axis's `uirevision` is the same. */
export function curveLayout(logScale: boolean, shown: string[], lastStep: number): Layout {
  return themed({
    uirevision: "kept",
    hovermode: "x",
    xaxis: {
      title: { text: "epoch or step", font: { size: 11 }, standoff: 4 },
      uirevision: "kept",
      ...(lastStep <= 8 && { dtick: 1 }),
    },
    yaxis: { type: logScale ? "log" : "linear", uirevision: JSON.stringify([logScale, shown]) },
  });
}

export const lastStep = (curves: Curve[]): number =>
  Math.max(0, ...curves.map((curve) => curve.steps.at(-1) ?? 0));

/** Returns the thinned curve, with the stretch that its detail covers replaced by that. */
export function refined(curve: Curve, details: Curve[] | undefined): Curve {
  const detail = details?.find(({ name }) => name === curve.name);
  const stepsRise = curve.steps.every(
    (step, index) => index === 0 || step >= curve.steps[index - 1]!,
  );
  if (!detail?.steps.length || !stepsRise) return curve;
  const before = curve.steps.filter((step) => step < detail.steps[0]!).length;
  const upTo = curve.steps.filter((step) => step <= detail.steps.at(-1)!).length;
  return {
    ...curve,
    steps: curve.steps.toSpliced(before, upTo - before, ...detail.steps),
    values: curve.values.toSpliced(before, upTo - before, ...detail.values),
  };
}

/** Fetches each backend's curves for the range that the user has zoomed into, if they were thinned. */
export function useZoom(curves: Curve[], backends: Backend[]) {
  const [zoom, setZoom] = useState<Range | null>(null);
  const isThinned = curves.some((curve) => curve.count > curve.steps.length);
  const fetchRange = ([from, to]: Range) =>
    Promise.all(backends.map((backend) => backend.query("curves", { from, to })));
  const { value } = useAnswer(
    zoom && isThinned ? () => fetchRange(zoom) : null,
    String([zoom, backends.length]),
    Math.min(lastStep(curves), zoom?.[1] ?? 0),
  );
  return [value, setZoom] as const;
}

export function Curves(props: { view: RunView; backend: Backend | null; picture?: string }) {
  const { view, backend, picture } = props;
  const [chosen, setChosen] = useState<string[] | null>(null);
  const [logScale, setLogScale] = useState(false);
  const [allChips, setAllChips] = useState(false);
  const shown = chosen ?? mainMetrics(view.curves);

  const [details, setZoom] = useZoom(view.curves, backend ? [backend] : []);

  const version = JSON.stringify([shown, view.curves.map(({ count, last }) => [count, last])]);
  const traces = useMemo(
    () =>
      view.curves.flatMap((curve, index) =>
        shown.includes(curve.name) ? [trace(refined(curve, details?.[0]), curve.name, index)] : [],
      ),
    [version, details, backend],
  );
  const layout = useMemo(
    () => curveLayout(logScale, shown, lastStep(view.curves)),
    [logScale, traces],
  );

  if (!view.curves.length) {
    return (
      <p class="mlt-empty">
        {isFinal(view.status) ? "No metrics were reported." : "No metrics yet."} Keras reports them
        each epoch, and <code>mlt.log(loss=…)</code> adds your own.
      </p>
    );
  }
  const toggle = (name: string) =>
    setChosen(shown.includes(name) ? shown.filter((other) => other !== name) : [...shown, name]);
  return (
    <>
      <div class="mlt-row">
        <div class="mlt-chips" role="group" aria-label="Metrics to draw">
          {view.curves
            .slice(0, allChips ? undefined : CHIPS_AT_FIRST)
            .map(({ name, last }, index) => (
              <button key={name} aria-pressed={shown.includes(name)} onClick={() => toggle(name)}>
                <i style={{ "--mlt-line": colour(index) }} data-dotted={name.startsWith("val_")} />
                {name} <b>{last}</b>
              </button>
            ))}
          {view.curves.length > CHIPS_AT_FIRST && (
            <button class="mlt-link" onClick={() => setAllChips(!allChips)}>
              {allChips ? "Show fewer" : `Show all ${view.curves.length}`}
            </button>
          )}
        </div>
        <Check label="Log scale" value={logScale} onChange={setLogScale} />
      </div>
      <Plot label={`Curves of ${shown.join(", ")}`} {...{ traces, layout }} onZoom={setZoom}>
        {picture && <img src={picture} alt="The main curves" />}
      </Plot>
    </>
  );
}
