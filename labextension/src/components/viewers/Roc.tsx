import { useMemo } from "preact/hooks";
import { counted } from "../../format";
import { colour } from "../palette";
import { Note } from "../parts";
import { Plot, themed, type Trace } from "../Plot";

/** A rate is text if it is NaN or infinite. */
export interface Rates {
  fpr: (number | string)[];
  tpr: (number | string)[];
}

/** Returns the area under a curve, by the trapezoid rule. */
function areaUnder(x: number[], y: number[]): number {
  let area = 0;
  for (let i = 1; i < x.length; i++) area += ((x[i]! - x[i - 1]!) * (y[i]! + y[i - 1]!)) / 2;
  return Math.abs(area);
}

export function Roc({ data }: { data: Rates }) {
  const { fpr, tpr, plot } = useMemo(() => {
    const isDrawn = (_: unknown, index: number) =>
      Number.isFinite(data.fpr[index]) && Number.isFinite(data.tpr[index]);
    const fpr = data.fpr.filter(isDrawn) as number[];
    const tpr = data.tpr.filter(isDrawn) as number[];
    const chance = { color: "#888", dash: "dot", width: 1 } as const;
    const mode = fpr.length > 1 ? "lines" : "markers";
    const traces: Trace[] = [
      { x: [0, 1], y: [0, 1], mode: "lines", line: chance, hoverinfo: "skip" },
      { x: fpr, y: tpr, mode, name: "", line: { color: colour(0) } },
    ];
    const layout = themed({
      height: 320,
      xaxis: { title: { text: "False positive rate" } },
      yaxis: { title: { text: "True positive rate" } },
    });
    return { fpr, tpr, plot: { traces, layout } };
  }, [data]);

  if (!fpr.length) {
    const rates = data.tpr.some(Number.isFinite) ? "false" : "true";
    const message = `There is no curve to draw, as the ${rates} positive rates are NaN.`;
    const hint = "That happens when the true labels are all of one class.";
    return <Note problem={{ code: "", message, hint }} />;
  }
  const missing = data.fpr.length - fpr.length;
  return (
    <div class="mlt-roc">
      <p>
        {missing
          ? `The area under the curve is not known, as a rate is NaN in ${counted(missing, "point")}.`
          : `Area under the curve: ${areaUnder(fpr, tpr).toFixed(3)}`}
      </p>
      <Plot label="ROC curve" {...plot} />
    </div>
  );
}
