import { useMemo } from "preact/hooks";
import { number } from "../../format";
import { Names } from "../../names";
import { Name } from "../Name";
import { asLabel, Plot, themed, type Trace } from "../Plot";

const CLASSES_IN_A_TABLE = 25;
const LONGEST_HEADING = 20;
const LONGEST_TICK = 24;

/** A count is text if it is NaN, infinite, or too large for JavaScript. */
export interface Matrix {
  labels: string[];
  matrix: (number | string)[][];
}

export function ConfusionMatrix({ data }: { data: Matrix }) {
  const names = useMemo(() => new Names(data.labels), [data]);
  const Form = data.labels.length > CLASSES_IN_A_TABLE ? Heatmap : Counts;
  return <Form data={data} names={names} />;
}

function Counts({ data: { labels, matrix }, names }: { data: Matrix; names: Names }) {
  const text = (count: number | string) => (typeof count === "number" ? number(count, 3) : count);
  const largest = Math.max(...matrix.flat().map((count) => Number(count) || 0)) || 1;
  const digits = Math.max(...matrix.flat().map((count) => text(count).length), 2);
  // The style sheet chooses a size of type at which all columns fit.
  const style = { "--mlt-classes": labels.length, "--mlt-digits": digits };
  const isUpright = labels.every((label) => label.length <= digits);
  return (
    <div class="mlt-matrix-frame" role="group" aria-label="Confusion matrix" tabIndex={0}>
      <table class="mlt-matrix" style={style} data-upright={isUpright}>
        <caption>True class by row, predicted class by column</caption>
        <thead>
          <tr>
            <td />
            {labels.map((label) => (
              <th scope="col">
                <span title={label}>{names.short(label, LONGEST_HEADING)}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {matrix.map((row, index) => (
            <tr>
              <th scope="row">
                <Name text={labels[index]!} among={names} />
              </th>
              {row.map((count, column) => (
                <td
                  title={`${labels[index]}, predicted as ${labels[column]}: ${count}`}
                  style={{ background: `rgba(47,134,222,${(0.65 * Number(count)) / largest})` }}
                >
                  {text(count)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function Heatmap({ data, names }: { data: Matrix; names: Names }) {
  const plot = useMemo(() => {
    const labels = data.labels.map((label) => asLabel(names.short(label, LONGEST_TICK)));
    const traces: Trace[] = [
      {
        type: "heatmap",
        z: data.matrix,
        x: labels,
        y: labels,
        colorscale: "Viridis",
        hovertemplate: "%{y}, predicted as %{x}: %{z:.15~g}<extra></extra>",
      },
    ];
    const layout = themed({
      height: 520,
      xaxis: { title: { text: "Predicted" }, type: "category" },
      yaxis: { title: { text: "True" }, type: "category", autorange: "reversed" },
    });
    return { traces, layout };
  }, [data]);
  return <Plot label="Confusion matrix" {...plot} />;
}
