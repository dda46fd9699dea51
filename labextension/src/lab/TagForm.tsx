import { Refusal } from "../backend";
import { counted } from "../format";
import { useLab } from "./context";
import { Choice, Field, Form, useEdits } from "./Form";

export function TagForm({ names, onClose }: { names: string[]; onClose: () => void }) {
  const { server } = useLab();
  const edits = useEdits({ tag: "", change: "add" });
  const runs = counted(names.length, "run");
  const apply = async () => {
    const { tag = "", change = "add" } = edits.values;
    const tags = tag.split(/[\s,]+/).map((word) => word.replace(/^#/, ""));
    const problems = await server.onRuns("tag", { runs: names, [change]: tags.filter(Boolean) });
    const [problem] = Object.values(problems);
    if (problem) throw new Refusal(problem);
    onClose();
  };
  const choices = { add: `Add to ${runs}`, remove: `Remove from ${runs}` };
  return (
    <Form label={`Tag ${runs}`} submitLabel="Apply" onSubmit={apply} onClose={onClose}>
      <Field edits={edits} name="tag" label="Tags" placeholder="baseline, paper" required />
      <Choice edits={edits} name="change" label="Change" choices={choices} />
    </Form>
  );
}
