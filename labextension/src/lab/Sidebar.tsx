import { useMemo, useRef, useState } from "preact/hooks";
import { useTicks } from "../components/hooks";
import { StatusIcon, Tabs } from "../components/parts";
import { ago, bytes, counted, isFinal } from "../format";
import type { RunSummary } from "../model";
import { useStore } from "../store";
import { Command, ConnectionNote, LISTS, useLab } from "./context";
import { Schedules } from "./Schedules";

const ROWS_AT_A_TIME = 60;
const RUNS_OF_A_JOB_AT_FIRST = 3;
const FIRST_CELLS = ["%load_ext jupyter_mltrain", "%%tfjob digits --workers 2\nmodel.fit(x, y)"];

export function Sidebar() {
  const lab = useLab();
  const all = useStore(lab.server.runs);
  const filter = useStore(lab.filter);
  const compared = useStore(lab.compared).filter((name) => all?.has(name));
  const tab = useStore(lab.list);
  const doubleClick = useDoubleClick();
  useTicks(30_000);

  const runs = useMemo(() => {
    const words = filter.toLowerCase().split(/\s+/);
    return [...(all?.values() ?? [])]
      .filter((run) => words.every((word) => matches(run, word)))
      .sort((a, b) => b.created - a.created);
  }, [all, filter]);

  return (
    <div class="mlt-sidebar">
      <header class="mlt-row">
        <h2 class="mlt-grow">Training jobs</h2>
        <button
          class="mlt-button"
          title="Check the set-up"
          onClick={() => lab.execute(Command.checkSetUp)}
        >
          Doctor
        </button>
      </header>
      <button class="mlt-button" onClick={() => lab.execute(Command.runNotebook)}>
        Run this notebook…
      </button>
      <input
        type="search"
        placeholder="Filter by name, status or tag"
        aria-label="Filter runs"
        value={filter}
        onInput={(event) => lab.filter.set(event.currentTarget.value)}
      />
      <Tabs label="Grouping" names={LISTS} current={tab} onChoose={(list) => lab.list.set(list)} />
      <ConnectionNote />
      <div class="mlt-list" role="tabpanel" aria-label={tab} onKeyDown={moveFocus} {...doubleClick}>
        {tab === "Schedules" ? (
          <Schedules words={filter.trim().toLowerCase()} />
        ) : (
          <>
            {all?.size === 0 && <HowToStart />}
            {!!all?.size && !runs.length && <p class="mlt-empty">No run matches the filter.</p>}
            {tab === "Jobs" ? <Jobs runs={runs} /> : <Runs runs={runs} atFirst={ROWS_AT_A_TIME} />}
          </>
        )}
      </div>
      {compared.length > 0 && (
        <footer class="mlt-row">
          <button
            class="mlt-button mlt-primary"
            disabled={compared.length < 2}
            onClick={() => lab.execute(Command.compare, { names: compared })}
          >
            {compared.length < 2 ? "Tick another run" : `Compare ${compared.length} runs`}
          </button>
          <button class="mlt-button" onClick={() => lab.compared.set([])}>
            Clear
          </button>
        </footer>
      )}
    </div>
  );
}

/** Opens the run of a double click's first click, as that moves the rows under the second. */
function useDoubleClick() {
  const lab = useLab();
  const firstClicked = useRef<string | undefined>(undefined);
  return {
    onClickCapture(event: MouseEvent) {
      if (event.detail <= 1) {
        const row = (event.target as Element).closest(".mlt-run-name")?.parentElement;
        firstClicked.current = row?.dataset.run;
      } else if (firstClicked.current) {
        event.stopPropagation();
        event.preventDefault();
        lab.execute(Command.open, { name: firstClicked.current });
      }
    },
  };
}

function matches(run: RunSummary, word: string): boolean {
  if (word.startsWith("job:")) return word === `job:${run.job}`;
  const texts = [
    run.name,
    run.status ?? "damaged",
    run.notebook ?? "",
    ...run.tags.map((tag) => `#${tag}`),
    whereItRuns(run) || "local",
  ];
  return texts.join(" ").toLowerCase().includes(word);
}

function whereItRuns({ engine, is_own }: RunSummary): string {
  if (engine === "local") return "";
  return is_own ? "cluster" : "cluster, started elsewhere";
}

function moveFocus(event: KeyboardEvent): void {
  const move = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!move) return;
  const list = event.currentTarget as HTMLElement;
  const rows = [...list.querySelectorAll<HTMLElement>(".mlt-job, .mlt-run-name")];
  rows[rows.indexOf(event.target as HTMLElement) + move]?.focus();
  event.preventDefault();
}

function HowToStart() {
  return (
    <div class="mlt-empty">
      <p>No runs yet. In a notebook, load the extension:</p>
      <pre>{FIRST_CELLS[0]}</pre>
      <p>Then put one line on top of a training cell:</p>
      <pre>{FIRST_CELLS[1]}</pre>
    </div>
  );
}

function More({ hidden, onClick }: { hidden: number; onClick: () => void }) {
  return hidden > 0 ? (
    <button class="mlt-link mlt-more" onClick={onClick}>
      Show more ({hidden.toLocaleString()})
    </button>
  ) : null;
}

function Jobs({ runs }: { runs: RunSummary[] }) {
  const [limit, setLimit] = useState(ROWS_AT_A_TIME / 2);
  const jobs = new Map<string, RunSummary[]>();
  for (const run of runs) {
    if (!jobs.has(run.job)) jobs.set(run.job, []);
    jobs.get(run.job)!.push(run);
  }
  return (
    <>
      {[...jobs].slice(0, limit).map(([job, own]) => (
        <details key={job} open>
          <summary class="mlt-job">
            <b>{job}</b> <span class="mlt-muted">{counted(own.length, "run")}</span>
          </summary>
          <Runs runs={own} atFirst={jobs.size > 1 ? RUNS_OF_A_JOB_AT_FIRST : ROWS_AT_A_TIME} />
        </details>
      ))}
      <More hidden={jobs.size - limit} onClick={() => setLimit(limit + ROWS_AT_A_TIME)} />
    </>
  );
}

function Runs({ runs, atFirst }: { runs: RunSummary[]; atFirst: number }) {
  const [more, setMore] = useState(0);
  const lab = useLab();
  const selected = useStore(lab.selected);
  const compared = useStore(lab.compared);
  // A run that is still active is never folded away.
  const shown = runs.filter((run, index) => index < atFirst + more || !isFinal(run.status));
  return (
    <>
      <ul>
        {shown.map((run) => (
          <Run key={run.name} run={run} isSelected={run.name === selected} compared={compared} />
        ))}
      </ul>
      <More hidden={runs.length - shown.length} onClick={() => setMore(more + ROWS_AT_A_TIME)} />
    </>
  );
}

function Run(props: { run: RunSummary; isSelected: boolean; compared: string[] }) {
  const { run, isSelected, compared } = props;
  const { name, status } = run;
  const lab = useLab();
  const open = () => lab.execute(Command.open, { name });
  const isReadable = status !== null;
  const actions: [label: string, command: string, applies: boolean][] = [
    ["Details", Command.open, isReadable],
    ["Stop", Command.stop, !isFinal(status)],
    ["Resume", Command.resume, run.is_own && (status === "Failed" || status === "Stopped")],
    ["Clone", Command.clone, isReadable && run.is_own],
    ["Diagnose", Command.diagnose, isReadable],
    ["Attach in notebook", Command.attach, isReadable],
    ["Open its notebook", Command.openNotebook, !!run.notebook],
    ["Delete", Command.delete, true],
  ];
  const others = compared.filter((other) => other !== name);
  return (
    <li class="mlt-run" data-run={name} data-selected={isSelected}>
      <button
        class="mlt-run-name"
        aria-expanded={isSelected}
        title={run.headline}
        onClick={() => lab.selected.set(name)}
        onKeyDown={(event) => {
          if (event.key === "Enter" && isSelected) open();
        }}
      >
        <StatusIcon status={status} />
        <span>
          {name}{" "}
          <small class="mlt-muted">
            {[ago(run.created), run.size !== null && bytes(run.size)].filter(Boolean).join(" · ")}
          </small>
        </span>
        <span class="mlt-muted">
          {[
            status ?? "Damaged",
            whereItRuns(run),
            ...run.tags.map((tag) => `#${tag}`),
            run.headline,
          ]
            .filter(Boolean)
            .join(" · ")}
        </span>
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
      {isSelected && (
        <div class="mlt-row">
          {actions.map(
            ([label, command, applies]) =>
              applies && (
                <button
                  key={label}
                  class="mlt-button"
                  onClick={() => lab.execute(command, { name })}
                >
                  {label}
                </button>
              ),
          )}
        </div>
      )}
    </li>
  );
}
