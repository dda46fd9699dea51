// The sidebar and the main-area pages, and their return after a reload.
import type { ILayoutRestorer, JupyterFrontEnd } from "@jupyterlab/application";
import { MainAreaWidget, WidgetTracker } from "@jupyterlab/apputils";
import { LabIcon } from "@jupyterlab/ui-components";
import type { ComponentChildren } from "preact";
import { Compare } from "./Compare";
import { Command, PreactWidget, type Lab } from "./context";
import { Details } from "./Details";
import { Doctor, type Subject } from "./Doctor";
import { RunNotebook } from "./RunNotebook";
import { Sidebar } from "./Sidebar";

const icon = new LabIcon({
  name: "mltrain:jobs",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3" fill="#616161" d="M2 2h2.2v17.8H22V22H2zM6 4.5l2.1-.6C10 10.7 13
    14.3 21.6 15l-.2 2.2C11.6 16.4 8 11.8 6 4.5z"/></svg>`,
});

type Arguments = { name: string } | { names: string[] } | Subject;

export class Pages {
  private sidebar: PreactWidget;
  private details = new WidgetTracker<MainAreaWidget>({ namespace: "mltrain-details" });
  private comparisons = new WidgetTracker<MainAreaWidget>({ namespace: "mltrain-compare" });
  private reports = new WidgetTracker<MainAreaWidget>({ namespace: "mltrain-doctor" });
  private forms = new WidgetTracker<MainAreaWidget>({ namespace: "mltrain-run-notebook" });
  private openedWith = new WeakMap<MainAreaWidget, Arguments>();

  /** Notebook 7's main area holds one document, so there pages open beside it. */
  constructor(
    private app: JupyterFrontEnd,
    private lab: Lab,
    private area: "main" | "right",
  ) {
    this.sidebar = new PreactWidget(lab, <Sidebar />);
    this.sidebar.id = "mltrain-panel";
    Object.assign(this.sidebar.title, { icon, caption: "Training jobs" });
    app.shell.add(this.sidebar, "left", { rank: 250 });
    this.details.currentChanged.connect((_, page) => {
      const args = page && this.openedWith.get(page);
      if (args && "name" in args) lab.selected.set(args.name);
    });
  }

  /** Has the pages come back after a reload. Call it once the commands exist. */
  restoreWith(restorer: ILayoutRestorer): void {
    restorer.add(this.sidebar, this.sidebar.id);
    const options = {
      args: (page: MainAreaWidget) => this.openedWith.get(page)!,
      name: (page: MainAreaWidget) => page.id,
    };
    void restorer.restore(this.details, { command: Command.open, ...options });
    void restorer.restore(this.comparisons, { command: Command.compare, ...options });
  }

  showSidebar(): void {
    if (!this.sidebar.isVisible) this.app.shell.activateById(this.sidebar.id);
  }

  showDetails(name: string): Promise<void> {
    return this.show(this.details, name, name, { name }, <Details name={name} />);
  }

  showComparison(names: string[]): Promise<void> {
    const title = `Compare ${names.length} runs`;
    return this.show(
      this.comparisons,
      names.join("_"),
      title,
      { names },
      <Compare names={names} />,
    );
  }

  /** Opens the doctor's report, in place of any earlier one on the same subject. */
  showDoctor(subject: Subject): Promise<void> {
    const name = subject.run ?? subject.path ?? "set-up";
    const label = `Doctor: ${name.split("/").pop()}`;
    this.reports.find((page) => page.title.label === label)?.dispose();
    return this.show(this.reports, name, label, subject, <Doctor subject={subject} />);
  }

  showRunForm(path: string): Promise<void> {
    const label = `Run ${path.split("/").pop()}`;
    const close = () => this.forms.find((page) => page.title.label === label)?.dispose();
    close();
    return this.show(
      this.forms,
      path,
      label,
      { path },
      <RunNotebook path={path} onClose={close} />,
    );
  }

  closeDetails(name: string): void {
    this.details.find((page) => page.title.label === name)?.dispose();
  }

  /** Brings a page to the front, and makes it first if it is not open. */
  private async show(
    tracker: WidgetTracker<MainAreaWidget>,
    key: string,
    label: string,
    args: Arguments,
    content: ComponentChildren,
  ): Promise<void> {
    const id = `${tracker.namespace}-${key}`;
    let page = tracker.find((each) => each.id === id);
    if (!page) {
      page = new MainAreaWidget({ content: new PreactWidget(this.lab, content) });
      page.id = id;
      page.toolbar.hide();
      Object.assign(page.title, { label, caption: label, icon, closable: true });
      this.openedWith.set(page, args);
      this.app.shell.add(page, this.area);
      await tracker.add(page);
    }
    if (this.area === "main" || !page.isVisible) this.app.shell.activateById(id);
  }
}
