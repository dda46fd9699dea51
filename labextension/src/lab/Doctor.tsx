import { useState } from "preact/hooks";
import { useAction, useAnswer } from "../components/hooks";
import { Note, Prose } from "../components/parts";
import type { DoctorFinding, DoctorReport } from "../model";
import { useLab } from "./context";

/** With neither, it is the set-up that is examined. */
type Subject = { run?: string; path?: string };

const LABELS: Record<string, string> = {
  error: "Error",
  warning: "Warning",
  note: "Note",
  ok: "OK",
};

export function Doctor({ subject }: { subject: Subject }) {
  const { server } = useLab();
  const [round, setRound] = useState(0);
  const { value: report, problem } = useAnswer(
    () => server.route<DoctorReport>("GET", "doctor", subject),
    String(round),
  );
  return (
    <div class="mlt-page">
      <header class="mlt-row" role="group">
        <b class="mlt-grow" role="status">
          {report?.summary ?? (problem ? "" : "Examining…")}
        </b>
        <button class="mlt-button" onClick={() => setRound(round + 1)}>
          Check again
        </button>
      </header>
      {problem && <Note problem={problem} fatal />}
      <ul class="mlt-findings">
        {report?.findings.map((finding) => (
          <Finding key={finding.evidence + finding.message} {...finding} />
        ))}
      </ul>
      {report?.fixed && <Corrected text={report.fixed} />}
    </div>
  );
}

function Finding({ severity, code, message, hint, evidence }: DoctorFinding) {
  return (
    <li data-severity={severity}>
      <b>{LABELS[severity]}</b>
      <div>
        <div>
          <Prose text={message} /> {severity !== "ok" && <span class="mlt-muted">[{code}]</span>}
        </div>
        {evidence && <div class="mlt-muted">{evidence}</div>}
        <Prose text={hint} />
      </div>
    </li>
  );
}

function Corrected({ text }: { text: string }) {
  const action = useAction();
  return (
    <section aria-label="Corrected spec">
      <div class="mlt-row">
        <b>Corrected spec</b>
        <button
          class="mlt-button"
          onClick={() => action.run(() => navigator.clipboard.writeText(text))}
        >
          Copy
        </button>
      </div>
      {action.problem && <Note problem={action.problem} fatal />}
      <pre class="mlt-spec">{text}</pre>
    </section>
  );
}
