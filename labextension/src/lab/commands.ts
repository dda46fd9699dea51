import type { JupyterFrontEnd } from "@jupyterlab/application";
import { showErrorMessage } from "@jupyterlab/apputils";
import type { IDefaultFileBrowser } from "@jupyterlab/filebrowser";
import { NotebookActions, type INotebookTracker } from "@jupyterlab/notebook";
import { problemOf } from "../backend";
import { isFinal } from "../format";
import type { RunSummary } from "../model";
import { Command, INSERT_CELL, type Lab } from "./context";
import { confirmDeletion, deleteRuns, showProblems } from "./dialogs";
import type { Pages } from "./pages";

// These act on the file browser's selection, so they are not in the palette.
const CHECK_SPEC = "mltrain:check-spec";
const RUN_SELECTED = "mltrain:run-selected";
// Unlike `%load_ext`, it is silent when the extension is loaded already.
const LOAD = "%reload_ext jupyter_mltrain";

export function addCommands(
  { commands }: JupyterFrontEnd,
  lab: Lab,
  pages: Pages,
  notebooks: INotebookTracker | null,
): void {
  const { server } = lab;

  /** Inserts a cell below the output of the run `after`, or else below the active cell. */
  async function insertCell(code: string, after?: string): Promise<void> {
    if (!notebooks?.currentWidget) await commands.execute("notebook:create-new");
    const panel = notebooks?.currentWidget;
    if (!panel) throw new Error("There is no notebook to put the cell in. Open one first.");
    await panel.context.ready;
    await commands.execute("docmanager:open", { path: panel.context.path });
    const notebook = panel.content;
    const card = `[aria-label="${CSS.escape(`Run ${after}`)}"]`;
    const shownIn = notebook.widgets.findIndex((cell) => cell.node.querySelector(card));
    if (shownIn >= 0) notebook.activeCellIndex = shownIn;
    if (notebook.activeCell?.model.sharedModel.getSource()) NotebookActions.insertBelow(notebook);
    NotebookActions.changeCellType(notebook, "code");
    notebook.activeCell?.model.sharedModel.setSource(code);
  }

  /** Adds a command on the run that its `name` argument gives, or else on the selected one. */
  function addRunCommand(
    id: string,
    verb: string,
    act: (name: string) => unknown,
    applies: (run: RunSummary) => boolean = () => true,
  ): void {
    const target = (args: { name?: unknown }) =>
      typeof args.name === "string" ? args.name : lab.selected.value;
    commands.addCommand(id, {
      label: (args) => verb.replace("…", target(args) ?? "Selected Run"),
      isEnabled: (args) => {
        const run = server.runs.value?.get(target(args) ?? "");
        return run ? applies(run) : "name" in args;
      },
      execute: async (args) => {
        const name = target(args);
        try {
          if (name) await act(name);
        } catch (error) {
          await showProblems(lab, `Failed: ${verb.replace("…", name!)}`, [problemOf(error)]);
        }
      },
    });
  }

  commands.addCommand(Command.showPanel, {
    label: "Show Training Jobs",
    execute: ({ filter }) => {
      if (typeof filter === "string") lab.filter.set(filter);
      if (lab.list.value === "Schedules") lab.list.set("Jobs");
      pages.showSidebar();
    },
  });
  commands.addCommand(Command.showSchedules, {
    label: "Show Schedules",
    execute: () => {
      lab.scheduleFilter.set("");
      lab.list.set("Schedules");
      pages.showSidebar();
    },
  });
  commands.addCommand(Command.showRuns, {
    label: "Open the Table of Runs",
    execute: ({ filter }) => {
      if (typeof filter === "string") lab.table.change({ filter });
      return pages.show({ page: "runs" });
    },
  });
  commands.addCommand(Command.compare, {
    label: "Compare Ticked Runs",
    isEnabled: (args) => "names" in args || lab.compared.value.length > 1,
    execute: ({ names }) =>
      pages.show({ page: "compare", names: (names as string[] | undefined) ?? lab.compared.value }),
  });
  addRunCommand(Command.open, "Open Details of …", (name) => pages.show({ page: "run", name }));
  addRunCommand(Command.diagnose, "Diagnose …", (run) => pages.show({ page: "doctor", run }));
  commands.addCommand(Command.runNotebook, {
    label: "Run This Notebook…",
    execute: () => {
      const context = notebooks?.currentWidget?.context;
      if (!context) return showErrorMessage("No notebook is open", "Open the one to run first.");
      return pages.showRunForm(context.localPath);
    },
  });
  commands.addCommand(Command.checkSetUp, {
    label: "Check the Set-up",
    execute: () => pages.show({ page: "doctor" }),
  });
  addRunCommand(
    Command.stop,
    "Stop …",
    (name) => server.backend(name).stop?.(),
    (run) => !isFinal(run.status),
  );
  addRunCommand(Command.clone, "Clone …", (name) =>
    pages.show({ page: "run", name, form: "clone" }),
  );
  addRunCommand(
    Command.resume,
    "Resume …",
    (name) => pages.show({ page: "run", name, form: "resume" }),
    (run) => isFinal(run.status),
  );
  addRunCommand(Command.delete, "Delete …", async (name) => {
    if (!(await confirmDeletion(lab, [name]))) return;
    if (await deleteRuns(lab, [name])) pages.closeDetails(name);
  });
  addRunCommand(Command.attach, "Attach … in Notebook", (name) =>
    insertCell(`${LOAD}\n%mltrain attach ${name}`),
  );
  commands.addCommand(INSERT_CELL, {
    execute: ({ code, after }) => insertCell(code as string, after as string),
  });
  addRunCommand(
    Command.openNotebook,
    "Open the Notebook of …",
    async (name) => {
      const { path } = await server.call<{ path: string }>("GET", name, "notebook");
      await commands.execute("docmanager:open", { path });
    },
    (run) => !!run.notebook,
  );
}

/** Adds the commands of the file browser's context menu. */
export function addFileCommands(
  app: JupyterFrontEnd,
  pages: Pages,
  files: IDefaultFileBrowser,
): void {
  app.commands.addCommand(CHECK_SPEC, {
    label: "Check as a Training Spec",
    execute: () =>
      Promise.all(
        [...files.selectedItems()].map(({ path }) => pages.show({ page: "doctor", path })),
      ),
  });
  app.commands.addCommand(RUN_SELECTED, {
    label: "Run as a Job…",
    execute: () => [...files.selectedItems()].forEach(({ path }) => pages.showRunForm(path)),
  });
  const commands = { yaml: CHECK_SPEC, json: CHECK_SPEC, notebook: RUN_SELECTED };
  for (const [type, command] of Object.entries(commands)) {
    const selector = `.jp-DirListing-item[data-file-type="${type}"]`;
    app.contextMenu.addItem({ command, selector, rank: 2 });
  }
}
