import type { ComponentChildren } from "preact";
import { Check } from "../parts";
import type { Range } from "../Plot";
import type { Axis } from "./points";

/** What all charts of a view have in common. */
export interface Settings {
  filter: string;
  smoothing: number;
  axis: Axis;
  logScale: boolean;
  zoom: Range | null;
  /** How often the zoom has been reset, which each chart does to its own y axis too. */
  resets: number;
}

const AXES: Record<Axis, { label: string; whyNot: string }> = {
  step: { label: "Step", whyNot: "" },
  epoch: { label: "Epoch", whyNot: "No epochs are known. mlt.log(loss=…, epoch=…) marks them." },
  time: { label: "Time", whyNot: "This view has no times." },
};

interface Props {
  settings: Settings;
  axes: Axis[];
  hasFilter: boolean;
  hasCharts: boolean;
  onChange: (changes: Partial<Settings>) => void;
  children: ComponentChildren;
}

export function Toolbar({ settings, axes, hasFilter, hasCharts, onChange, children }: Props) {
  const filter = hasFilter && (
    <input
      type="search"
      aria-label="Filter metrics"
      placeholder="Filter metrics"
      value={settings.filter}
      onInput={(event) => onChange({ filter: event.currentTarget.value })}
    />
  );
  if (!hasCharts) return filter ? <div class="mlt-row mlt-chart-tools">{filter}</div> : null;
  return (
    <div class="mlt-row mlt-chart-tools">
      {filter}
      <div class="mlt-axes" role="group" aria-label="X axis">
        {(Object.keys(AXES) as Axis[]).map((axis) => (
          <button
            key={axis}
            aria-pressed={axis === settings.axis}
            aria-disabled={!axes.includes(axis)}
            title={axes.includes(axis) ? undefined : AXES[axis].whyNot}
            onClick={() => axes.includes(axis) && onChange({ axis, zoom: null })}
          >
            {AXES[axis].label}
          </button>
        ))}
      </div>
      <label class="mlt-check">
        Smoothing
        <input
          type="range"
          min={0}
          max={0.99}
          step={0.01}
          value={settings.smoothing}
          onInput={(event) => onChange({ smoothing: event.currentTarget.valueAsNumber })}
        />
        <span class="mlt-muted" aria-hidden="true">
          {settings.smoothing.toFixed(2)}
        </span>
      </label>
      <Check
        label="Log scale"
        value={settings.logScale}
        onChange={(logScale) => onChange({ logScale })}
      />
      {settings.zoom && (
        <button
          class="mlt-link"
          onClick={() => onChange({ zoom: null, resets: settings.resets + 1 })}
        >
          Reset zoom
        </button>
      )}
      {children}
    </div>
  );
}
