import type { ComponentChildren } from "preact";
import { useContext, useState } from "preact/hooks";
import { save, type Backend } from "../backend";
import { bytes, counted } from "../format";
import type { ArtifactView, ImageSeries, RunView } from "../model";
import { useFullPage } from "./fullPage";
import { useAction, useAnswer } from "./hooks";
import { LabActions } from "./labActions";
import { Note } from "./parts";
import { Viewer } from "./viewers";
import { Images, shownStep } from "./viewers/Images";

const TABULAR = ["table", "confusion-matrix", "roc"];

export function Artifacts({ view, backend }: { view: RunView; backend: Backend | null }) {
  const [chosen, setChosen] = useState<string | null>(null);
  const page = useFullPage("the artifacts");
  const current = view.artifacts.find(({ name }) => name === chosen) ?? view.artifacts[0];
  if (!current) {
    return (
      <p class="mlt-empty">
        No artifacts. <code>mlt.log_image</code>, <code>mlt.log_table</code> and the like put them
        here.
      </p>
    );
  }
  const kindOf = ({ name, kind, count }: ArtifactView) =>
    count ? counted(count, "step") : !name.startsWith(kind) && kind;
  return (
    <div class="mlt-artifacts-frame" {...page.frame}>
      <div class="mlt-artifacts">
        <div class="mlt-artifact-list" role="group" aria-label="Artifacts">
          {view.artifacts.map((each) => (
            <button
              key={each.name}
              aria-pressed={each === current}
              onClick={() => setChosen(each.name)}
            >
              {each.name} <span class="mlt-muted">{kindOf(each)}</span>
            </button>
          ))}
        </div>
        <div class="mlt-artifact" key={current.name}>
          <Artifact run={view.name} artifact={current} backend={backend} fill={page.button} />
        </div>
      </div>
    </div>
  );
}

interface Props {
  run: string;
  artifact: ArtifactView;
  /** The button with which the viewer fills the page. */
  fill: ComponentChildren;
}

function Artifact({ backend, ...props }: Props & { backend: Backend | null }) {
  if (props.artifact.kind === "tensorboard")
    return <TensorBoard run={props.run} url={backend?.tensorboardUrl} />;
  if (!backend)
    return <p class="mlt-empty">Artifacts are kept with the run, not in the notebook.</p>;
  return <StoredArtifact {...props} backend={backend} />;
}

function TensorBoard({ run, url }: { run: string; url?: string }) {
  return url ? (
    <p class="mlt-empty">
      <a class="mlt-button" href={url} target="_blank" rel="noopener">
        Open TensorBoard
      </a>{" "}
      It takes a few seconds to start.
    </p>
  ) : (
    <p class="mlt-empty">
      Open it with <code>mltrain tensorboard {run}</code>.
    </p>
  );
}

function StoredArtifact({ run, artifact, backend, fill }: Props & { backend: Backend }) {
  const { name } = artifact;
  const { openCopy } = useContext(LabActions);
  const [step, setStep] = useState<number | null>(null); // of a series of images
  const ask = () => backend.query("artifact", { name, ...(step !== null && { step }) });
  const answer = useAnswer(ask, name, [artifact.time, step]);
  const series = answer.value?.kind === "images" ? (answer.value.data as ImageSeries) : null;
  const action = useAction();
  const problem = action.problem ?? answer.problem;
  const notebook = artifact.kind === "notebook" ? answer.value?.data : null;
  // A notebook that is still running changes, so each copy is named after its time.
  const savedAt = new Date(artifact.time * 1000).toTimeString().slice(0, 8).replaceAll(":", "");
  const isTabular = TABULAR.includes(artifact.kind);
  const download = async () => {
    const shown = series ? shownStep(series, step) : undefined;
    if (series && shown !== undefined) save(series.images[shown]!, `${name}-${shown}.png`);
    else await backend.download({ artifact: name, format: "csv", ...(step !== null && { step }) });
  };
  const size = answer.value && !series ? ` (${bytes(answer.value.size)})` : "";
  return (
    <>
      <div class="mlt-row">
        <span class="mlt-muted mlt-grow">From {artifact.replica}</span>
        {openCopy && !!notebook && (
          <button
            class="mlt-button mlt-primary"
            onClick={() => action.run(() => openCopy(`${run}-${savedAt}.ipynb`, notebook))}
          >
            Open a copy
          </button>
        )}
        <button class="mlt-button" onClick={() => action.run(download)}>
          Download{isTabular ? " CSV" : size}
        </button>
        {fill}
      </div>
      {problem && <Note problem={problem} fatal />}
      {series && <Images {...{ name, series, step }} onStep={setStep} />}
      {answer.value && !series && <Viewer name={name} content={answer.value} />}
      {!answer.value && !problem && <p class="mlt-empty">Loading…</p>}
    </>
  );
}
