import { useContext, useMemo, useRef, useState } from "preact/hooks";
import type { Backend } from "../../backend";
import { isFinal, number } from "../../format";
import type { SearchView, TrialRow } from "../../model";
import { closingOnEscape } from "../focus";
import { useFullPage } from "../fullPage";
import { Findings, Progress, StopButton, type RunProps } from "../header";
import { useAction, usePart } from "../hooks";
import { JobBody } from "../Job";
import { LabActions } from "../labActions";
import { Note, Prose, StatusLabel, Tabs } from "../parts";
import { describe } from "./columns";
import { MOST_CURVES, useLines, type Links } from "./links";
import { Parallel } from "./Parallel";
import { BestSoFar, Importance, Scatter, TrialCurves } from "./plots";
import { useSelection } from "./selection";
import { Toolbar } from "./Toolbar";
import { TrialTable } from "./TrialTable";

const TABS = ["Curves", "Best so far", "Parallel coordinates", "Scatter", "Importance"] as const;

/** Shows a search: its best trial, its table, its plots, and the trial that has been opened. */
export function SearchBody({ view, search, backend }: RunProps & { search: SearchView }) {
  const [chosenTab, setTab] = useState<(typeof TABS)[number] | null>(null);
  const [opened, setOpened] = useState<string | null>(null);
  // The table and the plot each mark the trial that is pointed at in the other. They are kept
  // apart, as a plot that was redrawn under the mouse would lose its tooltip.
  const [pointedInTable, pointInTable] = useState<string | null>(null);
  const [pointedInPlot, pointInPlot] = useState<string | null>(null);
  const page = useFullPage("the trials");
  const selection = useSelection(search, view.name, backend);
  const { all, rows, columns } = selection;
  const nameOf = (row: TrialRow) => `${view.name}-${row.key}`;
  const stops = useStops((row) => backend!.part(nameOf(row)));

  const hasCurves = Object.values(search.curves).some((own) => own.some(({ count }) => count > 1));
  const withCurves = backend ? rows : rows.filter(({ key }) => key in search.curves);
  const lines = useLines(withCurves.slice(0, hasCurves ? MOST_CURVES : 0).map(({ key }) => key));
  const onPick = (key: string) => setOpened(key === opened ? null : key);
  const shared = { search, rows, columns, lines, opened, onPick };
  const links: Links = { ...shared, pointed: pointedInTable, onPoint: pointInPlot };
  const tab = chosenTab ?? (hasCurves || !search.best ? "Curves" : "Best so far");

  const openedRow = all.find((row) => row.key === opened);
  const close = () => {
    const find = (selector: string) => page.frame.ref.current?.querySelector<HTMLElement>(selector);
    const opener = find(`[data-trial="${openedRow?.number}"] button`) ?? find(".mlt-trials");
    opener?.focus({ preventScroll: true });
    setOpened(null);
  };
  return (
    <div class="mlt-search" {...page.frame} {...closingOnEscape(openedRow ? close : null)}>
      <Progress view={view} text={search.progress} fraction={search.fraction} />
      <Best run={view.name} search={search} onPick={onPick} />
      <Findings view={view} />
      {search.count > 0 && (
        <>
          <Toolbar run={view.name} {...{ search, selection, backend }}>
            {page.button}
          </Toolbar>
          <TrialTable
            {...shared}
            all={all}
            query={selection.query}
            order={selection.order}
            onOrder={selection.setOrder}
            pointed={pointedInPlot}
            onPoint={pointInTable}
            stopping={stops.keys}
            onStop={backend?.stop && !isFinal(view.status) ? stops.stop : null}
          >
            {!rows.length && (
              <p class="mlt-no-rows" role="status">
                <Prose text={selection.note || "No trial meets all these conditions at once."} />
              </p>
            )}
          </TrialTable>
          {stops.problem && <Note problem={stops.problem} />}
          <Tabs label="Plots of the search" names={TABS} current={tab} onChoose={setTab} />
          <div role="tabpanel" aria-label={tab}>
            {tab === "Curves" && <TrialCurves {...links} backend={backend} />}
            {tab === "Best so far" && <BestSoFar {...links} />}
            {tab === "Parallel coordinates" && (
              <Parallel
                {...links}
                pointed={pointedInTable ?? pointedInPlot}
                unbrushed={selection.unbrushed}
                brushes={selection.brushes}
                onBrush={selection.setBrush}
              />
            )}
            {tab === "Scatter" && <Scatter {...links} allColumns={selection.allColumns} />}
            {tab === "Importance" && <Importance search={search} />}
          </div>
        </>
      )}
      {openedRow && (
        <Trial
          key={opened}
          row={openedRow}
          name={nameOf(openedRow)}
          parameters={describe(openedRow, search)}
          parent={backend}
          onClose={close}
        />
      )}
    </div>
  );
}

/** Stops trials, and remembers which. A row cannot, as it is drawn only while it is in sight. */
function useStops(backendOf: (row: TrialRow) => Backend) {
  const keys = useRef(new Set<string>()).current;
  const action = useAction();
  const stop = (row: TrialRow) => {
    keys.add(row.key);
    action.run(async () => {
      let isStopping = false;
      try {
        isStopping = await backendOf(row).stop!();
      } finally {
        if (!isStopping) keys.delete(row.key);
      }
    });
  };
  return { keys, stop, problem: action.problem };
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
        <span class="mlt-sentence">
          <span class="mlt-best" aria-hidden="true">
            ★
          </span>{" "}
          Best {metric} <b>{number(best.value!)}</b> in{" "}
          <button class="mlt-link" onClick={() => props.onPick(best.key)}>
            trial {best.number}
          </button>
          : {describe(best, props.search)}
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
  parameters: string;
  parent: Backend | null;
  onClose: () => void;
}) {
  const { row, name, parent } = props;
  const { openPage } = useContext(LabActions);
  const { view, problem, backend } = usePart(parent, name, !isFinal(row.status));
  // Preact calls a ref whenever it changes, so this scrolls on opening and once the view has come.
  const scrollIntoView = useMemo(
    () => (node: HTMLElement | null) => node?.scrollIntoView({ block: "nearest" }),
    [!view],
  );
  return (
    <section
      class="mlt-trial"
      aria-label={`Trial ${row.number}`}
      ref={scrollIntoView}
      tabIndex={-1}
    >
      <header class="mlt-row">
        <b class="mlt-name">{name}</b>
        <StatusLabel status={row.status} />
        <span class="mlt-muted mlt-sentence">{props.parameters}</span>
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
      {!backend && row.reason && <p>{row.reason}</p>}
      {!view && !problem && (
        <p class="mlt-empty">{backend ? "Loading…" : "A saved view has only the trial's row."}</p>
      )}
    </section>
  );
}
