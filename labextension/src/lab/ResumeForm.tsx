import { useEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../components/hooks";
import { Note } from "../components/parts";
import type { RunSummary, RunView } from "../model";
import { Command, useLab } from "./context";

type OptionField = [option: string, label: string];

const TRIALS: OptionField = ["trials", "Trials in all"];
const RESOURCES: OptionField[] = [
  ["workers", "Workers"],
  ["gpus", "GPUs each"],
  ["memory", "Memory each"],
  ["timeout", "Time limit"],
];

export function ResumeButton({ view, onClick }: { view: RunView; onClick: () => void }) {
  const { server } = useLab();
  if (!view.can_resume || !server.isOwn(view.name)) return null;
  return (
    <button class="mlt-button" onClick={onClick}>
      Resume
    </button>
  );
}

export function ResumeForm({ view, onClose }: { view: RunView; onClose: () => void }) {
  const lab = useLab();
  const action = useAction();
  // Only what is edited is sent, so a masked credential keeps its real value.
  const [edits, setEdits] = useState<Record<string, string>>({});
  const [options, setOptions] = useState<Record<string, string>>({});
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => form.current?.querySelector("input")?.focus(), []);

  // A search keeps its parameters. A `fit` can be given more epochs although they are none.
  const epochs: Record<string, string> = view.progress ? { epochs: `${view.progress.epochs}` } : {};
  const parameters = view.search ? {} : { ...epochs, ...view.parameters };
  const optionFields = view.search ? [TRIALS, ...RESOURCES] : RESOURCES;

  const start = async () => {
    const changed = Object.entries(edits).filter(([name, text]) => text !== parameters[name]);
    const given = Object.entries(options).filter(([, text]) => text.trim());
    const body = { parameters: Object.fromEntries(changed), options: Object.fromEntries(given) };
    const { name } = await lab.server.call<RunSummary>("POST", view.name, "resume", body);
    onClose();
    lab.execute(Command.open, { name });
  };
  return (
    <form
      class="mlt-form"
      ref={form}
      aria-label={`Resume ${view.name}`}
      onKeyDown={(event) => {
        if (event.key === "Escape") onClose();
      }}
      onSubmit={(event) => {
        event.preventDefault();
        action.run(start);
      }}
    >
      <p class="mlt-muted">A new run goes on from where {view.name} ended.</p>
      {Object.entries(parameters).map(([name, text]) => {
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
      {optionFields.map(([name, label]) => (
        <label key={`--${name}`}>
          <span>{label}</span>
          <input
            value={options[name] ?? ""}
            placeholder="As before"
            onInput={(event) => setOptions({ ...options, [name]: event.currentTarget.value })}
          />
        </label>
      ))}
      {action.problem && <Note problem={action.problem} fatal />}
      <p class="mlt-row">
        <button class="mlt-button mlt-primary" disabled={action.busy}>
          Start
        </button>
        <button class="mlt-button" type="button" onClick={onClose}>
          Cancel
        </button>
      </p>
    </form>
  );
}
