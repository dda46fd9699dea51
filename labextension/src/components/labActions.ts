import { createContext } from "preact";

/** Holds what only JupyterLab can do for a view. It is empty in a widget and in a report. */
export const LabActions = createContext<{
  insertCell?: (code: string, afterRun: string) => void;
  openCopy?: (filename: string, notebook: unknown) => Promise<void>;
  openPage?: (name: string) => void;
}>({});
