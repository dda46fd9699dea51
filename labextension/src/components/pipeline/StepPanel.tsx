import type { ComponentChildren } from "preact";
import { useContext, useState } from "preact/hooks";
import type { Backend } from "../../backend";
import { duration, isFinal, moment } from "../../format";
import type { NodeView, RunView } from "../../model";
import { Artifacts } from "../Artifacts";
import { Findings, StopButton } from "../header";
import { JobBody } from "../Job";
import { Logs } from "../Logs";
import { usePart } from "../hooks";
import { asCode, Facts, Note, Prose, StatusLabel, Tabs } from "../parts";
import { SearchBody } from "../search/Search";
import { LabActions } from "../labActions";

const TABS = ["Artifacts", "Task configuration", "Logs"];
const CONDITION = "gate"; // the stored kind of such a node

interface Props {
  run: string;
  step: NodeView;
  /** Its condition and its items. */
  parts: NodeView[];
  parent: Backend | null;
  onClose: () => void;
}

/** Shows one step, or one of its items, beside the graph. */
export function StepPanel({ run, step, parts, parent, onClose }: Props) {
  const { openPage } = useContext(LabActions);
  const [chosenTab, setTab] = useState<string | null>(null);
  const [chosenItem, setItem] = useState<string | null>(null);
  const items = parts.filter(({ kind }) => kind !== CONDITION);
  const failed = items.find(({ status }) => status === "Failed");
  const node = items.find(({ key }) => key === chosenItem) ?? failed ?? items[0] ?? step;
  // Until a step has a run of its own, its condition's is all that there is to see.
  const source = node.has_run || items.length ? node : parts[0];
  const name = source?.has_run ? `${run}-${source.key}` : null;
  const own = usePart(parent, name, !!source && !isFinal(source.status));
  // The logs and artifacts of a search are its best trial's.
  const best = own.view?.search?.best;
  const trial = usePart(own.backend, best ? `${name}-${best.key}` : null, false);
  const { view, backend } = own.view?.search ? trial : own;

  const detail = { job: "Replicas", search: "Trials" }[node.kind];
  const first = detail ?? (own.view?.curves.length ? "Metrics" : null);
  const tabs = first ? [first, ...TABS] : TABS;
  const tab = chosenTab && tabs.includes(chosenTab) ? chosenTab : defaultTab(node, first, view);
  const isLoading = !!name && !own.view && !own.problem;
  const absent = <p class="mlt-empty">{whyAbsent(node, parent, isLoading)}</p>;
  return (
    <>
      <header class="mlt-row" role="group" aria-label="Status and actions of the step">
        <span class="mlt-step-title">
          <b class="mlt-name">{step.title}</b>
          <StatusLabel status={step.is_cached ? "Cached" : step.status} />
          {items.length > 0 && <span class="mlt-muted">{step.note}</span>}
        </span>
        {openPage && own.view && (
          <button class="mlt-button" onClick={() => openPage(name!)}>
            Details
          </button>
        )}
        <StopButton view={step} backend={parent?.part(`${run}-${step.key}`) ?? null} />
        <button class="mlt-button" onClick={onClose}>
          Close
        </button>
      </header>
      {items.length > 0 && (
        <select aria-label="Item" value={node.key} onChange={(e) => setItem(e.currentTarget.value)}>
          {items.map(({ key, title, note }) => (
            <option key={key} value={key}>
              {title} · {note}
            </option>
          ))}
        </select>
      )}
      {own.problem && <Note problem={own.problem} />}
      {own.view && tab !== first && <Findings view={own.view} />}
      <Tabs
        label="Parts of the step"
        names={tabs}
        current={tab}
        onChoose={setTab}
        counts={{ Artifacts: view?.artifacts.length ?? 0 }}
      />
      <div role="tabpanel" aria-label={tab} key={node.key} onFocusIn={() => setTab(tab)}>
        {tab === "Task configuration" && <Task node={node} view={node.has_run ? own.view : null} />}
        {tab === "Artifacts" && (view ? <Artifacts {...{ view, backend }} /> : absent)}
        {tab === "Logs" && (view ? <StepLogs {...{ view, backend }} /> : absent)}
        {tab === first &&
          (own.view && node.has_run ? <StepRun view={own.view} backend={own.backend} /> : absent)}
      </div>
    </>
  );
}

function defaultTab(node: NodeView, first: string | null, view?: RunView): string {
  if (!node.has_run) return "Task configuration";
  if (first) return first;
  if (view?.artifacts.length) return "Artifacts";
  return node.status === "Succeeded" ? "Task configuration" : "Logs";
}

function whyAbsent(node: NodeView, parent: Backend | null, isLoading: boolean): string {
  if (!parent) return "This is kept with the run, not in the notebook.";
  if (isLoading) return "Loading…";
  if (node.kind === "search" && node.has_run) return "These are the best trial's. None has ended.";
  return isFinal(node.status) ? "It did not run." : "It has not started yet.";
}

function StepRun({ view, backend }: { view: RunView; backend: Backend | null }) {
  if (view.search) return <SearchBody view={view} search={view.search} backend={backend} />;
  return <JobBody view={view} backend={backend} />;
}

function StepLogs({ view, backend }: { view: RunView; backend: Backend | null }) {
  const [replica, setReplica] = useState(view.log_tail.replica);
  return <Logs {...{ view, backend, replica }} onReplica={setReplica} />;
}

function Task({ node, view }: { node: NodeView; view?: RunView | null }) {
  const { details } = node;
  if (!details) return <p class="mlt-empty">This is kept with the run, not in the notebook.</p>;
  const { started, finished } = details;
  const texts = {
    Condition: node.when && `\`${node.when}\``,
    Reason: details.reason,
    Cache: details.cache,
    After: details.after.join(", "),
  };
  return (
    <>
      <Facts
        title="Task"
        rows={[
          ["Status", <StatusLabel status={node.status} />],
          ...Object.entries(texts)
            .filter(([, text]) => text)
            .map(([name, text]): [string, ComponentChildren] => [name, <Prose text={text!} />]),
          ["Started", moment(started)],
          ["Finished", moment(finished)],
          ["Duration", started && finished ? duration(finished - started) : "–"],
        ]}
      />
      <Facts title="Inputs" rows={asCode(details.inputs)} />
      <Facts title="Outputs" rows={asCode(details.outputs)} />
      {view && <Facts title="Options" rows={asCode(view.options)} />}
    </>
  );
}
