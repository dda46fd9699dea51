import {
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { IDefaultFileBrowser } from "@jupyterlab/filebrowser";
import { INotebookTracker } from "@jupyterlab/notebook";
import { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { loadOnce } from "../components/Plot";
import { sendCellsToPipelines } from "./cells";
import { addCommands, addFileCommands } from "./commands";
import { Command, Lab } from "./context";
import { openCopy } from "./copies";
import { notifyOfEndings } from "./notifications";
import { rendererFactory } from "./output";
import { Pages } from "./pages";
import { Server } from "./server";

// The lowest rank wins: widgets have -10, and HTML 50.
const RENDERER_RANK = -100;

function activate(
  app: JupyterFrontEnd,
  rendermime: IRenderMimeRegistry,
  restorer: ILayoutRestorer | null,
  palette: ICommandPalette | null,
  notebooks: INotebookTracker | null,
  files: IDefaultFileBrowser | null,
): void {
  const server = new Server(app.serviceManager.serverSettings);
  const lab = new Lab(
    server,
    (command, args) => void app.commands.execute(command, args),
    (filename, notebook) => openCopy(app, filename, notebook),
  );
  rendermime.addFactory(rendererFactory(lab), RENDERER_RANK);
  const pages = new Pages(app, lab, notebooks);
  addCommands(app, lab, pages, notebooks);
  if (files) addFileCommands(app, pages, files);
  if (notebooks) sendCellsToPipelines(notebooks);
  notifyOfEndings(lab);
  preloadPlotly(server);
  if (restorer) pages.restoreWith(restorer);
  for (const command of Object.values(Command)) {
    palette?.addItem({ command, category: "Training Jobs" });
  }
}

/** Loads plotly.js as soon as there is any run, as it takes longer than a run does to open. */
function preloadPlotly(server: Server): void {
  const unsubscribe = server.runs.subscribe((runs) => {
    if (!runs?.size) return;
    unsubscribe();
    loadOnce(server.plotly).catch(() => null); // a plot asks again
  });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "jupyter-mltrain:plugin",
  description: "Live views of training jobs, and a panel that lists them.",
  autoStart: true,
  requires: [IRenderMimeRegistry],
  optional: [ILayoutRestorer, ICommandPalette, INotebookTracker, IDefaultFileBrowser],
  activate,
};

export default plugin;
