import { useContext, useState } from "preact/hooks";
import type { Backend } from "../backend";
import { bytes } from "../format";
import type { ArtifactView, RunView } from "../model";
import { useAction, useAnswer } from "./hooks";
import { Note } from "./parts";
import { LabActions } from "./labActions";
import { Viewer } from "./viewers";

export function Artifacts({ view, backend }: { view: RunView; backend: Backend | null }) {
  const [chosen, setChosen] = useState<string | null>(null);
  const current = view.artifacts.find(({ name }) => name === chosen) ?? view.artifacts[0];
  if (!current) {
    return (
      <p class="mlt-empty">
        No artifacts. <code>mlt.log_confusion_matrix</code>, <code>mlt.log_figure</code> and the
        like put them here.
      </p>
    );
  }
  return (
    <div class="mlt-artifacts">
      <div class="mlt-artifact-list" role="group" aria-label="Artifacts">
        {view.artifacts.map(({ name, kind }) => (
          <button key={name} aria-pressed={name === current.name} onClick={() => setChosen(name)}>
            {name} {!name.startsWith(kind) && <span class="mlt-muted">{kind}</span>}
          </button>
        ))}
      </div>
      <div class="mlt-artifact" key={current.name}>
        <Artifact run={view.name} artifact={current} backend={backend} />
      </div>
    </div>
  );
}

function Artifact(props: { run: string; artifact: ArtifactView; backend: Backend | null }) {
  const { run, artifact, backend } = props;
  if (artifact.kind === "tensorboard")
    return <TensorBoard run={run} url={backend?.tensorboardUrl} />;
  if (!backend)
    return <p class="mlt-empty">Artifacts are kept with the run, not in the notebook.</p>;
  return <StoredArtifact run={run} artifact={artifact} backend={backend} />;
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

function StoredArtifact(props: { run: string; artifact: ArtifactView; backend: Backend }) {
  const { run, artifact, backend } = props;
  const { name } = artifact;
  const { openCopy } = useContext(LabActions);
  const answer = useAnswer(() => backend.query("artifact", { name }), name, artifact.time);
  const action = useAction();
  const problem = action.problem ?? answer.problem;
  const notebook = artifact.kind === "notebook" ? answer.value?.data : null;
  // A notebook that is still running changes, so each copy is named after its time.
  const savedAt = new Date(artifact.time * 1000).toTimeString().slice(0, 8).replaceAll(":", "");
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
        <button
          class="mlt-button"
          onClick={() => action.run(() => backend.download({ artifact: name }))}
        >
          Download{answer.value && ` (${bytes(answer.value.size)})`}
        </button>
      </div>
      {problem && <Note problem={problem} fatal />}
      {answer.value && <Viewer name={name} content={answer.value} />}
      {!answer.value && !problem && <p class="mlt-empty">Loading…</p>}
    </>
  );
}
