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
  view(): Promise<RunView>;
  /** Returns the backend of a trial or a step of this run. */
  part(name: string): Backend;
  stop?: () => Promise<unknown>;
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

/** Has the browser download a URL. */
export function save(url: string, filename = ""): void {
  const link = document.createElement("a");
  link.href = url;
  link.download = filename;
  link.click();
}
