// What a chart shows at the cursor that all charts share.
import { number } from "../../format";
import { Names } from "../../names";
import { Name } from "../Name";
import type { Dash } from "../palette";
import type { Area } from "../Plot";
import type { Line } from "./Chart";
import type { Placed } from "./points";

const MOST_ROWS = 16;
const DASH_LENGTHS: Record<string, string> = { dot: "2 2", dash: "6 3", dashdot: "6 2 2 2" };

/** A line's point at the cursor. */
export interface Reading {
  line: Line;
  point: Placed;
}

export const valueText = (value: number | null): string =>
  value === null ? "not finite" : number(value, 5);

export function Swatch({ colour, dash }: { colour: string; dash: Dash }) {
  return (
    <svg class="mlt-swatch" viewBox="0 0 16 8" aria-hidden="true">
      <path d="M0 4h16" stroke={colour} stroke-width={3} stroke-dasharray={DASH_LENGTHS[dash]} />
    </svg>
  );
}

interface Props {
  area: Area;
  x: number;
  label: string;
  readings: Reading[];
  hasTable: boolean;
}

export function Cursor({ area, x, label, readings, hasTable }: Props) {
  const share = area.shareOf("x", x);
  if (!(share >= 0 && share <= 1)) return null;
  const { left, top, width, height } = area;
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
      {hasTable && readings.length > 0 && <RunValues readings={readings} isLeft={share > 0.5} />}
    </div>
  );
}

/** Lists each run's values at the cursor, in the order in which their curves lie. */
function RunValues({ readings, isLeft }: { readings: Reading[]; isLeft: boolean }) {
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
    <table class="mlt-cursor-table" style={isLeft ? { left: 0 } : { right: 0 }}>
      {runs.length > MOST_ROWS && <caption>and {runs.length - MOST_ROWS} more</caption>}
      <tr>
        <td colSpan={2} />
        {metrics.map((metric) => (
          <th scope="col">{metricNames.short(metric, 14)}</th>
        ))}
      </tr>
      {runs.slice(0, MOST_ROWS).map(({ run, label, colour }) => (
        <tr key={run}>
          <td>
            <Swatch colour={colour} dash="solid" />
          </td>
          <th scope="row">
            <Name text={label} among={labels} />
          </th>
          {metrics.map((metric) => (
            <td>{cell(run, metric)}</td>
          ))}
        </tr>
      ))}
    </table>
  );
}
