// What a chart shows at the cursor that all charts share.
import type { CSSProperties } from "preact";
import { number } from "../../format";
import { Names } from "../../names";
import type { Mark } from "../palette";
import type { Area } from "../Plot";
import type { Line } from "./Chart";
import type { Placed } from "./points";

const MOST_ROWS = 16;
const LONGEST_LABEL = 26;
const ROOMY_FROM = 700; // pixels: a chart this wide has room for the table beside the cursor
const DASH_LENGTHS: Record<string, string> = { dot: "2 2", dash: "6 3", dashdot: "6 2 2 2" };
const MARK_PATHS: Record<Mark, string> = {
  square: "M4 0h8v8H4z",
  "triangle-up": "M8 0l5 8H3z",
  diamond: "M8 0l4 4-4 4-4-4z",
  "triangle-down": "M3 0h10L8 8z",
  cross: "M6.5 0h3v2.5H12v3H9.5V8h-3V5.5H4v-3h2.5z",
};

/** A line's point at the cursor. */
export interface Reading {
  line: Line;
  point: Placed;
}

export const valueText = (value: number | null): string =>
  value === null ? "not finite" : number(value, 5);

export function Swatch({ colour, dash, mark }: Pick<Line, "colour" | "dash" | "mark">) {
  return (
    <svg class="mlt-swatch" viewBox="0 0 16 8" aria-hidden="true">
      <path
        d="M0 4h16"
        stroke={colour}
        stroke-width={mark ? 1 : 3}
        stroke-dasharray={DASH_LENGTHS[dash]}
      />
      {mark && <path d={MARK_PATHS[mark]} fill={colour} />}
    </svg>
  );
}

interface Props {
  area: Area;
  x: number;
  label: string;
  readings: Reading[];
  /** On which side of the chart to list the values of the runs, if at all. */
  tableSide: "above" | "below" | null;
}

export function Cursor({ area, x, label, readings, tableSide }: Props) {
  const share = area.shareOf("x", x);
  if (!(share >= 0 && share <= 1)) return null;
  const { left, top, width, height } = area;
  const corner = share > 0.5 ? { left: 0 } : { right: 0 };
  const outside =
    tableSide === "above" ? { bottom: "calc(100% + 18px)" } : { top: "calc(100% + 20px)" };
  const place = width > ROOMY_FROM ? { ...corner, top: 0 } : { right: 0, ...outside };
  const percent = (value: number) => `${100 * value}%`;
  return (
    <div
      class="mlt-cursor"
      style={{ inset: `${top}px auto auto ${left}px`, width: `${width}px`, height: `${height}px` }}
    >
      <div class="mlt-cursor-line" style={{ left: percent(share) }} />
      {readings.map(({ line, point }) => {
        const across = area.shareOf("x", point.x);
        const up = area.shareOf("y", point.y ?? NaN);
        const isInside = across >= 0 && across <= 1 && up >= 0 && up <= 1;
        const style = { left: percent(across), bottom: percent(up), background: line.colour };
        return isInside && <i style={style} />;
      })}
      <span
        class="mlt-cursor-label"
        style={{ left: percent(share), translate: `${percent(-share)} 0` }}
      >
        {label}
      </span>
      {tableSide && readings.length > 0 && <RunValues readings={readings} place={place} />}
    </div>
  );
}

/** Lists each run's values at the cursor, in the order in which their curves lie. */
function RunValues({ readings, place }: { readings: Reading[]; place: CSSProperties }) {
  const metrics = [...new Set(readings.map(({ line }) => line.curve.name))];
  const height = ({ point }: Reading) => point.y ?? Infinity;
  const column = ({ line }: Reading) => metrics.indexOf(line.curve.name);
  const sorted = readings.toSorted((a, b) => column(a) - column(b) || height(b) - height(a));
  const runs = [...new Map(sorted.map(({ line }) => [line.run, line])).values()];
  const labels = new Names(runs.map(({ label }) => label));
  const metricNames = new Names(metrics);
  const cell = (run: string, metric: string) => {
    const found = readings.find(({ line }) => line.run === run && line.curve.name === metric);
    return found ? valueText(found.point.y) : "–";
  };
  return (
    <table class="mlt-cursor-table" style={place}>
      {runs.length > MOST_ROWS && <caption>and {runs.length - MOST_ROWS} more</caption>}
      <tr>
        <td colSpan={2} />
        {metrics.map((metric) => (
          <th scope="col">{metricNames.short(metric, 14)}</th>
        ))}
      </tr>
      {runs.slice(0, MOST_ROWS).map(({ run, label, colour, mark }) => (
        <tr key={run}>
          <td>
            <Swatch colour={colour} dash="solid" mark={mark} />
          </td>
          <th scope="row">{labels.short(label, LONGEST_LABEL)}</th>
          {metrics.map((metric) => (
            <td>{cell(run, metric)}</td>
          ))}
        </tr>
      ))}
    </table>
  );
}
