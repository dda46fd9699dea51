import { useState } from "preact/hooks";
import type { ImageSeries } from "../../model";

const LARGEST_SCALE = 12;
const SHARP_FROM_SCALE = 3;

interface Props {
  name: string;
  series: ImageSeries;
  /** The step that the user has chosen. Without one, the latest is shown. */
  step: number | null;
  onStep: (step: number | null) => void;
}

/** Returns the chosen step or, until its image has come, the last step that has one. */
export function shownStep({ steps, images }: ImageSeries, step: number | null): number | undefined {
  const wanted = step ?? steps.at(-1)!;
  return wanted in images ? wanted : steps.findLast((each) => each in images);
}

/** Shows one image of a series, with a slider over its steps. */
export function Images({ name, series, step, onStep }: Props) {
  const { steps, total, images } = series;
  const [size, setSize] = useState({ width: 1, height: 1 });
  const last = steps.length - 1;
  const place = step !== null && steps.includes(step) ? steps.indexOf(step) : last;
  const choose = (to: number) => onStep(to >= last ? null : steps[Math.max(to, 0)]!);
  const shown = shownStep(series, step);
  const label = `Step ${shown ?? steps[place]}`;
  const turn = (label: string, sign: string, to: number) => (
    <button
      class="mlt-button"
      aria-label={label}
      aria-disabled={to < 0 || to > last}
      onClick={() => choose(to)}
    >
      {sign}
    </button>
  );
  return (
    <>
      <div class="mlt-row mlt-steps">
        {turn("Previous step", "‹", place - 1)}
        <input
          type="range"
          aria-label="Step"
          aria-valuetext={`Step ${steps[place]}`}
          min={0}
          max={last}
          value={place}
          onInput={(event) => choose(event.currentTarget.valueAsNumber)}
        />
        {turn("Next step", "›", place + 1)}
        <b style={{ minWidth: `${`Step ${steps[last]}`.length}ch` }}>{label}</b>
      </div>
      {shown === undefined ? (
        <p class="mlt-empty">
          This image is large. From a cluster it comes when the run ends, and one of over 20 MiB can
          only be downloaded.
        </p>
      ) : (
        <img
          class="mlt-step-image"
          src={images[shown]}
          alt={`${name} at step ${shown}`}
          data-sharp={Math.max(size.width, size.height) * SHARP_FROM_SCALE < 500}
          style={{
            "--mlt-shape": size.width / size.height,
            "--mlt-natural": `${size.width}px`,
            "--mlt-largest": `${size.width * LARGEST_SCALE}px`,
          }}
          onLoad={({ currentTarget: { naturalWidth, naturalHeight } }) =>
            setSize({ width: naturalWidth, height: naturalHeight })
          }
        />
      )}
      {steps.length < total && (
        <p class="mlt-muted">
          This report has {steps.length.toLocaleString()} of the {total.toLocaleString()} steps.
        </p>
      )}
    </>
  );
}
