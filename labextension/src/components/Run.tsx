import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { isFinal, moment } from "../format";
import type { RunView } from "../model";
import { Elapsed, StopButton, type RunProps } from "./header";
import { JobBody } from "./Job";
import { asCode, Facts, StatusLabel, Tabs } from "./parts";
import { PipelineBody } from "./pipeline/Pipeline";
import { Provenance } from "./Provenance";
import { SearchBody } from "./search/Search";
import { TensorBoardLink } from "./TensorBoardLink";

/** Shows a run in a cell, a widget or a report. */
export function RunCard(
  props: RunProps & {
    actions?: ComponentChildren;
    notice?: ComponentChildren;
    title?: ComponentChildren;
  },
) {
  const { view, backend } = props;
  return (
    <section
      class="mlt-card"
      data-live={!!backend?.stop}
      aria-label={`Run ${view.name}`}
      onKeyDownCapture={claimKey}
    >
      <header class="mlt-row" role="group" aria-label="Status and actions">
        {props.title ?? <b class="mlt-name">{view.name}</b>}
        <span role="status">
          {!backend?.stop && !isFinal(view.status) && <span class="mlt-muted">Last seen: </span>}
          {props.title ? view.status : <StatusLabel status={view.status} />}
        </span>
        <span class="mlt-muted mlt-grow">
          <Elapsed view={view} isLive={!!backend?.stop} /> · {view.engine}
        </span>
        <TensorBoardLink backend={backend} />
        {props.actions}
        <StopButton view={view} backend={backend} />
      </header>
      {props.notice}
      {view.pipeline ? <RunPages {...props} isLive={!!backend?.stop} /> : <RunBody {...props} />}
    </section>
  );
}

/** Keeps Enter, the arrows and letters from the notebook, which would take them for commands. */
function claimKey(event: KeyboardEvent): void {
  const card = event.currentTarget as HTMLElement;
  const isCommand = event.ctrlKey || event.metaKey || event.altKey || event.key === "Escape";
  const runsTheCell = event.shiftKey && event.key === "Enter";
  const isOurs = !isCommand && !runsTheCell;
  card.toggleAttribute("data-lm-suppress-shortcuts", isOurs);
}

type Links = [string, ComponentChildren][];

/** Shows a run, its config and its provenance in tabs. */
export function RunPages(props: RunProps & { isLive: boolean; links?: Links }) {
  const first = props.view.pipeline ? "Graph" : "Overview";
  const [tab, setTab] = useState(first);
  const backend = props.isLive ? props.backend : null; // a saved view has no provenance
  const names = [first, "Config", ...(backend ? ["Provenance"] : [])];
  return (
    <>
      <Tabs label="Pages of the run" names={names} current={tab} onChoose={setTab} />
      <div role="tabpanel" aria-label={first} hidden={tab !== first}>
        <RunBody {...props} />
      </div>
      <div role="tabpanel" aria-label="Config" hidden={tab !== "Config"}>
        <Config {...props} />
      </div>
      {tab === "Provenance" && backend && (
        <div role="tabpanel" aria-label="Provenance">
          <Provenance view={props.view} backend={backend} />
        </div>
      )}
    </>
  );
}

function RunBody(props: RunProps) {
  const { search, pipeline } = props.view;
  if (pipeline) return <PipelineBody {...props} pipeline={pipeline} />;
  return search ? <SearchBody {...props} search={search} /> : <JobBody {...props} />;
}

export function Config(props: { view: RunView; isLive: boolean; links?: Links }) {
  const { view, isLive, links = [] } = props;
  const notes = Object.entries({ Description: view.description, Schedule: view.schedule });
  return (
    <div class="mlt-config">
      <Facts
        title="Run"
        rows={[
          ["Status", <StatusLabel status={view.status} />],
          ["Created", moment(view.created)],
          ["Started", moment(view.started)],
          ["Finished", moment(view.finished)],
          ["Duration", <Elapsed view={view} isLive={isLive} />],
          ["Engine", view.engine],
          ...notes.filter(([, text]) => text),
          ...links,
        ]}
      />
      <Facts title="Parameters" rows={asCode(view.parameters)} />
      {/* A view that an earlier version saved in a notebook has none. */}
      {Object.keys(view.notebook_parameters ?? {}).length > 0 && (
        <Facts title="Parameters of its notebook" rows={asCode(view.notebook_parameters)} />
      )}
      <Facts title="Options" rows={asCode(view.options)} />
    </div>
  );
}
