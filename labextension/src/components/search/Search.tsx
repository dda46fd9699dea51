import { useContext, useMemo, useState } from "preact/hooks";
import type { Backend } from "../../backend";
import { counted, isFinal, number } from "../../format";
import type { SearchView, TrialRow } from "../../model";
import { Findings, Progress, StopButton, type RunProps } from "../header";
import { JobBody } from "../Job";
import { useAction, usePart } from "../hooks";
import { Note, StatusLabel, Tabs } from "../parts";
import { LabActions } from "../labActions";
import { filtered } from "./filter";
import { Parallel } from "./Parallel";
import { BestSoFar, Importance, TrialCurves, type Links } from "./plots";
import { columnsOf, describe, ordered, useRows, type Order } from "./rows";
import { TrialTable } from "./TrialTable";

const TABS = ["Curves", "Best so far", "Parallel coordinates", "Importance"] as const;

/** Shows a search: its best trial, its table, its plots, and the trial that has been opened. */
export function SearchBody({ view, search, backend, picture }: RunProps & { search: SearchView }) {
  const [words, setWords] = useState("");
  const [order, setOrder] = useState<Order | null>(null);
  const [chosenTab, setTab] = useState<(typeof TABS)[number] | null>(null);
  const [opened, setOpened] = useState<string | null>(null);
  // The table and the plot each mark the trial that is pointed at in the other. They are kept
  // apart, as a plot that was redrawn under the mouse would lose its tooltip.
  const [pointedInTable, pointInTable] = useState<string | null>(null);
  const [pointedInPlot, pointInPlot] = useState<string | null>(null);
  const download = useAction();

  const all = useRows(search, backend);
  const columns = columnsOf(search);
  const { rows: passed, note } = useMemo(() => filtered(all, words, search.metric), [all, words]);
  const rows = useMemo(() => ordered(passed, search, order), [passed, order]);
  const onPick = (key: string) => setOpened(key === opened ? null : key);
  const shared = { search, rows, opened, onPick };
  const links: Links = { ...shared, pointed: pointedInTable, onPoint: pointInPlot };
  const hasCurves = Object.values(search.curves).some((own) => own.some(({ count }) => count > 1));
  const tab = chosenTab ?? (hasCurves || !search.best ? "Curves" : "Best so far");
  const nameOf = (row: TrialRow) => `${view.name}-${row.key}`;
  const openedRow = all.find((row) => row.key === opened);
  return (
    <>
      <Progress view={view} text={search.progress} fraction={search.fraction} />
      <Best run={view.name} search={search} onPick={onPick} />
      <Findings view={view} />
      {search.count > 0 && (
        <>
          <div class="mlt-row">
            <input
              type="search"
              class="mlt-grow"
              aria-label="Filter trials"
              placeholder={`Filter: a word such as failed, or ${search.metric}<0.5`}
              value={words}
              onInput={(event) => setWords(event.currentTarget.value)}
            />
            <span class="mlt-muted">
              {rows.length < search.count && `${rows.length.toLocaleString()} of `}
              {counted(search.count, "trial")}
            </span>
            {backend && (
              <button
                class="mlt-button"
                onClick={() => download.run(() => backend.download({ trials: "csv" }))}
              >
                Export CSV
              </button>
            )}
          </div>
          {note && (
            <p class="mlt-muted" role="status">
              {note.replace(/`([^`]*)`/g, "“$1”")}
            </p>
          )}
          {download.problem && <Note problem={download.problem} />}
          <TrialTable
            {...{ ...shared, columns, order }}
            pointed={pointedInPlot}
            onPoint={pointInTable}
            onOrder={setOrder}
            backendOf={(row) => backend?.part(nameOf(row))}
          />
          <Tabs label="Plots of the search" names={TABS} current={tab} onChoose={setTab} />
          <div role="tabpanel" aria-label={tab}>
            {tab === "Curves" && <TrialCurves {...{ ...links, backend, picture }} />}
            {tab === "Best so far" && <BestSoFar {...{ ...links, picture }} />}
            {tab === "Parallel coordinates" && (
              <Parallel {...links} pointed={pointedInTable ?? pointedInPlot} />
            )}
            {tab === "Importance" && <Importance search={search} />}
          </div>
        </>
      )}
      {openedRow && (
        <Trial
          key={opened}
          row={openedRow}
          name={nameOf(openedRow)}
          parent={backend}
          onClose={() => setOpened(null)}
        />
      )}
    </>
  );
}

function Best(props: { run: string; search: SearchView; onPick: (key: string) => void }) {
  const { best, best_code: code, metric } = props.search;
  const { insertCell } = useContext(LabActions);
  const [isShown, setShown] = useState(false);
  if (!best) return null;
  const insertOrShow = () => {
    if (insertCell) insertCell(code, props.run);
    else setShown(!isShown);
  };
  return (
    <>
      <div class="mlt-row" role="group" aria-label="Best trial">
        <span class="mlt-grow">
          <span class="mlt-best">★</span> Best {metric} <b>{number(best.value!)}</b> in{" "}
          <button class="mlt-link" onClick={() => props.onPick(best.key)}>
            trial {best.number}
          </button>
          : {describe(best)}
        </span>
        <button class="mlt-button" onClick={insertOrShow}>
          {insertCell ? "Insert best parameters" : "Best parameters as code"}
        </button>
      </div>
      {isShown && <pre class="mlt-log mlt-copy">{code}</pre>}
    </>
  );
}

function Trial(props: {
  row: TrialRow;
  name: string;
  parent: Backend | null;
  onClose: () => void;
}) {
  const { row, name, parent } = props;
  const { openPage } = useContext(LabActions);
  const { view, problem, backend } = usePart(parent, name, !isFinal(row.status));
  // A new function is called anew, so it scrolls when it opens and again when its view has come.
  const scrollIntoView = useMemo(
    () => (node: HTMLElement | null) => node?.scrollIntoView({ block: "nearest" }),
    [!view],
  );
  return (
    <section class="mlt-trial" aria-label={`Trial ${row.number}`} ref={scrollIntoView}>
      <header class="mlt-row">
        <b class="mlt-name">{name}</b>
        <StatusLabel status={row.status} />
        <span class="mlt-muted mlt-grow">{describe(row)}</span>
        {openPage && backend && (
          <button class="mlt-button" onClick={() => openPage(name)}>
            Details
          </button>
        )}
        {view && <StopButton {...{ view, backend }} />}
        <button class="mlt-button" onClick={props.onClose}>
          Close
        </button>
      </header>
      {problem && <Note problem={problem} />}
      {view && <JobBody {...{ view, backend }} />}
      {!view && !problem && (
        <p class="mlt-empty">{backend ? "Loading…" : "A saved view has only the trial's row."}</p>
      )}
    </section>
  );
}
