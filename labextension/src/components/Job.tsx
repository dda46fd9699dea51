import type { ComponentChildren } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Backend } from "../backend";
import { counted, duration, isFinal, moment, progressText } from "../format";
import type { ReplicaView, RunView } from "../model";
import { Artifacts } from "./Artifacts";
import { Curves } from "./Curves";
import { Logs } from "./Logs";
import { Facts, Note, StatusLabel, Tabs, useAction, useTicks } from "./parts";

const TABS = ["Metrics", "Logs", "Artifacts"] as const;
const SLOW_STOP_MILLISECONDS = 4000;

export interface JobProps {
  view: RunView;
  /** Null when there is only the snapshot that a notebook saved. */
  backend: Backend | null;
  picture?: string;
}

/** A job in a cell, a widget or a report. */
export function JobCard(
  props: JobProps & { actions?: ComponentChildren; notice?: ComponentChildren },
) {
  const { view, backend } = props;
  return (
    <section
      class="mlt-card"
      data-live={!!backend?.stop}
      aria-label={`Run ${view.name}`}
      onKeyDownCapture={claimKey}
    >
      <header class="mlt-row">
        <b class="mlt-name">{view.name}</b>
        <span role="status">
          <StatusLabel status={view.status} />
        </span>
        <span class="mlt-muted mlt-grow">
          <Elapsed view={view} isLive={!!backend?.stop} /> · {view.engine}
        </span>
        {props.actions}
        <StopButton view={view} backend={backend} />
      </header>
      {props.notice}
      <JobBody {...props} />
    </section>
  );
}

/** The notebook would take Enter, the arrows and letters for its commands. It keeps the rest. */
function claimKey(event: KeyboardEvent): void {
  const card = event.currentTarget as HTMLElement;
  const isCommand = event.ctrlKey || event.metaKey || event.altKey || event.key === "Escape";
  const isOurs = !isCommand && !(event.shiftKey && event.key === "Enter");
  card.toggleAttribute("data-lm-suppress-shortcuts", isOurs);
}

export function JobBody({ view, backend, picture }: JobProps) {
  const [chosenTab, setTab] = useState<(typeof TABS)[number] | null>(null);
  const [chosenReplica, setReplica] = useState<string | null>(null);
  const onlyPrints = !view.curves.length && !view.progress && view.log_tail.lines.length > 0;
  const tab = chosenTab ?? (onlyPrints ? "Logs" : "Metrics");
  const replica = chosenReplica ?? view.log_tail.replica;
  const stay = () => setTab(tab);
  const showLog = (name: string) => {
    setReplica(name);
    setTab("Logs");
  };
  return (
    <>
      <div class="mlt-tiles" role="group" aria-label="Replicas">
        {view.replicas.map((each, index) => (
          <Tile
            key={each.name}
            replica={each}
            role={index ? each.role : "chief"}
            onClick={() => showLog(each.name)}
          />
        ))}
      </div>
      <Progress view={view} />
      {view.findings.map((finding) => {
        const failure = finding.message === view.failure?.message ? view.failure : null;
        return (
          <Note key={finding.message} problem={finding} fatal={!!failure}>
            {failure?.traceback && (
              <details>
                <summary>Traceback</summary>
                <pre>{failure.traceback}</pre>
              </details>
            )}
          </Note>
        );
      })}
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
        <div role="tabpanel" aria-label={tab} onFocusIn={stay} onWheel={stay}>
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

function Tile(props: { replica: ReplicaView; role: string; onClick: () => void }) {
  const { replica, role, onClick } = props;
  const details = [
    replica.devices || (replica.gpus.length ? `GPU ${replica.gpus.join(", ")}` : ""),
    replica.restarts ? counted(replica.restarts, "restart") : "",
    replica.reason,
    replica.node && `on ${replica.node}`,
  ].filter(Boolean);
  return (
    <button class="mlt-tile" title={[...details, "Show its log"].join("\n")} onClick={onClick}>
      <b>{replica.name}</b> <StatusLabel status={replica.status} />
      <span class="mlt-muted">{[role, ...details].join(" · ")}</span>
    </button>
  );
}

function Progress({ view }: { view: RunView }) {
  const text = progressText(view);
  if (!text) return null;
  return (
    <div class="mlt-progress" data-status={view.status}>
      <span>{text}</span>
      <progress aria-label="Training progress" max={1} value={view.progress?.fraction ?? 0} />
    </div>
  );
}

export function Elapsed({ view, isLive }: { view: RunView; isLive: boolean }) {
  // Counted from when the view arrived, as this machine's clock may not be the server's.
  const arrived = useMemo(() => Date.now(), [view.elapsed]);
  const runs = isLive && !isFinal(view.status);
  useTicks(runs ? 1000 : null);
  return <>{duration(view.elapsed + (runs ? (Date.now() - arrived) / 1000 : 0))}</>;
}

export function StopButton({ view, backend }: JobProps) {
  const action = useAction();
  const [isSlow, setSlow] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setSlow(action.busy), action.busy ? SLOW_STOP_MILLISECONDS : 0);
    return () => clearTimeout(timer);
  }, [action.busy]);
  const stop = backend?.stop;
  if (!stop || isFinal(view.status)) return null;
  const remark = action.problem?.message ?? (isSlow && backend.whenStopIsSlow);
  return (
    <>
      {remark && <span role="alert">{remark}</span>}
      <button class="mlt-button mlt-danger" disabled={action.busy} onClick={() => action.run(stop)}>
        {action.busy ? "Stopping…" : "Stop"}
      </button>
    </>
  );
}

export function Config(props: {
  view: RunView;
  isLive: boolean;
  links?: [string, ComponentChildren][];
}) {
  const { view, isLive, links = [] } = props;
  const asCode = (values: Record<string, string>) =>
    Object.entries(values).map(([name, text]): [string, ComponentChildren] => [
      name,
      <code>{text}</code>,
    ]);
  return (
    <div class="mlt-config">
      <Facts
        title="Run"
        rows={[
          ["Status", <StatusLabel status={view.status} />],
          ["Created", moment(view.created)],
          ["Started", moment(view.started)],
          ["Finished", moment(view.finished)],
          ["Duration", <Elapsed view={view} isLive={isLive} />],
          ["Engine", view.engine],
          ...links,
        ]}
      />
      <Facts title="Parameters" rows={asCode(view.parameters)} />
      <Facts title="Options" rows={asCode(view.options)} />
    </div>
  );
}
