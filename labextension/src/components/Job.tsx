import { useState } from "preact/hooks";
import { counted, progressText } from "../format";
import type { ReplicaView, Shares } from "../model";
import { Artifacts } from "./Artifacts";
import { Curves } from "./Curves";
import { Findings, Progress, type RunProps } from "./header";
import { Logs } from "./Logs";
import { Prose, StatusLabel, Tabs } from "./parts";

const TABS = ["Metrics", "Logs", "Artifacts"] as const;
const PARTS_OF_A_STEP = ["input", "compute", "exchange"] as const;

export function JobBody({ view, backend, picture }: RunProps) {
  const [chosenTab, setTab] = useState<(typeof TABS)[number] | null>(null);
  const [chosenReplica, setReplica] = useState<string | null>(null);
  const onlyPrints = !view.curves.length && !view.progress && view.log_tail.lines.length > 0;
  const tab = chosenTab ?? (onlyPrints ? "Logs" : "Metrics");
  const replica = chosenReplica ?? view.log_tail.replica;
  // Once the user is reading a tab, the first metrics must not switch it.
  const keepTab = () => setTab(tab);
  const showLog = (name: string) => {
    setReplica(name);
    setTab("Logs");
  };
  return (
    <>
      <div class="mlt-tiles" role="group" aria-label="Replicas">
        {view.replicas.map((each, index) => (
          <ReplicaTile
            key={each.name}
            replica={each}
            role={index === 0 ? "chief" : each.role}
            onClick={() => showLog(each.name)}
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
        names={TABS}
        current={tab}
        onChoose={setTab}
        counts={{ Artifacts: view.artifacts.length }}
      />
      {/* Hidden, not removed, so that the zoom and the chosen metrics last. */}
      <div role="tabpanel" aria-label="Metrics" hidden={tab !== "Metrics"}>
        <Curves {...{ view, backend, picture }} />
      </div>
      {tab !== "Metrics" && (
        <div role="tabpanel" aria-label={tab} onFocusIn={keepTab} onWheel={keepTab}>
          {tab === "Logs" ? (
            <Logs {...{ view, backend, replica }} onReplica={setReplica} />
          ) : (
            <Artifacts {...{ view, backend }} />
          )}
        </div>
      )}
    </>
  );
}

function ReplicaTile(props: { replica: ReplicaView; role: string; onClick: () => void }) {
  const { replica, role, onClick } = props;
  const details = [
    replica.devices || (replica.gpus.length ? `GPU ${replica.gpus.join(", ")}` : ""),
    replica.restarts ? counted(replica.restarts, "restart") : "",
    replica.reason,
    replica.node ? `on ${replica.node}` : "",
  ].filter(Boolean);
  return (
    <button class="mlt-tile" title={[...details, "Show its log"].join("\n")} onClick={onClick}>
      <b>{replica.name}</b> <StatusLabel status={replica.status} />
      <span class="mlt-muted">{[role, replica.speed, ...details].filter(Boolean).join(" · ")}</span>
      {replica.shares && <StepShares shares={replica.shares} />}
    </button>
  );
}

/** Shows where the time of a step goes, as a bar with its legend. */
function StepShares({ shares }: { shares: Shares }) {
  return (
    <span class="mlt-shares">
      <span class="mlt-shares-bar" aria-hidden="true">
        {PARTS_OF_A_STEP.map((part) => (
          <span key={part} data-part={part} style={{ width: `${100 * shares[part]}%` }} />
        ))}
      </span>
      {PARTS_OF_A_STEP.map((part) => (
        <span key={part} class="mlt-share mlt-muted" data-part={part}>
          {part} {Math.round(100 * shares[part])}%{" "}
        </span>
      ))}
    </span>
  );
}
