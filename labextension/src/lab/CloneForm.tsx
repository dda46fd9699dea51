import { useAnswer } from "../components/hooks";
import { Note } from "../components/parts";
import type { RunSummary, RunView } from "../model";
import { Command, useLab } from "./context";
import { Choice, Field, Form, Parameters, useEdits } from "./Form";

const NOW = "Run right away";
const REPEATED = "Repeat at set times";

export function CloneForm({ view, onClose }: { view: RunView; onClose: () => void }) {
  const lab = useLab();
  const parameters = useEdits(view.parameters);
  const about = useEdits({ name: view.job, description: view.description ?? "" });
  const when = useEdits({ when: NOW });
  const times = useEdits({
    schedule: "0 2 * * *",
    timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  });
  const repeats = when.values.when === REPEATED;

  const askForChanges = () => lab.server.backend(view.name).query("data-changes", {});
  const { value: dataChanges = [] } = useAnswer(askForChanges, view.name);

  const start = async () => {
    const body = { ...about.values, ...(repeats && times.values), parameters: parameters.changed };
    const { name } = await lab.server.call<RunSummary>("POST", view.name, "clone", body);
    onClose();
    if (repeats) lab.execute(Command.showSchedules);
    else lab.execute(Command.open, { name });
  };
  return (
    <Form
      label={`Clone ${view.name}`}
      submitLabel={repeats ? "Save schedule" : "Start"}
      onSubmit={start}
      onClose={onClose}
    >
      <p class="mlt-muted">A clone has the code, variables and options of {view.name}.</p>
      {dataChanges.map((finding) => (
        <Note problem={finding} />
      ))}
      <Field edits={about} name="name" label="Job name" />
      <Field edits={about} name="description" label="Description" />
      <Parameters edits={parameters} />
      <Choice
        edits={when}
        name="when"
        label="Schedule"
        choices={{ [NOW]: NOW, [REPEATED]: REPEATED }}
      />
      {repeats && (
        <>
          <Field edits={times} name="schedule" label="Cron line" required />
          <Field edits={times} name="timezone" label="Time zone" />
          <p class="mlt-muted">
            Minute, hour, day, month and weekday. It replaces any schedule that this job has.
          </p>
        </>
      )}
    </Form>
  );
}
