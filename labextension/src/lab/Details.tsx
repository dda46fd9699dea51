import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { RunPages } from "../components/Run";
import { Elapsed, StopButton } from "../components/header";
import { useAnswer } from "../components/hooks";
import { Note, StatusIcon } from "../components/parts";
import type { RunView } from "../model";
import { useStore } from "../store";
import { CloneForm } from "./CloneForm";
import { Command, ConnectionNote, useLab, useRun } from "./context";
import { ResumeButton, ResumeForm } from "./ResumeForm";

export function Details({ name }: { name: string }) {
  const lab = useLab();
  const { view, problem, backend } = useRun(name);
  const [visits, setVisits] = useState(0); // as a key, it resets the page to its first tab
  const [form, setForm] = useState<"clone" | "resume" | null>(null);
  const askedFor = useStore(lab.form);
  useEffect(() => {
    if (askedFor?.run !== name) return;
    setForm(askedFor.kind);
    lab.form.set(null);
  }, [askedFor]);

  const links: [string, ComponentChildren][] = [];
  if (view?.notebook) {
    links.push(["Notebook", <NotebookLink name={name} path={view.notebook} />]);
  }
  if (view?.cloned_from) links.push(["Cloned from", <RunLink name={view.cloned_from} />]);
  if (view?.resumed_from) links.push(["Resumed from", <RunLink name={view.resumed_from} />]);
  return (
    <div class="mlt-page">
      <header class="mlt-row" role="group">
        <Breadcrumb name={name} view={view} onClick={() => setVisits(visits + 1)} />
        <span class="mlt-muted mlt-grow" role="status">
          {view && (
            <>
              {view.status} · <Elapsed view={view} isLive={!!backend} />
            </>
          )}
        </span>
        <button class="mlt-button" onClick={() => lab.execute(Command.diagnose, { name })}>
          Diagnose
        </button>
        {view && backend && <ResumeButton view={view} onClick={() => setForm("resume")} />}
        <CloneAndRefresh name={name} onClone={backend ? () => setForm("clone") : null} />
        {view && <StopButton view={view} backend={backend} />}
      </header>
      <ConnectionNote />
      {problem && <Note problem={problem} fatal />}
      {!view && !problem && <p class="mlt-empty">Loading…</p>}
      {view && form === "clone" && <CloneForm view={view} onClose={() => setForm(null)} />}
      {view && form === "resume" && <ResumeForm view={view} onClose={() => setForm(null)} />}
      {view && <RunPages key={visits} {...{ view, backend, links }} isLive={!!backend} />}
    </div>
  );
}

export function Breadcrumb(props: { name: string; view?: RunView; onClick: () => void }) {
  const { name, view } = props;
  const job = view?.job ?? name.replace(/-[^-]*$/, "");
  const above = [
    <Link to={Command.showPanel} args={{ filter: "" }} label="All jobs" />,
    <Link to={Command.showPanel} args={{ filter: `job:${job}` }} label={job} />,
    ...(view?.trial_of ? [<RunLink name={view.trial_of} />] : []),
  ];
  return (
    <nav class="mlt-breadcrumb" aria-label="Breadcrumb">
      {above.flatMap((link) => [link, <span aria-hidden="true">›</span>])}
      {view && <StatusIcon status={view.status} />}
      <button class="mlt-link mlt-name" aria-current="page" onClick={props.onClick}>
        {name}
      </button>
    </nav>
  );
}

export function CloneAndRefresh(props: { name: string; onClone: (() => void) | null }) {
  const { server } = useLab();
  return (
    <>
      {server.isOwn(props.name) && (
        <button class="mlt-button" disabled={!props.onClone} onClick={() => props.onClone?.()}>
          Clone
        </button>
      )}
      <button class="mlt-button" onClick={() => server.refresh(props.name)}>
        Refresh
      </button>
    </>
  );
}

function Link(props: { to: string; args: Record<string, string>; label: string }) {
  const lab = useLab();
  return (
    <button class="mlt-link" onClick={() => lab.execute(props.to, props.args)}>
      {props.label}
    </button>
  );
}

/** Links to a run's notebook under the path that it has now. */
function NotebookLink({ name, path }: { name: string; path: string }) {
  const { server } = useLab();
  const { value } = useAnswer(() => server.call<{ path: string }>("GET", name, "notebook"), name);
  return <Link to={Command.openNotebook} args={{ name }} label={value?.path ?? path} />;
}

const RunLink = ({ name }: { name: string }) => (
  <Link to={Command.open} args={{ name }} label={name} />
);
