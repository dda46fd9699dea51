import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";

/** A notebook's file, and its document for as long as that is open. */
export class NotebookFile {
  private panel?: NotebookPanel;

  constructor(
    private lastPath: string,
    private notebooks: INotebookTracker | null,
  ) {}

  /** It follows a rename while the notebook is open. */
  get path(): string {
    this.lastPath = this.context?.localPath ?? this.lastPath;
    return this.lastPath;
  }

  /** Returns the code that is on screen as a notebook, or null if the notebook is not open. */
  onScreen(): object | null {
    const model = this.context?.model;
    if (!model) return null;
    const cells = [...model.cells]
      .filter(({ type }) => type === "code")
      .map(({ sharedModel }) => ({
        cell_type: "code",
        source: sharedModel.getSource(),
        metadata: { tags: sharedModel.getMetadata("tags") ?? [] },
      }));
    const metadata = { kernelspec: model.getMetadata("kernelspec") as unknown };
    return { nbformat: 4, nbformat_minor: 4, metadata, cells };
  }

  /** Makes the file what is on screen. Jupyter asks first if someone else has changed it. */
  async save(): Promise<void> {
    const context = this.context;
    if (context && (context.model.dirty || context.contentsModel?.writable)) await context.save();
  }

  private get context(): NotebookPanel["context"] | undefined {
    if (!this.panel || this.panel.isDisposed) {
      this.panel = this.notebooks?.find(({ context }) => context.localPath === this.lastPath);
    }
    return this.panel?.context.isReady ? this.panel.context : undefined;
  }
}
