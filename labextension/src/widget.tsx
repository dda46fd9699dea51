// A run's view as an anywidget. It asks its kernel for what the server would otherwise give.
import type { AnyModel, RenderProps } from "@anywidget/types";
import { Refusal, save, type Arguments, type Backend } from "./backend";
import { RunCard } from "./components/Run";
import { Note } from "./components/parts";
import { PlotlySource } from "./components/Plot";
import type { Problem, RunView } from "./model";
import { mount, unmount } from "./mount";

interface State {
  view: RunView;
  problem: Problem | null;
  picture: string;
}

interface Reply {
  id: string;
  result: never;
  problem?: Problem;
}

/** Sends a request to the kernel, and returns its reply. */
function ask<T>(model: AnyModel<State>, request: object): Promise<T> {
  const id = Math.random().toString(36); // every page that shows the widget hears every reply
  return new Promise((resolve, reject) => {
    const onReply = (reply: Reply) => {
      if (reply.id !== id) return;
      model.off("msg:custom", onReply);
      if (reply.problem) reject(new Refusal(reply.problem));
      else resolve(reply.result);
    };
    model.on("msg:custom", onReply);
    model.send({ id, ...request });
  });
}

function backendOf(model: AnyModel<State>, trial?: string): Backend {
  const send = <T,>(what: string, args: Arguments = {}) =>
    ask<T>(model, { what, trial, arguments: args });
  return {
    query: send,
    async download(args) {
      const { url, filename } = await send<{ url: string; filename: string }>("download", args);
      save(url, filename);
    },
    view: () => send("view"),
    part: (name) => backendOf(model, name),
    stop: () => send("stop"),
    whenStopIsSlow: "The kernel is busy. Interrupt it, and the run stops.",
  };
}

function render({ model, el }: RenderProps<State>) {
  const backend = backendOf(model);
  const plotly = () => ask<string>(model, { what: "plotly" });
  const draw = () => {
    const problem = model.get("problem");
    mount(
      <PlotlySource.Provider value={plotly}>
        <RunCard
          view={model.get("view")}
          backend={problem ? null : backend}
          picture={model.get("picture")}
          notice={problem && <Note problem={problem} />}
        />
      </PlotlySource.Provider>,
      el,
    );
  };
  for (const name of ["view", "problem", "picture"]) model.on(`change:${name}`, draw);
  el.style.width = "100%";
  draw();
  return () => unmount(el);
}

export default { render };
