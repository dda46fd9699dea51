import { Notification } from "@jupyterlab/apputils";
import { isFinal } from "../format";
import type { RunSummary } from "../model";
import { Command, type Lab } from "./context";

const TYPES: Record<string, "error" | "success"> = { Failed: "error", Succeeded: "success" };
const MOST_AT_ONCE = 3; // more would cover the page

/** Shows a notification whenever a run that this home folder has started ends. */
export function notifyOfEndings(lab: Lab): void {
  let before: Map<string, RunSummary> | null = null;
  lab.server.runs.subscribe((runs) => {
    const ended = [...(runs?.values() ?? [])].filter(
      (run) => before && run.is_own && hasJustEnded(run, before.get(run.name)),
    );
    if (ended.length > MOST_AT_ONCE) notifyOfMany(lab, ended);
    else for (const run of ended) notify(lab, run);
    before = runs;
  });
}

function hasJustEnded(run: RunSummary, before: RunSummary | undefined): boolean {
  const hadEnded = before !== undefined && isFinal(before.status);
  return run.status !== null && isFinal(run.status) && !hadEnded;
}

function notify(lab: Lab, { name, status, headline }: RunSummary): void {
  const ending = `${name} ${status!.toLowerCase()}`;
  Notification.emit(
    headline ? `${ending}: ${headline.replace(/`([^`]*)`/g, "$1")}` : ending,
    TYPES[status!] ?? "info",
    {
      autoClose: status === "Failed" ? 15_000 : 6000,
      actions: [{ label: "Details", callback: () => lab.execute(Command.open, { name }) }],
    },
  );
}

function notifyOfMany(lab: Lab, runs: RunSummary[]): void {
  const failed = runs.filter(({ status }) => status === "Failed").length;
  const text = `${runs.length} runs ended${failed ? `, and ${failed} of them failed` : ""}`;
  Notification.emit(text, failed ? "error" : "info", {
    autoClose: failed ? 15_000 : 6000,
    actions: [{ label: "Show", callback: () => lab.execute(Command.showRuns, { filter: "" }) }],
  });
}
