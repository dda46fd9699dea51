import { Dialog, showDialog } from "@jupyterlab/apputils";
import { useState } from "preact/hooks";
import { useAction, useAnswer, useTicks } from "../components/hooks";
import { Note, StatusLabel } from "../components/parts";
import { ago, moment } from "../format";
import type { RunSummary, ScheduleView } from "../model";
import { useStore } from "../store";
import { Command, useLab } from "./context";
import { Headline } from "./SidebarRun";

const REFRESH_MILLISECONDS = 3000;
const LAST_RUNS = 5;

export function Schedules({ words }: { words: string[] }) {
  const { server } = useLab();
  const [changes, setChanges] = useState(0);
  const isLost = useStore(server.isLost);
  useTicks(REFRESH_MILLISECONDS);
  const version = [changes, isLost, Math.floor(Date.now() / REFRESH_MILLISECONDS)];
  const ask = () => server.route<{ schedules: ScheduleView[] }>("GET", "schedules");
  const { value, problem } = useAnswer(isLost ? null : ask, "", version);
  const all = value?.schedules;
  const shown = all?.filter(({ name }) => words.every((word) => name.includes(word)));
  return (
    <>
      {problem && !isLost && <Note problem={problem} fatal />}
      {all?.length === 0 && (
        <p class="mlt-empty">No schedules. To make one, clone a run and choose its times.</p>
      )}
      {!!all?.length && !shown?.length && <p class="mlt-empty">No schedule matches the filter.</p>}
      <ul>
        {shown?.map((schedule) => (
          <Schedule
            key={schedule.name}
            {...{ schedule }}
            onChange={() => setChanges(changes + 1)}
          />
        ))}
      </ul>
    </>
  );
}

function Schedule({ schedule, onChange }: { schedule: ScheduleView; onChange: () => void }) {
  const { name, cron, timezone, engine, is_paused, next, note } = schedule;
  const { server } = useLab();
  const action = useAction();
  const change = (method: string, path: string) =>
    server.route(method, `schedules/${path}`).then(onChange);
  const toggle = () => change("POST", `${name}/${is_paused ? "resume" : "pause"}`);
  const remove = async () => {
    const { button } = await showDialog({
      title: `Delete the schedule ${name}?`,
      body: "Its runs stay.",
      buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: "Delete" })],
      defaultButton: 0,
    });
    if (button.accept) action.run(() => change("DELETE", name));
  };
  return (
    <li class="mlt-schedule" data-schedule={name}>
      <b>{name}</b> <code>{cron}</code>
      <div class="mlt-muted">
        {is_paused ? "Paused" : `Next at ${next}`} · {timezone} · by{" "}
        {engine === "argo" ? "Argo" : "this server"}
      </div>
      {note && <Note problem={{ code: "", message: note, hint: "" }} />}
      {action.problem && <Note problem={action.problem} fatal />}
      <div class="mlt-row">
        <button class="mlt-button" onClick={() => action.run(toggle)}>
          {is_paused ? "Resume" : "Pause"}
        </button>
        <button class="mlt-button" onClick={() => void remove()}>
          Delete
        </button>
      </div>
      <LastRuns schedule={schedule} />
    </li>
  );
}

function LastRuns({ schedule }: { schedule: ScheduleView }) {
  const lab = useLab();
  const runs = [...(useStore(lab.server.runs)?.values() ?? [])]
    .filter((run) => wasStartedBy(schedule, run))
    .sort((a, b) => b.created - a.created);
  if (!runs.length) return <div class="mlt-muted">It has no runs yet.</div>;
  const filter = `job=${schedule.name}`;
  return (
    <>
      <ul aria-label={`Last runs of ${schedule.name}`}>
        {runs.slice(0, LAST_RUNS).map(({ name, status, created, headline }) => (
          <li key={name}>
            <button
              class="mlt-last-run"
              title={`${name}, ${moment(created)}`}
              onClick={() => lab.execute(Command.open, { name })}
            >
              <StatusLabel status={status!} />
              <span class="mlt-muted">{ago(created)}</span>
              <Headline text={headline} />
            </button>
          </li>
        ))}
      </ul>
      {runs.length > LAST_RUNS && (
        <button class="mlt-link" onClick={() => lab.execute(Command.showRuns, { filter })}>
          All runs of this job
        </button>
      )}
    </>
  );
}

/** A run that only the cluster has does not name its schedule, but Argo has started it. */
function wasStartedBy({ name, engine }: ScheduleView, run: RunSummary): boolean {
  return run.schedule === name || (!run.is_own && run.job === name && run.engine === engine);
}
