// The job view as an anywidget. It asks its kernel for what the server would otherwise give.
import type { AnyModel, RenderProps } from "@anywidget/types";
import { Refusal, save, type Arguments, type Backend } from "./backend";
import { JobCard } from "./components/Job";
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

function ask<T>(model: AnyModel<State>, what: string, args: Arguments = {}): Promise<T> {
  const id = Math.random().toString(36); // every page that shows the widget hears every reply
  return new Promise((resolve, reject) => {
    const onReply = (reply: Reply) => {
      if (reply.id !== id) return;
      model.off("msg:custom", onReply);
      if (reply.problem) reject(new Refusal(reply.problem));
      else resolve(reply.result);
    };
    model.on("msg:custom", onReply);
    model.send({ id, what, arguments: args });
  });
}

function render({ model, el }: RenderProps<State>) {
  const backend: Backend = {
    query: (what, args) => ask(model, what, args),
    async download(args) {
      const { url, filename } = await ask<{ url: string; filename: string }>(
        model,
        "download",
        args,
      );
      save(url, filename);
    },
    stop: () => ask(model, "stop"),
    whenStopIsSlow: "The kernel is busy. Interrupt it, and the run stops.",
  };
  const plotly = () => ask<string>(model, "plotly");
  const draw = () => {
    const problem = model.get("problem");
    mount(
      <PlotlySource.Provider value={plotly}>
        <JobCard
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
