// The points of curves as a chart draws them: refined, smoothed, and on a chosen axis.
import { duration, number } from "../../format";
import type { Curve } from "../../model";
import type { Range } from "../Plot";

export type Axis = "step" | "epoch" | "time";

export interface Point {
  step: number;
  epoch: number | undefined;
  time: number | undefined;
  value: number | null;
  /** Of the values that it was thinned from. */
  mean: number | null;
}

/** A point on an axis. `y` is its value after smoothing. */
export interface Placed extends Point {
  x: number;
  y: number | null;
}

// Smoothing means what it does in TensorBoard, which draws this many points of a curve.
const SMOOTHED_POINTS = 1000;

// The fallbacks are for views that an earlier release has saved.
export const chartOf = (curve: Curve): string => curve.chart ?? curve.name.replace(/^val_/, "");
export const isHeldOut = (curve: Curve): boolean =>
  curve.is_held_out ?? curve.name.startsWith("val_");

export const stepsOf = (curve: Curve): number[] => curve.aligned_steps ?? curve.steps;

export const hasAxis = (curve: Curve, axis: Axis): boolean =>
  !!{ step: curve.steps, epoch: curve.epochs, time: curve.seconds }[axis];

function pointsOf(curve: Curve): Point[] {
  return stepsOf(curve).map((step, index) => ({
    step,
    epoch: curve.epochs?.[index],
    time: curve.seconds?.[index],
    value: curve.values[index] ?? null,
    mean: (curve.means ?? curve.values)[index] ?? null,
  }));
}

/** Returns a thinned curve's points, with the stretch that its detail covers replaced by that. */
export function refined(curve: Curve, detail?: Curve): Point[] {
  const points = pointsOf(curve);
  const finer = detail ? pointsOf(detail) : [];
  if (!finer.length) return points;
  const stepsRise = points.every(({ step }, index) => step >= (points[index - 1]?.step ?? step));
  if (!stepsRise) return detail!.count === curve.count && spans(finer, points) ? finer : points;
  return [
    ...points.filter(({ step }) => step < finer[0]!.step),
    ...finer,
    ...points.filter(({ step }) => step > finer.at(-1)!.step),
  ];
}

const spans = (finer: Point[], points: Point[]): boolean =>
  finer[0]!.time === points[0]!.time && finer.at(-1)!.time === points.at(-1)!.time;

/** Returns over how many steps the weight of a value falls once, going by the densest curve. */
export function smoothingSpan(curves: Curve[]): number {
  const spacings = curves.map((curve) => {
    const steps = stepsOf(curve);
    return (Math.max(...steps) - Math.min(...steps)) / Math.min(curve.count - 1, SMOOTHED_POINTS);
  });
  return Math.min(...spacings.filter((spacing) => spacing > 0));
}

/**
 * Puts points on an axis, with a moving average whose weights fall by `smoothing` in every `span`.
 *
 * Weights go by steps and not by points. So thinning does not change the result, and a sparse
 * `val_loss` does not lag behind the loss.
 */
export function placed(points: Point[], axis: Axis, smoothing: number, span: number): Placed[] {
  let sum = 0;
  let weight = 0;
  let lastStep: number | undefined;
  return points.flatMap((point) => {
    let y = point.value;
    if (smoothing && y !== null) {
      const distance = (point.step - (lastStep ?? point.step)) / span;
      const kept = smoothing ** (distance > 0 ? distance : 1);
      sum = sum * kept + (point.mean ?? y) * (1 - kept);
      weight = weight * kept + (1 - kept);
      lastStep = point.step;
      y = sum / weight;
    }
    const x = point[axis];
    return x === undefined ? [] : [{ ...point, x, y }];
  });
}

/** Returns the points in a range, and those at the other ends of the lines that cross it. */
export function within<T extends Point>(points: T[], axis: Axis, range: Range | null): T[] {
  if (!range) return points;
  return points.filter((_, index) => {
    const around = points.slice(Math.max(index - 1, 0), index + 2).map((point) => point[axis]!);
    return Math.min(...around) <= range[1] && Math.max(...around) >= range[0];
  });
}

/** Returns the steps that these curves have in a range of an axis, or null if they have none. */
export function stepRange(curves: Curve[], axis: Axis, range: Range): Range | null {
  if (axis === "step") return range;
  const points = curves.flatMap((curve) => within(pointsOf(curve), axis, range));
  const steps = points.map(({ step }) => step).sort((a, b) => a - b);
  return steps.length ? [steps[0]!, steps.at(-1)!] : null;
}

export function nearest(points: Placed[], x: number): Placed | undefined {
  const distance = (point: Placed) => Math.abs(point.x - x);
  return points.reduce<Placed | undefined>(
    (best, point) => (best && distance(best) < distance(point) ? best : point),
    undefined,
  );
}

/** Returns a phrase such as "step 500 · epoch 5 · 1m 12s". */
export function placeText({ step, epoch, time }: Point, only?: Axis): string {
  const seconds = time !== undefined && (time < 60 ? `${number(time, 3)}s` : duration(time));
  const parts = {
    step: `step ${step}`,
    epoch: epoch !== undefined && `epoch ${number(epoch)}`,
    time: seconds,
  };
  const shown = only ? [parts[only]] : [step !== epoch && parts.step, parts.epoch, parts.time];
  return shown.filter(Boolean).join(" · ");
}
