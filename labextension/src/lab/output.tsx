// A cell's output. It follows the run through the server, so it needs no kernel.
import type { IRenderMime } from "@jupyterlab/rendermime";
import { useEffect, useState } from "preact/hooks";
import { RunCard } from "../components/Run";
import { Note } from "../components/parts";
import { isFinal } from "../format";
import type { RunView } from "../model";
import { CloneForm } from "./CloneForm";
import { Command, ConnectionNote, PreactWidget, useLab, useRun, type Lab } from "./context";
import { Breadcrumb, CloneAndRefresh } from "./Details";
import { ResumeButton, ResumeForm } from "./ResumeForm";

const MIME_TYPE = "application/vnd.mltrain.run+json";
const RUN_NAME = /^[a-z][a-z0-9-]*$/;

function Output({ model }: { model: IRenderMime.IMimeModel }) {
  const lab = useLab();
  const saved = model.data[MIME_TYPE] as unknown as RunView;
  if (!RUN_NAME.test(saved.name)) throw new Error("This output names no run.");
  const { view, problem, backend } = useRun(saved.name);
  const [isCloning, setCloning] = useState(false);
  const [isResuming, setResuming] = useState(false);

  // The kernel's updates do not survive a reload, so the saved output could say Running for good.
  const isBehind = !!backend && isFinal(view!.status) && !isFinal(saved.status);
  useEffect(() => {
    if (!isBehind) return;
    lab.server.call<typeof model.data>("GET", saved.name, "output").then(
      (data) => model.setData({ data }),
      () => undefined, // it is tried again when the notebook is next opened
    );
  }, [isBehind]);

  // The kernel may know a run that the server does not, and keep the saved view up to date.
  const shown = view && (backend || view.elapsed > saved.elapsed) ? view : saved;
  const open = () => lab.execute(Command.open, { name: saved.name });
  // A pipeline's output has the header of its details page.
  const hasPageHeader = !!backend && !!shown.pipeline;
  // It is no problem that the server does not know a run which has ended.
  const showsProblem = problem && (problem.code !== "no-such-run" || !isFinal(shown.status));
  return (
    <RunCard
      title={
        hasPageHeader ? <Breadcrumb name={saved.name} view={shown} onClick={open} /> : undefined
      }
      view={shown}
      backend={backend}
      notice={
        showsProblem ? (
          <Note problem={{ ...problem, hint: `This is how it was last seen. ${problem.hint}` }} />
        ) : (
          <>
            {!isFinal(shown.status) && <ConnectionNote />}
            {isCloning && <CloneForm view={shown} onClose={() => setCloning(false)} />}
            {isResuming && <ResumeForm view={shown} onClose={() => setResuming(false)} />}
          </>
        )
      }
      actions={
        backend ? (
          <>
            {shown.status !== "Succeeded" && (
              <ResumeButton view={shown} onClick={() => setResuming(true)} />
            )}
            {hasPageHeader && (
              <CloneAndRefresh name={saved.name} onClone={() => setCloning(true)} />
            )}
            <button class="mlt-button" onClick={open}>
              Details
            </button>
          </>
        ) : (
          problem && (
            <span class="mlt-muted" title={problem.message}>
              Saved view
            </span>
          )
        )
      }
    />
  );
}

class Renderer extends PreactWidget implements IRenderMime.IRenderer {
  renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    const name = (model.data[MIME_TYPE] as { name?: string } | null)?.name;
    this.draw(<Output key={name} model={model} />);
    return Promise.resolve();
  }
}

/** `safe`, so it also draws untrusted notebooks: nothing in the data is ever used as HTML. */
export const rendererFactory = (lab: Lab): IRenderMime.IRendererFactory => ({
  safe: true,
  mimeTypes: [MIME_TYPE],
  createRenderer: () => new Renderer(lab),
});
