import { NotebookActions, type INotebookTracker } from "@jupyterlab/notebook";

const RUNS_A_PIPELINE = /%pipeline\b|\bpipeline\(/;

/**
 * Gives the kernel the order and the text of the code cells, just ahead of a cell that may run a
 * pipeline. jupyter_mltrain/pipelines/cells.py reads them.
 */
export function sendCellsToPipelines(notebooks: INotebookTracker): void {
  NotebookActions.executionScheduled.connect((_, { notebook, cell }) => {
    if (!RUNS_A_PIPELINE.test(cell.model.sharedModel.getSource())) return;
    const panel = notebooks.find(({ content }) => content === notebook);
    const mltrainCells = [...(notebook.model?.cells ?? [])]
      .filter(({ type }) => type === "code")
      .map(({ sharedModel }) => ({ id: sharedModel.getId(), text: sharedModel.getSource() }));
    // A comment does nothing in any kernel, and unlike a comm it is sure to arrive in order.
    const request = { code: "#", silent: true, store_history: false, stop_on_error: false };
    panel?.sessionContext.session?.kernel?.requestExecute(request, true, { mltrainCells });
  });
}
