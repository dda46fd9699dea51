import type { JupyterFrontEnd } from "@jupyterlab/application";

const FOLDER = "mltrain-notebooks";

/**
 * Copies a notebook to under JupyterLab's root, as it opens nothing else, and opens it. A copy that
 * is there already is kept, as it may have been edited.
 */
export async function openCopy(
  app: JupyterFrontEnd,
  filename: string,
  content: unknown,
): Promise<void> {
  const { contents } = app.serviceManager;
  const path = `${FOLDER}/${filename}`;
  await contents.get(path, { content: false }).catch(async () => {
    await contents.save(FOLDER, { type: "directory" });
    await contents.save(path, { type: "notebook", format: "json", content });
  });
  await app.commands.execute("docmanager:open", { path });
}
