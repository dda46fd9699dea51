// The sidebar and the pages: where they open, and their return after a reload.
import type { ILayoutRestorer, JupyterFrontEnd } from "@jupyterlab/application";
import { MainAreaWidget, Notification, WidgetTracker } from "@jupyterlab/apputils";
import { PathExt } from "@jupyterlab/coreutils";
import type { INotebookTracker } from "@jupyterlab/notebook";
import { LabIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import type { ComponentChildren } from "preact";
import { Names } from "../names";
import { Compare } from "./Compare";
import { Command, PreactWidget, type Lab } from "./context";
import { Details } from "./Details";
import { Doctor } from "./Doctor";
import { NotebookFile } from "./notebookFile";
import { RunNotebook } from "./RunNotebook";
import { Runs } from "./Runs";
import { Sidebar } from "./Sidebar";
import { addressOfTab, notebookPage, urlOf, type Address } from "./tabs";

const icon = new LabIcon({
  name: "mltrain:jobs",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3" fill="#616161" d="M2 2h2.2v17.8H22V22H2zM6 4.5l2.1-.6C10 10.7 13
    14.3 21.6 15l-.2 2.2C11.6 16.4 8 11.8 6 4.5z"/></svg>`,
});

const LONGEST_LABEL = 22; // what fits on a tab

interface Page {
  id: string;
  label: string;
  caption?: string;
  content: ComponentChildren;
}

const detailsId = (name: string) => `mltrain-details-${name}`;

export class Pages {
  private sidebar: PreactWidget;
  private open = new Map<string, MainAreaWidget>();
  /** The notebook of each open form, by the id of its page. */
  private runForms = new Map<string, NotebookFile>();
  private runFormsMade = 0;
  private addresses = new WeakMap<MainAreaWidget, Address>();
  /** These kinds of page come back after a reload. */
  private trackers = {
    run: new WidgetTracker<MainAreaWidget>({ namespace: "mltrain-details" }),
    compare: new WidgetTracker<MainAreaWidget>({ namespace: "mltrain-compare" }),
    runs: new WidgetTracker<MainAreaWidget>({ namespace: "mltrain-runs" }),
  };

  constructor(
    private app: JupyterFrontEnd,
    private lab: Lab,
    private notebooks: INotebookTracker | null,
  ) {
    this.sidebar = new PreactWidget(lab, <Sidebar />);
    this.sidebar.id = "mltrain-panel";
    Object.assign(this.sidebar.title, { icon, caption: "Training jobs" });
    app.shell.add(this.sidebar, "left", { rank: 250 });
    this.trackers.run.currentChanged.connect((_, widget) => {
      const address = widget && this.addresses.get(widget);
      if (address?.page === "run") lab.selected.set(address.name);
    });
    if (addressOfTab()) {
      const fillTab = () => this.fillTab(addressOfTab()!);
      window.addEventListener("popstate", fillTab);
      void app.started.then(fillTab);
    }
  }

  /** Has the pages come back after a reload. Call it once the commands exist. */
  restoreWith(restorer: ILayoutRestorer): void {
    restorer.add(this.sidebar, this.sidebar.id);
    if (notebookPage()) return; // there the URL does it
    const options = {
      args: (widget: MainAreaWidget) => this.addresses.get(widget)!,
      name: (widget: MainAreaWidget) => widget.id,
    };
    void restorer.restore(this.trackers.run, { command: Command.open, ...options });
    void restorer.restore(this.trackers.compare, { command: Command.compare, ...options });
    void restorer.restore(this.trackers.runs, { command: Command.showRuns, ...options });
  }

  showSidebar(): void {
    if (!this.sidebar.isVisible) this.app.shell.activateById(this.sidebar.id);
  }

  /** Brings a page to the front, and makes it first if it is not open. */
  async show(address: Address): Promise<void> {
    if (addressOfTab()) {
      if (urlOf(address) !== urlOf(addressOfTab()!)) history.pushState(null, "", urlOf(address));
      return this.fillTab(address);
    }
    const page = this.pageAt(address);
    if (notebookPage()) return openTab(urlOf(address), page);
    if (address.page === "doctor") this.open.get(page.id)?.dispose(); // so that it looks again
    const isNew = !this.open.has(page.id);
    const widget = this.place(page);
    this.openFormOf(address);
    if (isNew && address.page !== "doctor") {
      this.addresses.set(widget, address);
      await this.trackers[address.page].add(widget);
    }
  }

  /** Opens the form that runs a notebook. It has to be in the browser tab that has the notebook. */
  showRunForm(path: string): void {
    const notebook = new NotebookFile(path, this.notebooks);
    if (notebookPage()) {
      const form = (close: () => void) => <RunNotebook notebook={notebook} onClose={close} />;
      return showOverPage(this.lab, `Run ${path}`, form);
    }
    // A form follows its notebook through renames, so its id cannot tell whose it is.
    for (const [id, file] of this.runForms) {
      if (file.path === path) return this.app.shell.activateById(id);
    }
    const id = `mltrain-run-notebook-${++this.runFormsMade}`;
    const titleFor = (path: string) => ({
      label: `Run ${fileLabel(path)}`,
      caption: `Run ${path}`,
    });
    const content = (
      <RunNotebook
        notebook={notebook}
        onPath={(path) => Object.assign(widget.title, titleFor(path))}
        onClose={() => widget.dispose()}
      />
    );
    const widget: MainAreaWidget = this.place({ id, ...titleFor(path), content });
    this.runForms.set(id, notebook);
    widget.disposed.connect(() => this.runForms.delete(id));
  }

  closeDetails(name: string): void {
    if (!notebookPage()) this.open.get(detailsId(name))?.dispose();
  }

  private pageAt(address: Address): Page {
    switch (address.page) {
      case "runs":
        return { id: "mltrain-runs", label: "Runs", content: <Runs /> };
      case "run": {
        const { name } = address;
        const others = this.lab.server.runs.value?.keys() ?? [];
        // The job's name is added, so that the label keeps the suffix before the list has come.
        const names = new Names([name, name.replace(/[^-]*$/, ""), ...others]);
        const label = names.short(name, LONGEST_LABEL);
        return { id: detailsId(name), label, caption: name, content: <Details name={name} /> };
      }
      case "compare": {
        const { names } = address;
        const id = `mltrain-compare-${names.join("_")}`;
        return { id, label: `Compare ${names.length} runs`, content: <Compare names={names} /> };
      }
      case "doctor": {
        const { run, path } = address;
        const subject = run ?? path ?? "set-up";
        return {
          id: `mltrain-doctor-${subject}`,
          label: `Doctor: ${fileLabel(subject)}`,
          content: <Doctor subject={{ ...(run && { run }), ...(path && { path }) }} />,
        };
      }
    }
  }

  /** Shows a page as all of Notebook 7's tab, in place of the one that is there. */
  private fillTab(address: Address): void {
    const page = this.pageAt(address);
    for (const [id, widget] of this.open) if (id !== page.id) widget.dispose();
    this.place(page);
    this.openFormOf(address);
    document.title = page.caption ?? page.label;
  }

  private openFormOf(address: Address): void {
    if (address.page !== "run" || !address.form) return;
    this.lab.form.set({ run: address.name, kind: address.form });
    delete address.form; // a reload does not bring it back
    if (addressOfTab()) history.replaceState(null, "", urlOf(address));
  }

  /** Puts a page in the main area unless it is there, and activates it. */
  private place({ id, label, caption = label, content }: Page): MainAreaWidget {
    let widget = this.open.get(id);
    if (!widget) {
      widget = new MainAreaWidget({ content: new PreactWidget(this.lab, content) });
      widget.id = id;
      widget.toolbar.hide();
      Object.assign(widget.title, { label, caption, icon, closable: true });
      this.open.set(id, widget);
      widget.disposed.connect(() => this.open.delete(id));
      this.app.shell.add(widget, "main");
    }
    this.app.shell.activateById(id);
    return widget;
  }
}

/** Returns a file's name, followed by its folder if it has one. */
function fileLabel(path: string): string {
  const folder = PathExt.dirname(path);
  return folder ? `${PathExt.basename(path)} (${folder})` : path;
}

function openTab(url: string, { id, label, caption = label }: Page): void {
  if (window.open(url, id)) return;
  // Browsers refuse a tab that opens long after the click, as one does after a slow start.
  const actions = [{ label: "Open", callback: () => void window.open(url, id) }];
  Notification.info(`${caption} is ready.`, { autoClose: false, actions });
}

function showOverPage(lab: Lab, label: string, content: (close: () => void) => ComponentChildren) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.className = "mlt-dialog";
  dialog.ariaLabel = label;
  const widget = new PreactWidget(
    lab,
    content(() => dialog.close()),
  );
  dialog.onclose = () => {
    widget.dispose();
    dialog.remove();
  };
  Widget.attach(widget, dialog);
  dialog.show(); // not modal, or Jupyter's own questions about saving could not be answered
}
