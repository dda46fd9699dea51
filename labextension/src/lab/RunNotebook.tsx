import { useEffect, useRef, useState } from "preact/hooks";
import { Refusal } from "../backend";
import { useAnswer, useTicks } from "../components/hooks";
import { Note } from "../components/parts";
import type { NotebookForm, RunSummary } from "../model";
import { Command, useLab } from "./context";
import { Choice, Field, Form, Parameters, useEdits } from "./Form";
import type { NotebookFile } from "./notebookFile";

const LOOK_MILLISECONDS = 400;
const AS_SET = "As the settings say";
const NOT_SAVED = {
  code: "",
  message: "The notebook was not saved, so nothing has started.",
  hint: "A job runs the notebook's file. Save it, and start again.",
};
const CHANGED = {
  code: "",
  message: "The notebook's parameters have just changed, so nothing has started.",
  hint: "Check the new ones, and start again.",
};

interface Props {
  notebook: NotebookFile;
  onClose: () => void;
}

/** Shows the form that runs a notebook. It follows the notebook as that is edited. */
export function RunNotebook(props: Props & { onPath?: (path: string) => void }) {
  const { notebook, onClose, onPath } = props;
  const { server } = useLab();
  const [rereads, setRereads] = useState(0);
  useTicks(LOOK_MILLISECONDS);
  const { path } = notebook;
  useEffect(() => void onPath?.(path), [path]);
  const onScreen = notebook.onScreen();
  const ask = () =>
    onScreen
      ? server.route<NotebookForm>("POST", "notebook/form", { path }, onScreen)
      : server.route<NotebookForm>("GET", "notebook", { path });
  const { value, problem } = useAnswer(ask, "form", [path, onScreen, rereads]);
  // Half-typed code has no form, and must not take away what the user has filled in.
  const form = useRef(value);
  form.current = value ?? form.current;
  return (
    <div class="mlt-page">
      <h3>Run {path}</h3>
      {problem && <Note problem={problem} fatal />}
      {problem && !form.current && (
        <button class="mlt-button" onClick={onClose}>
          Close
        </button>
      )}
      {form.current && (
        <Fields
          form={form.current}
          onStale={() => setRereads(rereads + 1)}
          {...{ notebook, onClose }}
        />
      )}
    </div>
  );
}

function Fields(props: Props & { form: NotebookForm; onStale: () => void }) {
  const { form, notebook, onClose } = props;
  const lab = useLab();
  const parameters = useEdits(form.parameters);
  const edits = useEdits({ name: form.name, on: "", workers: "", gpus: "", options: "" });

  const start = async () => {
    await notebook.save().catch(() => Promise.reject(new Refusal(NOT_SAVED)));
    const file = { path: notebook.path };
    const saved = await lab.server.route<NotebookForm>("GET", "notebook", file);
    if (JSON.stringify(saved.parameters) !== JSON.stringify(form.parameters)) {
      props.onStale();
      throw new Refusal(CHANGED);
    }
    const body = { ...edits.values, parameters: parameters.changed };
    const { name } = await lab.server.route<RunSummary>("POST", "notebook", file, body);
    onClose();
    lab.execute(Command.open, { name });
  };
  const targets = Object.fromEntries(form.targets.map((target) => [target, target]));
  return (
    <Form label={`Run ${notebook.path}`} onSubmit={start} onClose={onClose}>
      <Field edits={edits} name="name" label="Job name" />
      <Parameters edits={parameters} whenBlank="As the notebook has it" />
      {Object.keys(form.parameters).length === 0 && (
        <p class="mlt-muted">
          Give a cell the tag <code>parameters</code>, and what it assigns can be changed here.
        </p>
      )}
      <Choice edits={edits} name="on" label="Where" choices={{ "": AS_SET, ...targets }} />
      <Field edits={edits} name="workers" label="Workers" placeholder={AS_SET} />
      <Field edits={edits} name="gpus" label="GPUs for each" placeholder={AS_SET} />
      <Field edits={edits} name="options" label="More options" placeholder="As after %%tfjob" />
      {notebook.onScreen() && (
        <p class="mlt-muted">Start saves the notebook, and runs all of it.</p>
      )}
    </Form>
  );
}
