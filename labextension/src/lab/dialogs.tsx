// The questions and the errors that JupyterLab shows over the page.
import { Dialog, showDialog } from "@jupyterlab/apputils";
import { Note } from "../components/parts";
import { counted } from "../format";
import type { Problem } from "../model";
import { PreactWidget, type Lab } from "./context";

const MOST_LISTED = 12;

/** Shows why something has failed. */
export async function showProblems(lab: Lab, title: string, problems: Problem[]): Promise<void> {
  const notes = problems.slice(0, MOST_LISTED).map((problem) => <Note problem={problem} fatal />);
  const body = new PreactWidget(lab, <>{notes}</>);
  await showDialog({ title, body, buttons: [Dialog.okButton({ label: "Close" })] });
}

export async function confirmDeletion(lab: Lab, names: string[]): Promise<boolean> {
  const isOne = names.length === 1;
  const foreign = names.filter((name) => !lab.server.isOwn(name)).length;
  const question = (
    <>
      {!isOne && (
        <ul>
          {names.slice(0, MOST_LISTED).map((name) => (
            <li>{name}</li>
          ))}
          {names.length > MOST_LISTED && (
            <li>and {(names.length - MOST_LISTED).toLocaleString()} more</li>
          )}
        </ul>
      )}
      {foreign > 0 && (
        <p>
          {isOne ? "It was" : `${counted(foreign, "of them was", "of them were")}`} started
          elsewhere, and will be deleted from the cluster for everyone.
        </p>
      )}
      <p>A run that is still going is stopped. Logs, artifacts and outputs are removed for good.</p>
    </>
  );
  const { button } = await showDialog({
    title: `Delete ${isOne ? names[0] : counted(names.length, "run")}?`,
    body: new PreactWidget(lab, question),
    buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: "Delete" })],
    defaultButton: 0,
  });
  return button.accept;
}

/** Deletes runs, shows why any is left, and returns whether all are gone. */
export async function deleteRuns(lab: Lab, names: string[]): Promise<boolean> {
  const problems = await lab.server.onRuns("delete", { runs: names });
  const left = Object.values(problems).filter(({ code }) => code !== "no-such-run");
  if (left.length) {
    const title = `${counted(left.length, "run")} could not be deleted`;
    void showProblems(lab, title, left);
  }
  return left.length === 0;
}
