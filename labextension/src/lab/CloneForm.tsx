import { useEffect, useRef, useState } from "preact/hooks";
import { useAction, useAnswer } from "../components/hooks";
import { Note } from "../components/parts";
import type { RunSummary, RunView } from "../model";
import { Command, useLab } from "./context";

const NOW = "Run right away";
const REPEATED = "Repeat at set times";

export function CloneForm({ view, onClose }: { view: RunView; onClose: () => void }) {
  const lab = useLab();
  const action = useAction();
  const [texts, setTexts] = useState({
    name: view.job,
    description: view.description ?? "",
    schedule: "0 2 * * *",
    timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  });
  const [repeats, setRepeats] = useState(false);
  // Only what is edited is sent, so a masked credential keeps its real value.
  const [edits, setEdits] = useState<Record<string, string>>({});
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => form.current?.querySelector("input")?.focus(), []);

  const askForChanges = () => lab.server.backend(view.name).query("data-changes", {});
  const { value: dataChanges = [] } = useAnswer(askForChanges, view.name);

  const start = async () => {
    const changed = Object.entries(edits).filter(([name, text]) => text !== view.parameters[name]);
    const { schedule, timezone, ...rest } = texts;
    const body = {
      ...rest,
      ...(repeats ? { schedule, timezone } : {}),
      parameters: Object.fromEntries(changed),
    };
    const { name } = await lab.server.call<RunSummary>("POST", view.name, "clone", body);
    onClose();
    if (repeats) lab.execute(Command.showSchedules);
    else lab.execute(Command.open, { name });
  };
  const field = (label: string, key: keyof typeof texts, pattern?: string) => (
    <label>
      <span>{label}</span>
      <input
        value={texts[key]}
        required={!!pattern}
        pattern={pattern}
        onInput={(event) => setTexts({ ...texts, [key]: event.currentTarget.value })}
      />
    </label>
  );
  return (
    <form
      class="mlt-form"
      ref={form}
      aria-label={`Clone ${view.name}`}
      onKeyDown={(event) => {
        if (event.key === "Escape") onClose();
      }}
      onSubmit={(event) => {
        event.preventDefault();
        action.run(start);
      }}
    >
      <p class="mlt-muted">A clone has the code, variables and options of {view.name}.</p>
      {dataChanges.map((finding) => (
        <Note problem={finding} />
      ))}
      {field("Job name", "name")}
      {field("Description", "description")}
      {Object.entries(view.parameters).map(([name, text]) => {
        const Field = (text.includes("\n") ? "textarea" : "input") as "input";
        return (
          <label key={name}>
            <code>{name}</code>
            <Field
              value={Object.hasOwn(edits, name) ? edits[name] : text}
              onInput={(event) => setEdits({ ...edits, [name]: event.currentTarget.value })}
            />
          </label>
        );
      })}
      <label>
        <span>Schedule</span>
        <select
          aria-label="Schedule"
          value={repeats ? REPEATED : NOW}
          onChange={(event) => setRepeats(event.currentTarget.value === REPEATED)}
        >
          <option>{NOW}</option>
          <option>{REPEATED}</option>
        </select>
      </label>
      {repeats && (
        <>
          {field("Cron line", "schedule", ".*\\S.*")}
          {field("Time zone", "timezone")}
          <p class="mlt-muted">
            Minute, hour, day, month and weekday. It replaces any schedule that this job has.
          </p>
        </>
      )}
      {action.problem && <Note problem={action.problem} fatal />}
      <p class="mlt-row">
        <button class="mlt-button mlt-primary" disabled={action.busy}>
          {repeats ? "Save schedule" : "Start"}
        </button>
        <button class="mlt-button" type="button" onClick={onClose}>
          Cancel
        </button>
      </p>
    </form>
  );
}
