import { useMemo, useRef, useState } from "preact/hooks";
import { useTicks } from "../components/hooks";
import { Tabs } from "../components/parts";
import { counted, isFinal } from "../format";
import type { RunSummary } from "../model";
import { Names } from "../names";
import { useStore } from "../store";
import { Command, ConnectionNote, LISTS, useLab } from "./context";
import { Schedules } from "./Schedules";
import { SidebarRun, whereItRuns } from "./SidebarRun";

const ROWS_AT_A_TIME = 60;
const RUNS_OF_A_JOB_AT_FIRST = 3;
const FIRST_CELLS = ["%load_ext jupyter_mltrain", "%%tfjob digits --workers 2\nmodel.fit(x, y)"];

export function Sidebar() {
  const lab = useLab();
  const all = useStore(lab.server.runs);
  const compared = useStore(lab.compared).filter((name) => all?.has(name));
  const tab = useStore(lab.list);
  const isSchedules = tab === "Schedules";
  const filterStore = isSchedules ? lab.scheduleFilter : lab.filter;
  const filter = useStore(filterStore);
  const words = filter.toLowerCase().split(/\s+/);
  const doubleClick = useDoubleClick();
  useTicks(30_000);

  const runs = useMemo(() => {
    return [...(all?.values() ?? [])]
      .filter((run) => words.every((word) => matches(run, word)))
      .sort((a, b) => b.created - a.created);
  }, [all, filter]);

  return (
    <div class="mlt-sidebar">
      <header class="mlt-row" role="group">
        <h2 class="mlt-grow">Training jobs</h2>
        <button
          class="mlt-button"
          title="Check the set-up"
          onClick={() => lab.execute(Command.checkSetUp)}
        >
          Doctor
        </button>
      </header>
      <div class="mlt-row">
        <button class="mlt-button" onClick={() => lab.execute(Command.runNotebook)}>
          Run this notebook…
        </button>
        <button class="mlt-button" onClick={() => lab.execute(Command.showRuns)}>
          Table of runs
        </button>
      </div>
      <input
        type="search"
        placeholder={isSchedules ? "Name" : "Name, status, tag or error"}
        aria-label={isSchedules ? "Filter schedules" : "Filter runs"}
        value={filter}
        onInput={(event) => filterStore.set(event.currentTarget.value)}
      />
      <Tabs label="Grouping" names={LISTS} current={tab} onChoose={(list) => lab.list.set(list)} />
      <ConnectionNote />
      <div class="mlt-list" role="tabpanel" aria-label={tab} onKeyDown={moveFocus} {...doubleClick}>
        {isSchedules ? (
          <Schedules words={words} />
        ) : (
          <>
            {all?.size === 0 && <HowToStart />}
            {!!all?.size && !runs.length && <NoMatch filter={filter} />}
            {tab === "Jobs" ? <Jobs runs={runs} /> : <Runs runs={runs} atFirst={ROWS_AT_A_TIME} />}
          </>
        )}
      </div>
      {compared.length > 0 && (
        <footer class="mlt-row" role="group">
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
    run.headline,
    run.description ?? "",
    run.notebook ?? "",
    ...run.tags.map((tag) => `#${tag}`),
    whereItRuns(run) || "local",
  ];
  return texts.join(" ").toLowerCase().includes(word);
}

function moveFocus(event: KeyboardEvent): void {
  const move = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!move) return;
  const list = event.currentTarget as HTMLElement;
  const rows = [...list.querySelectorAll<HTMLElement>(".mlt-job, .mlt-run-name")];
  rows[rows.indexOf(event.target as HTMLElement) + move]?.focus();
  event.preventDefault();
}

function NoMatch({ filter }: { filter: string }) {
  const lab = useLab();
  return (
    <p class="mlt-empty">
      No run matches the filter.{" "}
      <button class="mlt-link" onClick={() => lab.execute(Command.showRuns, { filter })}>
        Look among parameters and metrics
      </button>
    </p>
  );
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
          <Runs
            runs={own}
            areOfOneJob
            atFirst={jobs.size > 1 ? RUNS_OF_A_JOB_AT_FIRST : ROWS_AT_A_TIME}
          />
        </details>
      ))}
      <More hidden={jobs.size - limit} onClick={() => setLimit(limit + ROWS_AT_A_TIME)} />
    </>
  );
}

function Runs(props: { runs: RunSummary[]; atFirst: number; areOfOneJob?: boolean }) {
  const { runs, atFirst } = props;
  const [more, setMore] = useState(0);
  const lab = useLab();
  const selected = useStore(lab.selected);
  const compared = useStore(lab.compared);
  // A run that is still active is never folded away.
  const shown = runs.filter((run, index) => index < atFirst + more || !isFinal(run.status));
  // The job's name is added, so that even a single run keeps its suffix when it is shortened.
  const among = props.areOfOneJob
    ? new Names([`${runs[0]!.job}-`, ...shown.map(({ name }) => name)])
    : undefined;
  return (
    <>
      <ul>
        {shown.map((run) => (
          <SidebarRun
            key={run.name}
            {...{ run, among, compared }}
            isSelected={run.name === selected}
          />
        ))}
      </ul>
      <More hidden={runs.length - shown.length} onClick={() => setMore(more + ROWS_AT_A_TIME)} />
    </>
  );
}
