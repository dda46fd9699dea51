import { useState } from "preact/hooks";
import { counted, isFinal, progressText } from "../format";
import { Artifacts } from "./Artifacts";
import { Curves } from "./Curves";
import { Findings, Progress, type RunProps } from "./header";
import { Logs } from "./Logs";
import { Prose, Tabs } from "./parts";
import { ReplicaTile } from "./ReplicaTile";
import { Stacks } from "./Stacks";

type Tab = "Metrics" | "Logs" | "Artifacts" | "Stacks";

export function JobBody({ view, backend }: RunProps) {
  const [chosenTab, setTab] = useState<Tab | null>(null);
  const [chosenReplica, setReplica] = useState<string | null>(null);
  const onlyPrints = !view.curves.length && !view.progress && view.log_tail.lines.length > 0;
  // A report has a backend too, but none that reaches the run.
  const hasStacks = !!backend?.stop && !isFinal(view.status);
  const tabs: Tab[] = ["Metrics", "Logs", "Artifacts", ...(hasStacks ? ["Stacks" as const] : [])];
  const tab = tabs.find((name) => name === chosenTab) ?? (onlyPrints ? "Logs" : "Metrics");
  const replica = chosenReplica ?? view.log_tail.replica;
  // Once the user is reading a tab, the first metrics must not switch it.
  const keepTab = () => setTab(tab);
  const show = (name: string, part: Tab) => {
    setReplica(name);
    setTab(part);
  };
  return (
    <>
      <div class="mlt-tiles" role="group" aria-label="Replicas">
        {view.replicas.map((each, index) => (
          <ReplicaTile
            key={each.name}
            replica={each}
            role={index === 0 ? "chief" : each.role}
            onLog={() => show(each.name, "Logs")}
            onStacks={
              hasStacks && each.status === "Running" ? () => show(each.name, "Stacks") : null
            }
          />
        ))}
      </div>
      {view.split && (
        <p class="mlt-muted">
          <Prose text={view.split} />
        </p>
      )}
      <Progress view={view} text={progressText(view)} fraction={view.progress?.fraction ?? 0} />
      <Findings view={view} />
      <Tabs
        label="Parts of the run"
        names={tabs}
        current={tab}
        onChoose={setTab}
        counts={{ Artifacts: view.artifacts.length }}
      />
      {/* Hidden, not removed, so that the zoom and the chosen metrics last. */}
      <div role="tabpanel" aria-label="Metrics" hidden={tab !== "Metrics"}>
        <Curves {...{ view, backend }} />
      </div>
      {tab !== "Metrics" && (
        <div role="tabpanel" aria-label={tab} onFocusIn={keepTab} onWheel={keepTab}>
          {tab === "Logs" && <Logs {...{ view, backend, replica }} onReplica={setReplica} />}
          {tab === "Artifacts" && <Artifacts {...{ view, backend }} />}
          {tab === "Artifacts" && view.artifacts_left_out > 0 && (
            <p class="mlt-muted">
              The notebook has not saved {counted(view.artifacts_left_out, "more artifact")}, which
              the run itself has.
            </p>
          )}
          {tab === "Stacks" && backend && (
            <Stacks {...{ view, backend, replica }} onReplica={setReplica} />
          )}
        </div>
      )}
    </>
  );
}
