// The page of all runs. The server filters and sorts them, and sends a hundred at a time.
import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useAction, useAnswer, useTicks } from "../components/hooks";
import { Note, Prose } from "../components/parts";
import { saveCsv } from "../csv";
import { counted, isFinal } from "../format";
import type { RunTablePage } from "../model";
import { useStore } from "../store";
import { ColumnPicker, shownColumns } from "./ColumnPicker";
import { Command, ConnectionNote, useLab } from "./context";
import { confirmDeletion, deleteRuns } from "./dialogs";
import { RunsTable } from "./RunsTable";
import { TagForm } from "./TagForm";

const PAGE_ROWS = 100;
const ALL_ROWS = 1e9;
const MOST_COMPARED = 50;
const REFRESH_MILLISECONDS = 2000;

type FilteredPage = RunTablePage & { filter: string };

export function Runs() {
  const lab = useLab();
  const choices = useStore(lab.table);
  const { filter, sort, reverse } = choices;
  const frame = useRef<HTMLDivElement>(null);
  const [start, setStart] = useState(0);
  useEffect(() => setStart(0), [filter, sort, reverse]);

  const ask = async (start: number, count: number): Promise<FilteredPage> => {
    const args = { filter, sort, reverse: String(reverse), start, count };
    return { ...(await lab.server.route<RunTablePage>("GET", "table", args)), filter };
  };
  const question = [filter, sort, reverse, start];
  const { page, problem } = usePage(() => ask(start, PAGE_ROWS), question, useIsShown(frame));

  const known = useStore(lab.server.runs);
  const [everTicked, setTicked] = useState<ReadonlySet<string>>(new Set());
  // No run that a filter hides stays ticked. The old rows can still be ticked until the new ones
  // come, so the ticks are cleared again then.
  useLayoutEffect(() => setTicked(new Set()), [filter, page?.filter]);
  const ticked = useMemo(
    () => new Set([...everTicked].filter((name) => known?.has(name) ?? true)),
    [everTicked, known],
  );
  const action = useAction();
  const tickAll = async () => {
    const { rows } = await ask(0, ALL_ROWS);
    if (lab.table.value.filter !== filter) return;
    setTicked(new Set(rows.map(({ summary }) => summary.name)));
  };
  const download = async () => saveCsv("runs.csv", asCsv(await ask(0, ALL_ROWS)));
  const isPageTicked = page?.rows.every(({ summary }) => ticked.has(summary.name));

  return (
    <div class="mlt-page mlt-runs" ref={frame}>
      <div class="mlt-row">
        <input
          type="search"
          aria-label="Filter the table"
          placeholder="Filter, such as: val_loss<0.3 tag=baseline age<7d"
          value={filter}
          onInput={(event) => lab.table.change({ filter: event.currentTarget.value })}
        />
        <ColumnPicker columns={page?.columns ?? []} />
        <button class="mlt-button" disabled={action.busy} onClick={() => action.run(download)}>
          Export CSV
        </button>
      </div>
      <ConnectionNote />
      {problem?.code && <Note problem={problem} fatal />}
      {action.problem && <Note problem={action.problem} fatal />}
      <TickedRuns names={[...ticked]} onClear={() => setTicked(new Set())}>
        {page && page.count > page.rows.length && isPageTicked && ticked.size < page.count && (
          <button class="mlt-link" onClick={() => action.run(tickAll)}>
            Tick all {page.count.toLocaleString()}
          </button>
        )}
      </TickedRuns>
      {!page && !problem && <p class="mlt-empty">Loading…</p>}
      {page?.count === 0 && !problem && <Empty page={page} />}
      {!!page?.count && (
        <>
          <RunsTable
            key={page.start}
            rows={page.rows}
            columns={shownColumns(page.columns, choices.columns)}
            isStale={!!problem}
            ticked={ticked}
            onTick={setTicked}
          />
          {!problem && <Pager page={page} onStart={setStart} />}
        </>
      )}
    </div>
  );
}

/** Keeps a page of the table current while it is in sight. A bad filter leaves the last one. */
function usePage(ask: () => Promise<FilteredPage>, question: unknown, isShown: boolean) {
  const runs = useStore(useLab().server.runs);
  const changed = useMemo(() => performance.now(), [runs]);
  const page = useRef<FilteredPage | undefined>(undefined);
  // An active run's time and metrics change without a change to the list.
  const isActive = !!page.current?.rows.some(({ summary }) => !isFinal(summary.status));
  useTicks(isActive && isShown ? REFRESH_MILLISECONDS : null);
  const tick = isActive && Math.floor(Date.now() / REFRESH_MILLISECONDS);
  const { value, problem } = useAnswer(isShown ? ask : null, "table", [question, changed, tick]);
  page.current = value ?? page.current;
  return { page: page.current, problem };
}

function useIsShown(element: { current: HTMLElement | null }): boolean {
  const [isShown, setShown] = useState(true);
  useEffect(() => {
    const observer = new IntersectionObserver((entries) =>
      setShown(entries.at(-1)!.isIntersecting),
    );
    observer.observe(element.current!);
    return () => observer.disconnect();
  }, []);
  return isShown;
}

function TickedRuns(props: { names: string[]; onClear: () => void; children: ComponentChildren }) {
  const { names } = props;
  const lab = useLab();
  const action = useAction();
  const [isTagging, setTagging] = useState(false);
  const isNone = names.length === 0;
  const remove = async () => {
    if (await confirmDeletion(lab, names)) action.run(() => deleteRuns(lab, names));
  };
  return (
    <>
      <div class="mlt-row" role="group" aria-label="Ticked runs">
        <button
          class="mlt-button mlt-primary"
          title={`Tick 2 to ${MOST_COMPARED} runs`}
          disabled={names.length < 2 || names.length > MOST_COMPARED}
          onClick={() => lab.execute(Command.compare, { names })}
        >
          Compare
        </button>
        <button class="mlt-button" disabled={isNone} onClick={() => setTagging(true)}>
          Tag
        </button>
        <button class="mlt-button" disabled={isNone} onClick={() => void remove()}>
          Delete
        </button>
        <span class="mlt-muted" role="status">
          {isNone ? "Tick the runs to act on." : `${counted(names.length, "run")} ticked`}
          {action.busy && ". Deleting…"}
        </span>
        {props.children}
        {!isNone && (
          <button class="mlt-link" onClick={props.onClear}>
            Clear
          </button>
        )}
      </div>
      {action.problem && <Note problem={action.problem} fatal />}
      {isTagging && !isNone && <TagForm names={names} onClose={() => setTagging(false)} />}
    </>
  );
}

function Empty({ page }: { page: RunTablePage }) {
  const text = page.total
    ? page.note || "No run passes all the terms of the filter."
    : "No runs yet. Put `%%tfjob` on top of a training cell to start one.";
  return (
    <p class="mlt-empty" role="status">
      <Prose text={text} />
    </p>
  );
}

function Pager({ page, onStart }: { page: RunTablePage; onStart: (start: number) => void }) {
  const { start, count, total } = page;
  const end = start + page.rows.length;
  const hasPages = count > PAGE_ROWS;
  return (
    <div class="mlt-row mlt-pager">
      <span class="mlt-muted mlt-grow" role="status">
        {hasPages && `${(start + 1).toLocaleString()} to ${end.toLocaleString()} of `}
        {counted(count, "run")}
        {count < total && `, filtered from ${total.toLocaleString()}`}
      </span>
      {hasPages && (
        <>
          <button class="mlt-button" disabled={!start} onClick={() => onStart(start - PAGE_ROWS)}>
            Previous
          </button>
          <button class="mlt-button" disabled={end >= count} onClick={() => onStart(end)}>
            Next
          </button>
        </>
      )}
    </div>
  );
}

/** Returns a heading and a row for each run, with every column and every digit. */
function asCsv({ columns, rows }: RunTablePage) {
  const time = (seconds: number | null) => seconds && new Date(seconds * 1000).toISOString();
  const fixed = ["name", "job", "kind", "status", "tags", "description", "engine", "created"];
  return [
    [...fixed, "finished", "seconds", "size", ...columns.map(({ name }) => name)],
    ...rows.map(({ summary: run, kind, seconds, cells }) => [
      ...[run.name, run.job, kind, run.status ?? "Damaged", run.tags.join(","), run.description],
      ...[run.engine, time(run.created), time(run.finished), seconds.toFixed(3), run.size],
      ...columns.map(({ name }) => (Object.hasOwn(cells, name) ? cells[name] : "")),
    ]),
  ];
}
