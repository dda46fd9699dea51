import { Dialog, showDialog } from "@jupyterlab/apputils";
import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";
import { Refusal, save, type Arguments, type Backend } from "../backend";
import type { Problem, Push, RunSummary, RunView } from "../model";
import { reconnections, Store } from "../store";

const PREFIX = "mltrain/api/v1";
const FIRST_RETRY_MILLISECONDS = 500;
const LONGEST_RETRY_MILLISECONDS = 8000;

export interface Watched {
  view?: RunView;
  problem?: Problem;
}

/** The page's one connection to the server extension. */
export class Server {
  /** Null until the first list has come. */
  readonly runs = new Store<Map<string, RunSummary> | null>(null);
  readonly isLost = new Store(false);

  private watched = new Map<string, { store: Store<Watched>; users: number }>();
  private socket: WebSocket | null = null;
  private plotlyText: Promise<string> | null = null;
  private retryIn = FIRST_RETRY_MILLISECONDS;

  constructor(private settings: ServerConnection.ISettings) {
    this.connect();
    document.addEventListener("visibilitychange", () => this.sendWatchList());
  }

  /** Follows a run until the returned function is called. */
  watch(name: string, listener: (state: Watched) => void): () => void {
    const entry = this.watched.get(name) ?? { store: new Store<Watched>({}), users: 0 };
    this.watched.set(name, entry);
    const unsubscribe = entry.store.subscribe(listener);
    listener(entry.store.value);
    entry.users += 1;
    if (entry.users === 1) this.sendWatchList([name]);
    return () => {
      unsubscribe();
      entry.users -= 1;
      if (entry.users > 0) return;
      this.watched.delete(name);
      this.sendWatchList();
    };
  }

  refresh(name: string): void {
    this.sendWatchList([name]);
  }

  /** Tells whether this home folder started the run, or the one that it is a part of. */
  isOwn(name: string): boolean {
    // The name of a trial or a step begins with that of its run.
    const words = name.split("-");
    for (let count = words.length; count > 0; count--) {
      const run = this.runs.value?.get(words.slice(0, count).join("-"));
      if (run) return run.is_own;
    }
    return true;
  }

  backend(name: string): Backend {
    return {
      view: () => this.call("GET", name),
      part: (part) => this.backend(part),
      query: (what, args) => this.call("GET", name, what + query(args)),
      download: (args) => Promise.resolve(save(this.downloadUrl(name, args))),
      trialsCsv: async () => {
        const response = await this.request(this.downloadUrl(name, { trials: "csv" }), {});
        return response.text();
      },
      stop: async () => {
        const isWanted = this.isOwn(name) || (await confirmStop(name));
        if (isWanted) await this.call("POST", name, "stop");
        return isWanted;
      },
      tensorboardUrl: this.url(name, "tensorboard/"),
    };
  }

  call<T>(method: string, name: string, path = "", body?: object): Promise<T> {
    return this.answer(this.url(name, path), { method, body: JSON.stringify(body) });
  }

  /** Calls a route that is not about one run. */
  route<T>(method: string, path: string, args: Arguments = {}, body?: object): Promise<T> {
    const url = URLExt.join(this.settings.baseUrl, PREFIX, path) + query(args);
    return this.answer(url, { method, body: JSON.stringify(body) });
  }

  /** Tags or deletes several runs, and returns the problem of each for which that has failed. */
  async onRuns(path: "tag" | "delete", body: Record<string, string[]>) {
    type Answer = { problems: Record<string, Problem> };
    return (await this.route<Answer>("POST", path, {}, body)).problems;
  }

  /** Returns the text of plotly.js. It is fetched once, unless that fails. */
  readonly plotly = (): Promise<string> => {
    this.plotlyText ??= this.request(URLExt.join(this.settings.baseUrl, PREFIX, "plotly.js"), {})
      .then((response) => response.text())
      .catch((error: unknown) => {
        this.plotlyText = null;
        throw error;
      });
    return this.plotlyText;
  };

  private url(name: string, path: string): string {
    const run = `${URLExt.join(this.settings.baseUrl, PREFIX)}/runs/${encodeURIComponent(name)}`;
    return path ? `${run}/${path}` : run;
  }

  private downloadUrl(name: string, args: Arguments): string {
    const _xsrf = /\b_xsrf=([^;]*)/.exec(document.cookie)?.[1] ?? "";
    return this.url(name, `download${query({ ...args, _xsrf })}`);
  }

  private async answer<T>(url: string, init: RequestInit): Promise<T> {
    const response = await this.request(url, init);
    return (response.status === 204 ? undefined : await response.json()) as T;
  }

  private async request(url: string, init: RequestInit): Promise<Response> {
    const response = await ServerConnection.makeRequest(url, init, this.settings).catch(() => {
      throw new Error("Jupyter's server cannot be reached."); // the browser says "Failed to fetch"
    });
    if (response.ok) return response;
    const problem = (await response.json().catch(() => ({}))) as Partial<Problem>;
    if (problem.code) throw new Refusal(problem as Problem);
    throw new Error(`The server answered ${response.status} ${response.statusText}.`);
  }

  private connect(): void {
    const { wsUrl, token, appendToken } = this.settings;
    const url =
      URLExt.join(wsUrl, PREFIX, "watch") + (appendToken && token ? query({ token }) : "");
    const socket = new this.settings.WebSocket(url);
    socket.onopen = () => {
      this.socket = socket;
      this.sendWatchList();
    };
    socket.onmessage = (event) => this.receive(JSON.parse(event.data as string) as Push);
    socket.onclose = () => {
      this.socket = null;
      this.isLost.set(true);
      setTimeout(() => this.connect(), this.retryIn);
      this.retryIn = Math.min(this.retryIn * 2, LONGEST_RETRY_MILLISECONDS);
    };
  }

  /** Tells the server which runs to push, and which of them to send anew. */
  private sendWatchList(again: string[] = []): void {
    // A hidden tab needs only the list, for its notifications.
    const runs = document.hidden ? [] : [...this.watched.keys()];
    this.socket?.send(JSON.stringify({ runs, again, list: true }));
  }

  private receive(push: Push): void {
    this.retryIn = FIRST_RETRY_MILLISECONDS;
    if (this.isLost.value) {
      this.isLost.set(false);
      reconnections.set(reconnections.value + 1);
    }
    for (const [name, view] of Object.entries(push.views)) {
      this.watched.get(name)?.store.set({ view });
    }
    for (const [name, problem] of Object.entries(push.problems)) {
      const store = this.watched.get(name)?.store;
      store?.set({ ...store.value, problem });
    }
    if (push.is_whole_list || push.summaries.length || push.removed.length) {
      const runs = new Map(push.is_whole_list ? null : this.runs.value);
      for (const summary of push.summaries) runs.set(summary.name, summary);
      for (const name of push.removed) runs.delete(name);
      this.runs.set(runs);
    }
  }
}

/** Asks before a run that was started elsewhere is stopped, as it may be a colleague's. */
async function confirmStop(name: string): Promise<boolean> {
  const { button } = await showDialog({
    title: `Stop ${name}?`,
    body: "It was started elsewhere, and stops for everyone.",
    buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: "Stop" })],
    defaultButton: 0,
  });
  return button.accept;
}

function query(args: Arguments): string {
  const pairs = Object.entries(args).map(([name, value]) => [name, String(value)]);
  return `?${new URLSearchParams(pairs).toString()}`;
}
