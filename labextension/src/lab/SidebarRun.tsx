// One run in the sidebar, with its actions.
import { Name } from "../components/Name";
import { Prose, StatusIcon } from "../components/parts";
import { ago, bytes, isFinal } from "../format";
import type { RunSummary } from "../model";
import type { Names } from "../names";
import { Command, useLab } from "./context";

interface Props {
  run: RunSummary;
  /** The runs of its job, where a heading has that name. Without them, the name is shown whole. */
  among?: Names;
  isSelected: boolean;
  compared: string[];
}

export function SidebarRun({ run, among, isSelected, compared }: Props) {
  const { name, status } = run;
  const lab = useLab();
  const others = compared.filter((other) => other !== name);
  const facts = [
    status ?? "Damaged",
    ago(run.created),
    run.size !== null && bytes(run.size),
    whereItRuns(run),
    ...run.tags.map((tag) => `#${tag}`),
  ];
  return (
    <li class="mlt-run" data-run={name} data-selected={isSelected}>
      <button
        class="mlt-run-name"
        aria-expanded={isSelected}
        onClick={() => lab.selected.set(name)}
        onKeyDown={(event) => {
          if (event.key === "Enter" && isSelected) lab.execute(Command.open, { name });
        }}
      >
        <StatusIcon status={status} />
        {among ? <Name text={name} among={among} /> : <span>{name}</span>}
        <span class="mlt-muted">{facts.filter(Boolean).join(" · ")}</span>
        <Headline text={run.headline} />
        {isSelected && <Headline text={run.description ?? ""} />}
        {status === "Running" && run.fraction !== null && (
          <progress aria-label="Training progress" max={1} value={run.fraction} />
        )}
      </button>
      {status && (
        <input
          type="checkbox"
          aria-label={`Compare ${name}`}
          title="Compare"
          checked={compared.includes(name)}
          onChange={(e) => lab.compared.set(e.currentTarget.checked ? [...others, name] : others)}
        />
      )}
      {isSelected && <Actions run={run} />}
    </li>
  );
}

/** Shows how a run does, or why it has failed, on a few lines. */
export function Headline({ text }: { text: string }) {
  if (!text) return null;
  return (
    <span class="mlt-headline" title={text.replaceAll("`", "")}>
      <Prose text={text} />
    </span>
  );
}

function Actions({ run }: { run: RunSummary }) {
  const { name, status } = run;
  const lab = useLab();
  const isReadable = status !== null;
  const actions: [label: string, command: string, applies: boolean][] = [
    ["Details", Command.open, isReadable],
    ["Stop", Command.stop, !isFinal(status)],
    ["Resume", Command.resume, run.is_own && (status === "Failed" || status === "Stopped")],
    ["Clone", Command.clone, isReadable && run.is_own],
    ["Diagnose", Command.diagnose, isReadable],
    ["Attach in notebook", Command.attach, isReadable && !!lab.actions.insertCell],
    ["Open its notebook", Command.openNotebook, !!run.notebook],
    ["Delete", Command.delete, true],
  ];
  return (
    <div class="mlt-row">
      {actions
        .filter(([, , applies]) => applies)
        .map(([label, command]) => (
          <button key={label} class="mlt-button" onClick={() => lab.execute(command, { name })}>
            {label}
          </button>
        ))}
    </div>
  );
}

export function whereItRuns({ engine, is_own }: RunSummary): string {
  if (engine === "local") return "";
  return is_own ? "cluster" : "cluster, started elsewhere";
}
