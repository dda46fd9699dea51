// Notebook 7 shows one thing in a browser tab, so there each page has an address of its own.
import { PageConfig, URLExt } from "@jupyterlab/coreutils";

/** Says which page is meant. */
export type Address =
  | { page: "runs" }
  | { page: "run"; name: string; form?: "clone" | "resume" }
  | { page: "compare"; names: string[] }
  | { page: "doctor"; run?: string; path?: string };

const KEY = "mltrain";

/** Says which of Notebook 7's pages this is, such as "notebooks". It is empty in JupyterLab. */
export const notebookPage = (): string => PageConfig.getOption("notebookPage");

/** Returns the URL of a page. The editor's, given no file, has an empty main area. */
export function urlOf({ page, ...args }: Address): string {
  const query = new URLSearchParams({ [KEY]: page });
  for (const [name, value] of Object.entries(args)) if (value) query.set(name, String(value));
  return `${URLExt.join(PageConfig.getBaseUrl(), "edit")}/?${query.toString()}`;
}

/** Returns the page that this browser tab was opened for, if any. */
export function addressOfTab(): Address | null {
  if (notebookPage() !== "edit") return null;
  const query = Object.fromEntries(new URLSearchParams(location.search));
  const { name = "", form, names = "", run, path } = query;
  switch (query[KEY]) {
    case "runs":
      return { page: "runs" };
    case "run":
      return { page: "run", name, form: form === "clone" || form === "resume" ? form : undefined };
    case "compare":
      return { page: "compare", names: names.split(",") };
    case "doctor":
      return { page: "doctor", ...(run && { run }), ...(path && { path }) };
    default:
      return null;
  }
}
