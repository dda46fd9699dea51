import type { Backend } from "../../backend";
import type { Curve } from "../../model";
import { useAnswer } from "../hooks";
import type { Range } from "../Plot";
import { stepRange, stepsOf, type Axis } from "./points";

// A run with many metrics sends few points of each. Below this many, a chart asks for more.
const COARSE_POINTS = 300;
// Detail is fetched again whenever the curves have grown by a fiftieth.
const GROWTH = 1.02;

/** Fetches, for each run, the detail of these curves where they are zoomed into or coarse. */
export function useDetail(
  runs: { name: string; curves: Curve[]; backend: Backend | null }[],
  axis: Axis,
  zoom: Range | null,
): Curve[][] | undefined {
  const requests = runs.map(({ curves, backend }) => {
    const thinned = curves.filter(
      ({ count, steps }) => count > steps.length && (zoom || steps.length < COARSE_POINTS),
    );
    if (!backend || !thinned.length) return null;
    const range = zoom && stepRange(thinned, axis, zoom);
    const last = Math.max(...thinned.map((curve) => stepsOf(curve).at(-1) ?? 0));
    const count = Math.max(...thinned.map((curve) => curve.count));
    const names = thinned.map(({ name }) => name).join("\n");
    return {
      names,
      ask: () => backend.query("curves", { names, ...(range && { from: range[0], to: range[1] }) }),
      version: range ? Math.min(last, range[1]) : Math.floor(Math.log(count) / Math.log(GROWTH)),
    };
  });
  // Without its detail, a run that has been deleted is still drawn.
  const askAll = () => Promise.all(requests.map(async (each) => each?.ask().catch(() => []) ?? []));
  return useAnswer(
    requests.some(Boolean) ? askAll : null,
    JSON.stringify([runs.map(({ name }, index) => [name, requests[index]?.names]), axis, zoom]),
    requests.map((request) => request?.version),
  ).value;
}
