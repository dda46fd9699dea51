import type { Backend } from "../backend";
import type { RunView } from "../model";
import { useAnswer } from "./hooks";
import { asCode, Facts, Note } from "./parts";

/** Shows what a run was made from: its commit, data, code and packages. */
export function Provenance({ view, backend }: { view: RunView; backend: Backend }) {
  const ask = () => backend.query("provenance", {});
  const { value, problem } = useAnswer(ask, view.name, [view.status, view.pipeline?.progress]);
  if (problem) return <Note problem={problem} fatal />;
  if (!value) return <p class="mlt-empty">Loading…</p>;
  const hasReports = Object.keys(value.packages).length > 0;
  const whyBlank = view.finished
    ? "This run has no record of its data and its packages."
    : "Its data and its packages are recorded when its code ends.";
  return (
    <div class="mlt-provenance">
      <Facts title="Git" rows={asCode(value.commit ? { Commit: value.commit } : {})} />
      {hasReports && <Facts title="Data" rows={asCode(value.data)} />}
      {(hasReports ? value.gaps : [whyBlank]).map((gap) => (
        <p class="mlt-muted">{gap}</p>
      ))}
      <p>
        <b>Code</b>
      </p>
      {value.code ? (
        <pre class="mlt-log" role="group" aria-label="Code" tabIndex={0}>
          {value.code}
        </pre>
      ) : (
        <p class="mlt-muted">This run has no record of its code.</p>
      )}
      {hasReports && <Facts title="Packages" rows={asCode(value.packages)} />}
    </div>
  );
}

/** Shows the lines of a unified diff. */
export function CodeChanges({ lines, label }: { lines: string[]; label: string }) {
  return (
    <pre class="mlt-log" role="group" aria-label={label} tabIndex={0}>
      {lines.map((line, index) => (
        <div class="mlt-change" data-sign={index < 2 ? "@" : line[0]}>
          {line}
        </div>
      ))}
    </pre>
  );
}
