import { useMemo, useState } from "preact/hooks";
import type { Backend } from "../../backend";
import type { SearchView, TrialRow } from "../../model";
import { curveLayout, lastStep } from "../Curves";
import { useAnswer } from "../hooks";
import { Check } from "../parts";
import { asLabel, colour, Plot, themed, type Trace } from "../Plot";
import { describe, isRanked, thinned } from "./rows";

const MOST_CURVES = 50;
const MOST_DOTS = 1000;
const PLAIN = colour(0);
const BEST = colour(1);
const MARKED = colour(3);

/** What ties the table and the plots together. Trials are named by their keys. */
export interface Links {
  search: SearchView;
  /** Those that pass the filter, in the table's order. */
  rows: TrialRow[];
  pointed: string | null;
  opened: string | null;
  onPoint: (key: string | null) => void;
  onPick: (key: string) => void;
}

const label = (row: TrialRow) => asLabel(`Trial ${row.number}: ${describe(row)}`);
const title = (text: string) => ({ text: asLabel(text), font: { size: 11 }, standoff: 4 });

/** Plots one metric of the table's first rows, and of any trial that is marked. */
export function TrialCurves(props: Links & { backend: Backend | null; picture?: string }) {
  const { search, rows, backend, pointed, opened, picture } = props;
  const [chosen, setChosen] = useState<string | null>(null);
  const [logScale, setLogScale] = useState(false);
  const marked = [pointed, opened];
  const drawn = rows.filter((row, place) => place < MOST_CURVES || marked.includes(row.key));
  const withoutCurves = drawn.filter((row) => !(row.key in search.curves));
  const keys = withoutCurves.map((row) => row.key).join();
  const { value: fetched } = useAnswer(
    backend && keys ? () => backend.query("trial-curves", { keys }) : null,
    "curves",
    withoutCurves.map((row) => row.revision),
  );
  const curvesOf = (row: TrialRow) => search.curves[row.key] ?? fetched?.[row.key] ?? [];
  const all = drawn.flatMap(curvesOf);
  const metrics = [...new Set(all.filter(({ count }) => count > 1).map(({ name }) => name))];
  const metric = chosen ?? (metrics.includes(search.metric) ? search.metric : metrics[0]);

  const plot = useMemo(() => {
    // A curve with more emphasis is drawn later, and so on top.
    const emphasis = ({ key }: TrialRow) => {
      if (marked.includes(key)) return 2;
      return key === search.best?.key ? 1 : 0;
    };
    const traces = drawn
      .toSorted((a, b) => emphasis(a) - emphasis(b))
      .flatMap((row): Trace[] =>
        curvesOf(row)
          .filter(({ name }) => name === metric)
          .map(({ steps, values }) => ({
            x: steps,
            y: values,
            name: `Trial ${row.number}`,
            customdata: steps.map(() => row.key),
            mode: steps.length > 1 ? "lines" : "markers",
            opacity: emphasis(row) || row.status === "Running" ? 1 : 0.4,
            line: { color: [PLAIN, BEST, MARKED][emphasis(row)], width: emphasis(row) ? 3 : 1.5 },
            hovertemplate: `%{y:.5~g} · ${label(row).replaceAll("%", "&#37;")}<extra></extra>`,
          })),
      );
    const layout = curveLayout(logScale, [metric ?? ""], lastStep(all));
    const yaxis = { ...layout.yaxis, title: title(metric ?? "") };
    return { traces, layout: { ...layout, yaxis, hovermode: "closest" as const } };
  }, [drawn.map((row) => row.revision).join(), fetched, metric, logScale, pointed, opened]);

  if (!metric) return <p class="mlt-empty">No trial here has reported more than one value.</p>;
  return (
    <>
      <div class="mlt-row">
        <div class="mlt-chips" role="group" aria-label="Metric to draw">
          {metrics.map((name) => (
            <button key={name} aria-pressed={name === metric} onClick={() => setChosen(name)}>
              {name}
            </button>
          ))}
        </div>
        {rows.length > MOST_CURVES && (
          <span class="mlt-muted">The table's first {MOST_CURVES} rows</span>
        )}
        <Check label="Log scale" value={logScale} onChange={setLogScale} />
      </div>
      <Plot
        label={`${metric} of each trial`}
        {...plot}
        onPoint={props.onPoint}
        onPick={props.onPick}
      >
        {picture && <img src={picture} alt="The trials' curves" />}
      </Plot>
    </>
  );
}

/** Plots the trials' values as dots, and the best so far as stairs. */
export function BestSoFar(props: Links & { picture?: string }) {
  const { search, rows, pointed, opened, picture } = props;
  const [logScale, setLogScale] = useState(false);
  const plot = useMemo(() => {
    const ranked = rows.filter(isRanked).sort((a, b) => a.number - b.number);
    const sign = search.maximizes ? -1 : 1;
    const improvements: TrialRow[] = [];
    for (const row of ranked) {
      const best = improvements.at(-1);
      if (!best || sign * row.value! < sign * best.value!) improvements.push(row);
    }
    const dots = thinned(ranked, MOST_DOTS, [
      pointed,
      opened,
      ...improvements.map(({ key }) => key),
    ]);
    const isMarked = ({ key }: TrialRow) => key === pointed || key === opened;
    const traces: Trace[] = [
      {
        x: [...improvements, ...ranked.slice(-1)].map((row) => row.number),
        y: [...improvements, ...improvements.slice(-1)].map((row) => row.value),
        mode: "lines",
        line: { color: BEST, width: 2.5, shape: "hv" },
        hoverinfo: "skip",
      },
      {
        x: dots.map((row) => row.number),
        y: dots.map((row) => row.value),
        customdata: dots.map((row) => row.key),
        text: dots.map(label),
        mode: "markers",
        marker: {
          color: dots.map((row) => (isMarked(row) ? MARKED : PLAIN)),
          size: dots.map((row) => (isMarked(row) ? 13 : 7)),
          line: { width: 0 },
        },
        hovertemplate: "%{y:.5~g} · %{text}<extra></extra>",
      },
    ];
    const layout = themed({
      uirevision: String(logScale),
      hovermode: "closest",
      xaxis: { title: title("trial"), ...(search.count <= 12 && { dtick: 1 }) },
      yaxis: { title: title(search.metric), type: logScale ? "log" : "linear" },
    });
    return { traces, layout };
  }, [rows, logScale, pointed, opened]);

  if (!rows.some(isRanked)) return <p class="mlt-empty">No trial here has succeeded.</p>;
  return (
    <>
      <div class="mlt-row">
        <span class="mlt-grow" />
        <Check label="Log scale" value={logScale} onChange={setLogScale} />
      </div>
      <Plot label="The best value so far" {...plot} onPoint={props.onPoint} onPick={props.onPick}>
        {picture && <img src={picture} alt="The trials so far" />}
      </Plot>
    </>
  );
}

export function Importance({ search }: { search: SearchView }) {
  const shares = Object.entries(search.importance);
  if (!shares.length) {
    return (
      <p class="mlt-empty">It takes four trials that have succeeded, with different values.</p>
    );
  }
  return (
    <table class="mlt-facts mlt-importance">
      <caption class="mlt-muted">Each parameter's share in what sets the good trials apart</caption>
      <tbody>
        {shares.map(([name, share]) => (
          <tr key={name}>
            <th scope="row">{name}</th>
            <td>
              <progress aria-label={name} max={1} value={share} />
            </td>
            <td>{Math.round(share * 100)}%</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
