import { Refusal, save, textOfDataUrl, type Arguments, type Backend } from "../backend";
import type { Problem, RunView } from "../model";
import { Store } from "../store";
import { ask, type Message, type Model, type Request } from "./kernel";
import { patched } from "./patches";

// The kernel sends something every two seconds while a run goes on.
const SILENCE_MILLISECONDS = 10_000;
// A log is asked for whenever it grows. A large answer puts off the same question for longer.
const BYTES_PER_MILLISECOND = 100;

export interface State {
  view?: RunView;
  /** Why the run can no longer be followed. */
  problem?: Problem;
  isSilent?: boolean;
}

/** Follows a run through its kernel, and notices when that stops answering. */
export class Connection {
  readonly state = new Store<State>({});
  private revision: number | null = null;
  private unanswered = 0;
  private timer?: number;
  private pauses = new Map<string, Promise<unknown>>();

  constructor(private model: Model) {
    model.on("msg:custom", this.receive);
    model.on("comm_live_update", this.onSilence); // JupyterLab tells of a restart
  }

  /** Asks for the whole view. Its changes then come by themselves. */
  async follow(): Promise<void> {
    this.revision = null;
    const { problem } = await ask(this.model, { what: "follow" });
    if (problem) this.update({ problem });
  }

  close(): void {
    clearTimeout(this.timer);
    this.model.off("msg:custom", this.receive);
    this.model.off("comm_live_update", this.onSilence);
  }

  async request<T>(request: Request): Promise<T> {
    const question = JSON.stringify(request);
    await this.pauses.get(question);
    this.unanswered += 1;
    if (this.timer === undefined) this.awaitNextMessage();
    const { result, problem } = await ask(this.model, request);
    this.unanswered -= 1;
    this.awaitNextMessage();
    if (problem) throw new Refusal(problem);
    if (request.what === "logs" || request.what === "view") this.putOff(question, result);
    return result as T;
  }

  private putOff(question: string, answer: unknown): void {
    const milliseconds = JSON.stringify(answer).length / BYTES_PER_MILLISECOND;
    const pause = new Promise((resolve) => setTimeout(resolve, milliseconds));
    this.pauses.set(
      question,
      pause.then(() => this.pauses.delete(question)),
    );
  }

  /** Returns the backend of the run, or of one of its trials or steps. */
  backend(part?: string): Backend {
    const send = <T>(what: string, args: Arguments = {}) =>
      this.request<T>({ what, part, arguments: args });
    const file = (args: Arguments) => send<{ url: string; filename: string }>("download", args);
    return {
      query: send,
      async download(args) {
        const { url, filename } = await file(args);
        save(url, filename);
      },
      trialsCsv: async () => textOfDataUrl((await file({ trials: "csv" })).url),
      view: () => send("view"),
      part: (name) => this.backend(name),
      stop: () => send("stop").then(() => true),
      whenStopIsSlow: "If another cell is running, this may have to wait for it.",
    };
  }

  private receive = (message: Message) => {
    if (this.state.value.isSilent) this.update({ isSilent: false });
    if ("ended_by" in message) this.update({ problem: message.ended_by });
    if ("patch" in message) {
      const { revision, patch } = message;
      if ("value" in patch || revision - 1 === this.revision) {
        this.revision = revision;
        this.update({ view: patched(this.state.value.view, patch) as RunView });
      } else if (this.revision !== null) {
        void this.follow(); // a change was lost, as when the connection broke
      }
    }
    this.awaitNextMessage();
  };

  private awaitNextMessage(): void {
    clearTimeout(this.timer);
    const isDue = this.unanswered > 0 || this.state.value.view?.finished === null;
    this.timer = isDue ? window.setTimeout(this.onSilence, SILENCE_MILLISECONDS) : undefined;
  }

  // If the run has ended while the connection was broken, nothing more comes unasked.
  private onSilence = () => {
    this.update({ isSilent: true });
    this.follow().catch(() => undefined); // after a restart, nothing can be sent
  };

  private update(changes: State): void {
    this.state.set({ ...this.state.value, ...changes });
  }
}
