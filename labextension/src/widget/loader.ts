// The code that every widget carries, and that a notebook may save with it. It must stay small.
// It finds the view its place on the page, and fetches the view's own script once for each page.
import type { InitializeProps, RenderProps } from "@anywidget/types";
import type * as View from "../widget";
import { ask, type Model } from "./kernel";
import { coverOutput, movable } from "./places";

const page = globalThis as { mltrainViews?: Record<number, Promise<typeof View>> };
// JupyterLab and Notebook 7 have this element.
const isJupyter = () => !!document.getElementById("jupyter-config-data");

async function loadView(model: Model): Promise<typeof View> {
  const views = (page.mltrainViews ??= {});
  const id = model.get("script_id");
  if (!views[id]) {
    // Only a script that has come is shared, as another widget's kernel may never answer.
    const { result } = await ask(model, { what: "script" });
    const blob = new Blob([result as string], { type: "text/javascript" });
    views[id] ??= import(URL.createObjectURL(blob)) as Promise<typeof View>;
  }
  return views[id];
}

/** Shows the run's HTML in `host`, and then its live view. Returns what ends that. */
function show(model: Model, host: HTMLElement): () => void {
  let hide: (() => void) | undefined;
  let hasEnded = false;
  const showHtml = () => {
    if (!hide) host.innerHTML = model.get("html");
  };
  showHtml();
  model.on("change:html", showHtml);
  const start = async () => {
    await ask(model, {
      what: "shown",
      arguments: { front_end: isJupyter() ? "jupyter" : "other" },
    });
    const hideView = await (await loadView(model)).show(model, host);
    hide = hideView;
    if (hasEnded) hideView();
  };
  void start();
  return () => {
    hasEnded = true;
    hide?.();
  };
}

export default () => {
  // A cell's output is rendered anew at each update, so its one view moves from place to place.
  let moveTo: (place: Element) => void;
  return {
    initialize({ model }: InitializeProps) {
      const marker = (model as Model).get("output_class");
      if (!marker) return;
      const host = document.createElement("div");
      const move = movable(host);
      let hide: (() => void) | undefined;
      moveTo = (place) => {
        hide ??= show(model as Model, host);
        move(place);
      };
      const uncover = isJupyter() ? coverOutput(marker, host, moveTo) : undefined;
      return () => {
        uncover?.();
        hide?.();
        host.remove();
      };
    },
    render({ model, el }: RenderProps) {
      el.style.width = "100%";
      return model.get("output_class") ? moveTo(el) : show(model as Model, el);
    },
  };
};
