import { useState } from "preact/hooks";
import { useAction, useAnswer } from "../components/hooks";
import { Note } from "../components/parts";
import type { NotebookForm, RunSummary } from "../model";
import { Command, useLab } from "./context";

export function RunNotebook({ path, onClose }: { path: string; onClose: () => void }) {
  const { server } = useLab();
  const { value, problem } = useAnswer(() => server.notebook<NotebookForm>("GET", path), path);
  return (
    <div class="mlt-page">
      <h3>Run {path}</h3>
      {problem && <Note problem={problem} fatal />}
      {value && <Form form={value} {...{ path, onClose }} />}
    </div>
  );
}

function Form({ form, path, onClose }: { form: NotebookForm; path: string; onClose: () => void }) {
  const lab = useLab();
  const action = useAction();
  const [texts, setTexts] = useState({
    name: form.name,
    on: "",
    workers: "",
    gpus: "",
    options: "",
  });
  // Only what is edited is sent, so the rest keep the notebook's own values.
  const [edits, setEdits] = useState<Record<string, string>>({});

  const start = async () => {
    const changed = Object.entries(edits).filter(([name, text]) => text !== form.parameters[name]);
    const body = { ...texts, parameters: Object.fromEntries(changed) };
    const { name } = await lab.server.notebook<RunSummary>("POST", path, body);
    lab.execute(Command.open, { name });
    onClose();
  };
  const field = (label: string, key: keyof typeof texts, placeholder?: string) => (
    <label>
      <span>{label}</span>
      <input
        value={texts[key]}
        placeholder={placeholder}
        onInput={(event) => setTexts({ ...texts, [key]: event.currentTarget.value })}
      />
    </label>
  );

  return (
    <form
      class="mlt-form"
      aria-label={`Run ${path}`}
      onSubmit={(event) => {
        event.preventDefault();
        action.run(start);
      }}
    >
      {field("Job name", "name")}
      {Object.entries(form.parameters).map(([name, text]) => (
        <label key={name}>
          <code>{name}</code>
          <input
            value={Object.hasOwn(edits, name) ? edits[name] : text}
            placeholder="As the notebook has it"
            onInput={(event) => setEdits({ ...edits, [name]: event.currentTarget.value })}
          />
        </label>
      ))}
      {Object.keys(form.parameters).length === 0 && (
        <p class="mlt-muted">
          Give a cell the tag <code>parameters</code>, and what it assigns can be changed here.
        </p>
      )}
      <label>
        <span>Where</span>
        <select
          aria-label="Where"
          value={texts.on}
          onChange={(event) => setTexts({ ...texts, on: event.currentTarget.value })}
        >
          <option value="">As the settings say</option>
          {form.targets.map((target) => (
            <option key={target}>{target}</option>
          ))}
        </select>
      </label>
      {field("Workers", "workers", "1")}
      {field("GPUs for each", "gpus", "0")}
      {field("More options", "options", "--minimize val_loss --param lr=1e-4..1e-1:log")}
      {action.problem && <Note problem={action.problem} fatal />}
      <p class="mlt-row">
        <button class="mlt-button mlt-primary" disabled={action.busy}>
          {action.busy ? "Starting…" : "Start"}
        </button>
        <button class="mlt-button" type="button" onClick={onClose}>
          Cancel
        </button>
      </p>
    </form>
  );
}
