import type { RunSummary, RunView } from "../model";
import { Command, useLab } from "./context";
import { Field, Form, Parameters, useEdits } from "./Form";

const RESOURCES = {
  workers: "Workers",
  gpus: "GPUs each",
  memory: "Memory each",
  timeout: "Time limit",
};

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
  // A search keeps its parameters. A `fit` can be given more epochs even if that is no parameter.
  const epochs: Record<string, string> = view.progress ? { epochs: `${view.progress.epochs}` } : {};
  const parameters = useEdits(view.search ? {} : { ...epochs, ...view.parameters });
  const labels = Object.entries({ ...(view.search && { trials: "Trials in all" }), ...RESOURCES });
  const options = useEdits(Object.fromEntries(labels.map(([name]) => [name, ""])));

  const start = async () => {
    const given = Object.entries(options.changed).filter(([, text]) => text.trim());
    const body = { parameters: parameters.changed, options: Object.fromEntries(given) };
    const { name } = await lab.server.call<RunSummary>("POST", view.name, "resume", body);
    onClose();
    lab.execute(Command.open, { name });
  };
  return (
    <Form label={`Resume ${view.name}`} onSubmit={start} onClose={onClose}>
      <p class="mlt-muted">A new run goes on from where {view.name} ended.</p>
      <Parameters edits={parameters} />
      {labels.map(([name, label]) => (
        <Field key={name} edits={options} name={name} label={label} placeholder="As before" />
      ))}
    </Form>
  );
}
