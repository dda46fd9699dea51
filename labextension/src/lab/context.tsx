import { Widget } from "@lumino/widgets";
import { createContext, type ComponentChildren } from "preact";
import { useContext, useLayoutEffect, useMemo, useState } from "preact/hooks";
import { LabActions } from "../components/labActions";
import { Note } from "../components/parts";
import { PlotlySource } from "../components/Plot";
import { mount, unmount } from "../mount";
import { Store, useStore } from "../store";
import type { Server, Watched } from "./server";
import { TableChoices } from "./tableChoices";
import { notebookPage } from "./tabs";

export const Command = {
  showPanel: "mltrain:show-panel",
  showSchedules: "mltrain:show-schedules",
  showRuns: "mltrain:show-runs",
  open: "mltrain:open",
  compare: "mltrain:compare",
  stop: "mltrain:stop",
  delete: "mltrain:delete",
  clone: "mltrain:clone",
  resume: "mltrain:resume",
  attach: "mltrain:attach",
  runNotebook: "mltrain:run-notebook",
  diagnose: "mltrain:diagnose",
  checkSetUp: "mltrain:check-set-up",
  openNotebook: "mltrain:open-notebook",
} as const;

/** It needs its `code`, so it is not in the palette. */
export const INSERT_CELL = "mltrain:insert-cell";

export const LISTS = ["Jobs", "All runs", "Schedules"] as const;

/** What the parts of the extension share. */
export class Lab {
  readonly filter = new Store("");
  readonly scheduleFilter = new Store("");
  readonly table = new TableChoices();
  readonly list = new Store<(typeof LISTS)[number]>("Jobs");
  /** The run that a command from the palette acts on. */
  readonly selected = new Store<string | null>(null);
  readonly compared = new Store<string[]>([]);
  /** The form that a run's details page is asked to show. */
  readonly form = new Store<{ run: string; kind: "clone" | "resume" } | null>(null);
  readonly actions = {
    // Notebook 7's other tabs have no notebook to put a cell in.
    ...(["", "notebooks"].includes(notebookPage()) && {
      insertCell: (code: string, after: string) => this.execute(INSERT_CELL, { code, after }),
    }),
    openPage: (name: string) => this.execute(Command.open, { name }),
    openCopy: (filename: string, notebook: unknown) => this.openCopy(filename, notebook),
  };

  constructor(
    readonly server: Server,
    readonly execute: (command: string, args?: Record<string, string | string[]>) => void,
    private openCopy: (filename: string, notebook: unknown) => Promise<void>,
  ) {}
}

const LabContext = createContext<Lab | null>(null);
export const useLab = (): Lab => useContext(LabContext)!;

/** A widget of JupyterLab whose content is one of our components. */
export class PreactWidget extends Widget {
  constructor(
    protected lab: Lab,
    content?: ComponentChildren,
  ) {
    super();
    this.node.tabIndex = -1;
    if (content) this.draw(content);
  }

  protected draw(content: ComponentChildren): void {
    mount(
      <LabContext.Provider value={this.lab}>
        <LabActions.Provider value={this.lab.actions}>
          <PlotlySource.Provider value={this.lab.server.plotly}>{content}</PlotlySource.Provider>
        </LabActions.Provider>
      </LabContext.Provider>,
      this.node,
    );
  }

  protected override onActivateRequest(): void {
    if (!this.node.contains(document.activeElement)) this.node.focus();
  }

  override dispose(): void {
    unmount(this.node);
    super.dispose();
  }
}

/** Follows these runs through the server, and returns their states by name. */
export function useRuns(names: string[]): Record<string, Watched> {
  const { server } = useLab();
  const [states, setStates] = useState<Record<string, Watched>>({});
  useLayoutEffect(() => {
    const unwatchers = names.map((name) =>
      server.watch(name, (state) => setStates((others) => ({ ...others, [name]: state }))),
    );
    return () => unwatchers.forEach((unwatch) => unwatch());
  }, [names.join()]);
  return states;
}

/** Follows one run. It has a backend only while the server can read it. */
export function useRun(name: string) {
  const { server } = useLab();
  const state = useRuns([name])[name] ?? {};
  const backend = useMemo(() => server.backend(name), [name]);
  return { ...state, backend: state.view && !state.problem ? backend : null };
}

const LOST = {
  code: "",
  message: "The connection to the server is lost, so this may be out of date. Reconnecting…",
  hint: "Runs are not affected. If you have just installed jupyter-mltrain, restart Jupyter.",
};

export function ConnectionNote() {
  return useStore(useLab().server.isLost) ? <Note problem={LOST} /> : null;
}
