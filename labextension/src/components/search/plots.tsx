// The plots of a search that plotly.js draws, and the parameters' importance.
import { useMemo, useState } from "preact/hooks";
import type { Backend } from "../../backend";
import { counted, number } from "../../format";
import type { SearchView, TrialRow } from "../../model";
import { useAnswer } from "../hooks";
import { Check } from "../parts";
import { asLabel, Plot, themed, type Layout, type Trace } from "../Plot";
import { axisOf } from "./axes";
import { describe, type Column } from "./columns";
import { BEST, MARKED, PLAIN, type Links } from "./links";
import { cost, isRanked, thinned } from "./rows";

const MOST_DOTS = 1000;
const MOST_WHOLE_TICKS = 12;
const LABEL_LENGTH = 26;
const HOVER = "%{text}<extra></extra>";
const NONE_SUCCEEDED = <p class="mlt-empty">No trial here has succeeded.</p>;

/** Returns the lines of a tooltip that say which trial it is about. */
const about = (row: TrialRow, search: SearchView) =>
  `Trial ${row.number}<br>${asLabel(describe(row, search)).replace(/, (?=[^\s,=]+=)/g, "<br>")}`;
const title = (text: string) => ({ text: asLabel(text), font: { size: 11 }, standoff: 4 });
const scale = (isLog: boolean) => (isLog ? "log" : "linear");

/** Says so if a plot leaves trials out. */
function Share({ count, search }: { count: number; search: SearchView }) {
  const text = `Among ${count.toLocaleString()} of the ${counted(search.count, "trial")}`;
  return <span class="mlt-muted mlt-grow">{count < search.count && text}</span>;
}

function Choice(props: {
  label: string;
  names: string[];
  value: string;
  onChange: (name: string) => void;
}) {
  return (
    <label class="mlt-check mlt-choice">
      {props.label}
      <select value={props.value} onChange={(event) => props.onChange(event.currentTarget.value)}>
        {props.names.map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
    </label>
  );
}

/** Plots one metric of the trials that have a line, and of any that is marked. */
export function TrialCurves(props: Links & { backend: Backend | null }) {
  const { search, rows, lines, backend, pointed, opened } = props;
  const [chosen, setChosen] = useState<string | null>(null);
  const [logScale, setLogScale] = useState(false);
  const marked = [pointed, opened];
  const drawn = rows.filter(({ key }) => lines.has(key) || marked.includes(key));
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
  const metric = [chosen, search.metric].find((name) => metrics.includes(name!)) ?? metrics[0];

  const plot = useMemo(() => {
    // A curve with more emphasis is drawn later, and so on top.
    const emphasis = ({ key }: TrialRow) => {
      if (marked.includes(key)) return 2;
      return key === search.best?.key ? 1 : 0;
    };
    const isOneMarked = drawn.some((row) => emphasis(row) === 2 && curvesOf(row).length);
    const traces = drawn
      .toReversed()
      .sort((a, b) => emphasis(a) - emphasis(b))
      .flatMap((row): Trace[] =>
        curvesOf(row)
          .filter(({ name }) => name === metric)
          .map(({ steps, values }) => ({
            x: steps,
            y: values,
            name: `Trial ${row.number}`,
            customdata: steps.map(() => row.key),
            text: values.map((value) => (value === null ? "" : number(value))),
            mode: steps.length > 1 ? "lines" : "markers",
            opacity: isOneMarked && emphasis(row) < 2 ? 0.3 : 1,
            line: { color: MARKED, ...lines.get(row.key), width: emphasis(row) ? 3.5 : 1.6 },
            hovertemplate: `%{text} · ${about(row, search).replaceAll("%", "&#37;")}<extra></extra>`,
          })),
      );
    const lastStep = Math.max(0, ...all.map(({ steps }) => steps.at(-1) ?? 0));
    const layout = themed({
      uirevision: JSON.stringify([metric, logScale]),
      hovermode: "closest",
      xaxis: { title: title("epoch or step"), ...(lastStep <= MOST_WHOLE_TICKS && { dtick: 1 }) },
      yaxis: { title: title(metric ?? ""), type: scale(logScale) },
    });
    return { traces, layout };
  }, [drawn.map((row) => row.revision).join(), lines, fetched, metric, logScale, pointed, opened]);

  if (!metric) {
    const isKnown = backend || rows.every(({ key }) => key in search.curves);
    return (
      <p class="mlt-empty">
        {isKnown
          ? "No trial here has reported more than one value."
          : "A saved view has only the curves of the leading trials."}
      </p>
    );
  }
  return (
    <>
      <div class="mlt-row">
        {metrics.length > 1 && (
          <Choice label="Metric" names={metrics} value={metric} onChange={setChosen} />
        )}
        <span class="mlt-muted mlt-grow">
          {lines.size < rows.length && `The ${lines.size} trials that have a colour in the table`}
        </span>
        <Check label="Log scale" value={logScale} onChange={setLogScale} />
      </div>
      <Plot
        label={`${metric} of each trial`}
        {...plot}
        onPoint={props.onPoint}
        onPick={props.onPick}
      />
    </>
  );
}

/** Returns a dot for each trial, with the best and the marked ones on top. */
function dots(links: Links, rows: TrialRow[], x: (row: TrialRow) => number, y: Column): Trace {
  const { search, pointed, opened } = links;
  const emphasis = ({ key }: TrialRow) =>
    key === pointed || key === opened ? 2 : Number(key === search.best?.key);
  const drawn = rows.toSorted((a, b) => emphasis(a) - emphasis(b));
  return {
    x: drawn.map(x),
    y: drawn.map(y.read),
    customdata: drawn.map((row) => row.key),
    text: drawn.map((row) => `${y.text(row)} · ${about(row, search)}`),
    mode: "markers",
    marker: {
      color: drawn.map((row) => [PLAIN, BEST, MARKED][emphasis(row)]!),
      size: drawn.map((row) => (emphasis(row) ? 13 : 7)),
      opacity: drawn.map((row) => (emphasis(row) ? 1 : 0.75)),
      line: { width: 0 },
    },
    hovertemplate: HOVER,
  };
}

/** Plots the trials' values as dots, and the best so far as stairs. */
export function BestSoFar(props: Links) {
  const { search, rows, columns, pointed, opened } = props;
  const [logScale, setLogScale] = useState(false);
  const plot = useMemo(() => {
    const ranked = rows.filter(isRanked).sort((a, b) => a.number - b.number);
    const improvements: TrialRow[] = [];
    for (const row of ranked) {
      const best = improvements.at(-1);
      if (!best || cost(row, search)! < cost(best, search)!) improvements.push(row);
    }
    const kept = [pointed, opened, ...improvements.map(({ key }) => key)];
    const objective = columns.find(({ kind }) => kind === "objective")!;
    const traces: Trace[] = [
      {
        x: [...improvements, ...ranked.slice(-1)].map((row) => row.number),
        y: [...improvements, ...improvements.slice(-1)].map((row) => row.value),
        mode: "lines",
        line: { color: BEST, width: 2.5, shape: "hv" },
        hoverinfo: "skip",
      },
      dots(props, thinned(ranked, MOST_DOTS, kept), (row) => row.number, objective),
    ];
    const layout = themed({
      uirevision: String(logScale),
      hovermode: "closest",
      xaxis: { title: title("trial"), ...(search.count <= MOST_WHOLE_TICKS && { dtick: 1 }) },
      yaxis: { title: title(search.metric), type: scale(logScale) },
    });
    return { traces, layout };
  }, [rows, logScale, pointed, opened]);

  if (!rows.some(isRanked)) return NONE_SUCCEEDED;
  return (
    <>
      <div class="mlt-row">
        <Share count={rows.length} search={search} />
        <Check label="Log scale" value={logScale} onChange={setLogScale} />
      </div>
      <Plot label="The best value so far" {...plot} onPoint={props.onPoint} onPick={props.onPick} />
    </>
  );
}

/** Plots one column against another: at first, the score against the parameter that counts most. */
export function Scatter(props: Links & { allColumns: Column[] }) {
  const { search, rows, allColumns, pointed, opened } = props;
  const [xName, setX] = useState<string | null>(null);
  const [yName, setY] = useState<string | null>(null);
  const [logScale, setLogScale] = useState(false);
  const ofKinds = (...kinds: Column["kind"][]) =>
    kinds.flatMap((wanted) => allColumns.filter(({ kind }) => kind === wanted));
  const results = ofKinds("objective", "metric", "seconds");
  const across = [...ofKinds("parameter"), ...results];
  const weightiest = Object.keys(search.importance)[0];
  const x =
    across.find(({ name }) => name === xName) ??
    across.find(({ dimension }) => dimension && dimension.name === weightiest) ??
    across[0]!;
  const y = results.find(({ name }) => name === yName) ?? results[0]!;

  const plot = useMemo(() => {
    const ranked = rows.filter(isRanked);
    const axis = axisOf(x, ranked, LABEL_LENGTH);
    const placed = ranked.filter(
      (row) => axis.place(row) !== null && typeof y.read(row) === "number",
    );
    const drawn = thinned(placed, MOST_DOTS, [pointed, opened, search.best?.key]);
    // Trials with the same choice are spread a little, so that they do not hide each other.
    const spread = (row: TrialRow) => (((row.number * 0.618) % 1) - 0.5) / axis.ticks.length / 4;
    const position = (row: TrialRow) =>
      axis.hasChoices ? axis.place(row)! + spread(row) : (x.read(row) as number);
    const xaxis: Layout["xaxis"] = axis.hasChoices
      ? {
          range: [0, 1],
          zeroline: false,
          tickvals: axis.ticks.map(([place]) => place),
          ticktext: axis.ticks.map(([, text]) => asLabel(text)),
        }
      : { type: scale(axis.isLog), ...(axis.isLog && { tickformat: "~g" }) };
    const layout = themed({
      uirevision: JSON.stringify([x.id, y.id, logScale]),
      hovermode: "closest",
      xaxis: { ...xaxis, title: title(x.name) },
      yaxis: { title: title(y.name), type: scale(logScale) },
    });
    return { traces: [dots(props, drawn, position, y)], layout };
  }, [rows, x, y, logScale, pointed, opened]);

  if (!rows.some(isRanked)) return NONE_SUCCEEDED;
  const names = (columns: Column[]) => columns.map(({ name }) => name);
  return (
    <>
      <div class="mlt-row">
        <Choice label="X axis" names={names(across)} value={x.name} onChange={setX} />
        <Choice label="Y axis" names={names(results)} value={y.name} onChange={setY} />
        <Share count={rows.length} search={search} />
        <Check label="Log scale" value={logScale} onChange={setLogScale} />
      </div>
      <Plot
        label={`${y.name} against ${x.name}`}
        {...plot}
        onPoint={props.onPoint}
        onPick={props.onPick}
      />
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
