import type {
  ArtifactContent,
  Curve,
  LogPage,
  Problem,
  ProvenanceView,
  RunView,
  TrialPage,
} from "./model";

export type Arguments = Record<string, string | number>;

export interface Answers {
  logs: LogPage;
  curves: Curve[];
  artifact: ArtifactContent;
  stacks: Record<string, string>;
  provenance: ProvenanceView;
  "code-changes": string[];
  "data-changes": Problem[];
  trials: TrialPage;
  "trial-curves": Record<string, Curve[]>;
}

/** Where a view of one run gets more than its snapshot: the server, a kernel or a report file. */
export interface Backend {
  query<What extends keyof Answers>(what: What, args: Arguments): Promise<Answers[What]>;
  download(args: Arguments): Promise<void>;
  /** Returns a search's table as CSV, with the long values that a view's rows cut short. */
  trialsCsv(): Promise<string>;
  view(): Promise<RunView>;
  /** Returns the backend of a trial or a step of this run. */
  part(name: string): Backend;
  /** Resolves to false if the user, when asked, has let the run go on. */
  stop?: () => Promise<boolean>;
  tensorboardUrl?: string;
  /** What to do when Stop gets no answer. */
  whenStopIsSlow?: string;
}

/** An error of ours, with which a request was refused. Asking again will not help. */
export class Refusal extends Error {
  constructor(readonly problem: Problem) {
    super(problem.message);
  }
}

/** Returns what to tell the user of anything that was thrown. */
export function problemOf(error: unknown): Problem {
  if (error instanceof Refusal) return error.problem;
  const message = error instanceof Error ? error.message : String(error);
  return { code: "", message, hint: "Check the connection to Jupyter, and try again." };
}

/** Returns the text in a data URL. A report's policy forbids `fetch`, even of these. */
export function textOfDataUrl(url: string): string {
  const bytes = atob(url.slice(url.indexOf(",") + 1));
  return new TextDecoder().decode(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0)));
}

/** Has the browser download a URL. */
export function save(url: string, filename = ""): void {
  const link = document.createElement("a");
  link.href = url;
  link.download = filename;
  link.click();
}
