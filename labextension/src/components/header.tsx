// What stands above the body of any run.
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Backend } from "../backend";
import { duration, isFinal } from "../format";
import type { RunView } from "../model";
import { useAction, useTicks } from "./hooks";
import { Note, Prose } from "./parts";

const SLOW_STOP_MILLISECONDS = 4000;

export interface RunProps {
  view: RunView;
  /** Null when there is only the snapshot that a notebook saved. */
  backend: Backend | null;
}

export function Elapsed({ view, isLive }: { view: RunView; isLive: boolean }) {
  // Counted from when the view arrived, as this machine's clock may not be the server's.
  const arrived = useMemo(() => Date.now(), [view.elapsed]);
  const isTicking = isLive && !isFinal(view.status);
  useTicks(isTicking ? 1000 : null);
  const sinceArrival = isTicking ? (Date.now() - arrived) / 1000 : 0;
  return <>{duration(view.elapsed + sinceArrival)}</>;
}

export function StopButton(props: { view: Pick<RunView, "status">; backend: Backend | null }) {
  const { view, backend } = props;
  const action = useAction();
  const [isSlow, setSlow] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setSlow(action.busy), action.busy ? SLOW_STOP_MILLISECONDS : 0);
    return () => clearTimeout(timer);
  }, [action.busy]);
  const stop = backend?.stop;
  if (!stop || isFinal(view.status)) return null;
  const { problem } = action;
  const alert = problem ? `${problem.message} ${problem.hint}` : isSlow && backend.whenStopIsSlow;
  return (
    <>
      {alert && (
        <span role="alert">
          <Prose text={alert} />
        </span>
      )}
      <button class="mlt-button mlt-danger" disabled={action.busy} onClick={() => action.run(stop)}>
        {action.busy ? "Stopping…" : "Stop"}
      </button>
    </>
  );
}

export function Progress(props: { view: RunView; text: string; fraction: number }) {
  if (!props.text) return null;
  return (
    <div class="mlt-progress" data-status={props.view.status}>
      <span>{props.text}</span>
      <progress aria-label="Training progress" max={1} value={props.fraction} />
    </div>
  );
}

export function Findings({ view }: { view: RunView }) {
  // A view that an earlier release has saved has no `other_failures`.
  const failures = [view.failure, ...(view.other_failures ?? [])];
  return (
    <>
      {view.findings.map((finding) => {
        const failure = failures.find((each) => each?.message === finding.message);
        return (
          <Note key={finding.message} problem={finding} fatal={!!failure}>
            {failure?.traceback && (
              <details>
                <summary>Traceback</summary>
                <pre tabIndex={0}>{failure.traceback}</pre>
              </details>
            )}
          </Note>
        );
      })}
    </>
  );
}
