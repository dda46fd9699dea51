import { useMemo } from "preact/hooks";
import type { ArtifactContent } from "../model";
import { Plot, type Layout, type Trace } from "./Plot";
import { ConfusionMatrix } from "./viewers/ConfusionMatrix";
import { Html } from "./viewers/Html";
import { Roc } from "./viewers/Roc";
import { Table } from "./viewers/Table";

// The traces in our build of plotly.js.
const DRAWABLE =
  /^(scatter|scattergl|scatterternary|bar|box|violin|pie|image|heatmap|contour|histogram.*)$/;

export function Viewer({ name, content }: { name: string; content: ArtifactContent }) {
  const data = content.data as never;
  switch (content.data === null ? "file" : content.kind) {
    case "confusion-matrix":
      return <ConfusionMatrix data={data} />;
    case "roc":
      return <Roc data={data} />;
    case "table":
      return <Table name={name} data={data} />;
    case "html":
      return <Html name={name} html={data} />;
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
