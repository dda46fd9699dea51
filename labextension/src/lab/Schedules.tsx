import { Dialog, showDialog } from "@jupyterlab/apputils";
import { useState } from "preact/hooks";
import { useAction, useAnswer, useTicks } from "../components/hooks";
import { Note } from "../components/parts";
import type { ScheduleView } from "../model";
import { useLab } from "./context";

const REFRESH_MILLISECONDS = 3000;

export function Schedules({ words }: { words: string }) {
  const { server } = useLab();
  const [changes, setChanges] = useState(0);
  const action = useAction();
  useTicks(REFRESH_MILLISECONDS);
  const version = [changes, Math.floor(Date.now() / REFRESH_MILLISECONDS)];
  const ask = () => server.callSchedules<{ schedules: ScheduleView[] }>("GET");
  const { value, problem: listProblem } = useAnswer(ask, "", version);
  const change = (method: string, path: string) =>
    server.callSchedules(method, path).then(() => setChanges(changes + 1));
  const remove = async (name: string) => {
    const { button } = await showDialog({
      title: `Delete the schedule ${name}?`,
      body: "Its runs stay.",
      buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: "Delete" })],
      defaultButton: 0,
    });
    if (button.accept) await change("DELETE", name);
  };
  const problem = action.problem ?? listProblem;
  const wanted = words.replace("job:", "");
  const shown = value?.schedules.filter(({ name }) => name.includes(wanted));
  return (
    <>
      {problem && <Note problem={problem} fatal />}
      {value?.schedules.length === 0 && (
        <p class="mlt-empty">
          No schedules. Add <code>--schedule "0 2 * * *"</code> to a job or a pipeline, or choose
          times in Clone.
        </p>
      )}
      <ul>
        {shown?.map(({ name, cron, timezone, engine, is_paused, next, note }) => (
          <li key={name} class="mlt-schedule" data-schedule={name}>
            <b>{name}</b> <code>{cron}</code>
            <div class="mlt-muted">
              {is_paused ? "Paused" : `Next at ${next}`} · {timezone} · by{" "}
              {engine === "argo" ? "Argo" : "this server"}
            </div>
            {note && <Note problem={{ code: "", message: note, hint: "" }} />}
            <div class="mlt-row">
              <button
                class="mlt-button"
                disabled={action.busy}
                onClick={() =>
                  action.run(() => change("POST", `${name}/${is_paused ? "resume" : "pause"}`))
                }
              >
                {is_paused ? "Resume" : "Pause"}
              </button>
              <button
                class="mlt-button"
                disabled={action.busy}
                onClick={() => action.run(() => remove(name))}
              >
                Delete
              </button>
            </div>
          </li>
        ))}
      </ul>
    </>
  );
}
