import { useMemo, useState } from "preact/hooks";
import { counted } from "../format";
import type { ArtifactContent } from "../model";
import { asLabel, colour, Plot, themed, type Layout, type Trace } from "./Plot";

type Cell = string | number | boolean | null;

const CLASSES_IN_A_TABLE = 25;
const ROWS_AT_A_TIME = 200;
// The traces in our build of plotly.js.
const DRAWABLE =
  /^(scatter|scattergl|scatterternary|bar|box|violin|pie|image|heatmap|contour|histogram.*)$/;
// With this, and no `allow-same-origin`, its scripts can reach neither Jupyter nor the network.
const SANDBOX_HEAD =
  '<!doctype html><meta http-equiv="Content-Security-Policy" content="default-src \'none\'; ' +
  "script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; font-src data:\">";

export function Viewer({ name, content }: { name: string; content: ArtifactContent }) {
  const data = content.data as never;
  switch (content.data === null ? "file" : content.kind) {
    case "confusion-matrix":
      return <ConfusionMatrix data={data} />;
    case "roc":
      return <Roc data={data} />;
    case "table":
      return <Table data={data} />;
    case "html":
      return <iframe title={name} sandbox="allow-scripts" srcdoc={SANDBOX_HEAD + String(data)} />;
    case "markdown": // made safe in Python, and never taken from a notebook's saved output
      return <div class="mlt-markdown" dangerouslySetInnerHTML={{ __html: data }} />;
    case "image":
      return <img class="mlt-figure" src={data} alt={name} />;
    case "notebook":
      return <NotebookSummary cells={(data as { cells: NotebookCell[] }).cells} />;
    case "plotly":
      return <Figure name={name} figure={data} />;
    default:
      return <p class="mlt-empty">Download {content.filename} to open it.</p>;
  }
}

function ConfusionMatrix({ data }: { data: { labels: string[]; matrix: number[][] } }) {
  const { labels, matrix } = data;
  const heatmap = useMemo(() => {
    const names = labels.map(asLabel);
    const traces: Trace[] = [
      { type: "heatmap", z: matrix, x: names, y: names, colorscale: "Viridis" },
    ];
    const layout = themed({
      height: 520,
      xaxis: { title: { text: "Predicted" }, type: "category" },
      yaxis: { title: { text: "True" }, type: "category", autorange: "reversed" },
    });
    return { traces, layout };
  }, [data]);
  if (labels.length > CLASSES_IN_A_TABLE) return <Plot label="Confusion matrix" {...heatmap} />;

  const largest = Math.max(...matrix.flat().map((value) => Number(value) || 0)) || 1;
  return (
    <table class="mlt-matrix">
      <caption>True class by row, predicted class by column</caption>
      <thead>
        <tr>
          <td />
          {labels.map((label) => (
            <th scope="col">{label}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {matrix.map((row, index) => (
          <tr>
            <th scope="row">{labels[index]}</th>
            {row.map((value) => (
              <td style={{ background: `rgba(47,134,222,${(0.65 * value) / largest})` }}>
                {shown(value)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** Returns the area under a curve, by the trapezoid rule. */
function areaUnder(x: number[], y: number[]): number {
  let area = 0;
  for (let i = 1; i < x.length; i++) area += ((x[i]! - x[i - 1]!) * (y[i]! + y[i - 1]!)) / 2;
  return Math.abs(area);
}

function Roc({ data }: { data: { fpr: number[]; tpr: number[] } }) {
  const { fpr, tpr } = data;
  const area = areaUnder(fpr, tpr);
  const plot = useMemo(() => {
    const chance = { color: "#888", dash: "dot", width: 1 } as const;
    const traces: Trace[] = [
      { x: [0, 1], y: [0, 1], mode: "lines", line: chance, hoverinfo: "skip" },
      { x: fpr, y: tpr, mode: "lines", name: "", line: { color: colour(0) } },
    ];
    const layout = themed({
      height: 320,
      xaxis: { title: { text: "False positive rate" } },
      yaxis: { title: { text: "True positive rate" } },
    });
    return { traces, layout };
  }, [data]);
  return (
    <>
      {Number.isFinite(area) && <p>Area under the curve: {area.toFixed(3)}</p>}
      <Plot label="ROC curve" {...plot} />
    </>
  );
}

function Table({ data }: { data: { columns: string[]; rows: Cell[][]; total: number } }) {
  const [limit, setLimit] = useState(ROWS_AT_A_TIME);
  const rows = data.rows.slice(0, limit);
  return (
    <>
      <div class="mlt-scroll" tabIndex={0}>
        <table class="mlt-table">
          <thead>
            <tr>
              {data.columns.map((column) => (
                <th scope="col">{column}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr>
                {row.map((cell) => (
                  <td title={String(cell ?? "")}>{shown(cell)}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <p class="mlt-muted">
        {rows.length < data.total && `${rows.length.toLocaleString()} of `}
        {counted(data.total, "row")}{" "}
        {limit < data.rows.length && (
          <button class="mlt-button" onClick={() => setLimit(limit * 5)}>
            Show more
          </button>
        )}
      </p>
    </>
  );
}

function Figure({ name, figure }: { name: string; figure: { data: Trace[]; layout: Layout } }) {
  const plot = useMemo(() => {
    const traces = figure.data.map((trace): Trace =>
      trace.type === "scattergl" ? { ...trace, type: "scatter" } : trace,
    );
    // Images could come from anywhere.
    const template = { ...(figure.layout.template as { layout?: Layout }) };
    template.layout = { ...template.layout, images: [] };
    return { traces, layout: { height: 420, ...figure.layout, template, images: [] } };
  }, [figure]);
  const undrawable = figure.data.find(({ type }) => !DRAWABLE.test(type ?? "scatter"));
  return undrawable ? (
    <p class="mlt-empty">
      A {undrawable.type} plot cannot be drawn here. Download it, and open it with{" "}
      <code>plotly.io.read_json</code>.
    </p>
  ) : (
    <div class="mlt-figure">
      <Plot label={name} {...plot} />
    </div>
  );
}

const shown = (cell: Cell): string =>
  typeof cell === "number" && !Number.isInteger(cell)
    ? String(Number(cell.toPrecision(5)))
    : String(cell ?? "");

interface NotebookCell {
  cell_type: string;
  execution_count?: number | null;
  outputs?: { ename?: string; evalue?: string }[];
}

function NotebookSummary({ cells }: { cells: NotebookCell[] }) {
  const code = cells.filter((cell) => cell.cell_type === "code");
  const error = code.flatMap((cell) => cell.outputs ?? []).find((output) => output.ename);
  return (
    <p class="mlt-empty">
      {code.filter((cell) => cell.execution_count).length} of {code.length} code cells have started.
      {error && ` The last raised ${error.ename}: ${error.evalue}`}
    </p>
  );
}
