import { RunCurves } from "../components/Curves";
import { useAnswer, useTicks } from "../components/hooks";
import { Note } from "../components/parts";
import { CodeChanges } from "../components/Provenance";
import { problemOf } from "../backend";
import { counted, isFinal } from "../format";
import type { ComparedRun, Problem, RunView } from "../model";
import { CompareTable, type Compared } from "./CompareTable";
import { ConnectionNote, useLab, useRuns } from "./context";

const REFRESH_MILLISECONDS = 2000;
const MOST_OPEN_DIFFS = 2;

const isDeletion = ({ code }: Problem) => code === "no-such-run";

export function Compare({ names }: { names: string[] }) {
  const { server } = useLab();
  const states = useRuns(names);
  const views = names.flatMap((name) => (states[name]?.problem ? [] : (states[name]?.view ?? [])));
  const { runs, problem } = useCompared(views);

  const parts = runs.flatMap(({ view, values }) =>
    Object.entries(values.parts).map(([name, title]) => ({ name, title, run: view.name })),
  );
  const partStates = useRuns(parts.map(({ name }) => name));
  const lines = parts.map(({ name, title, run }) => ({
    name,
    label: title ? `${run} › ${title}` : run,
    curves: partStates[name]?.view?.curves ?? [],
    backend: server.backend(name),
  }));

  const leftOut = names.filter((name) => states[name]?.problem);
  const [first, ...others] = runs.map(({ view }) => view.name);
  return (
    <div class="mlt-page mlt-compare">
      <h2 class="mlt-name">Comparing {counted(names.length - leftOut.length, "run")}</h2>
      <ConnectionNote />
      {leftOut.map((name) => {
        const refusal = states[name]!.problem!;
        const why = isDeletion(refusal) ? `${name} has been deleted.` : refusal.message;
        return <Note key={name} problem={{ code: "", message: why, hint: "It is left out." }} />;
      })}
      {problem && <Note problem={problem} fatal />}
      {parts.map(({ name }) => {
        const message = partStates[name]?.problem?.message;
        const hint = `The curves of ${name} may be missing.`;
        return message && <Note key={name} problem={{ code: "", message, hint }} />;
      })}
      {!runs.length && !problem && leftOut.length < names.length && (
        <p class="mlt-empty">Loading…</p>
      )}
      {runs.length > 0 && <CompareTable runs={runs} runOfEachLine={parts.map(({ run }) => run)} />}
      {lines.some(({ curves }) => curves.length) && <RunCurves runs={lines} />}
      {others.map((name) => (
        <Code key={name} from={first!} to={name} isOpen={others.length <= MOST_OPEN_DIFFS} />
      ))}
    </div>
  );
}

/** Adds to each view what the server knows beyond it, and keeps that current. */
function useCompared(views: RunView[]) {
  const { server } = useLab();
  const isActive = views.some(({ status }) => !isFinal(status));
  useTicks(isActive ? REFRESH_MILLISECONDS : null);
  const tick = isActive ? Math.floor(Date.now() / REFRESH_MILLISECONDS) : null;
  const version = views.map(({ name, status }) => [name, status]);

  /** Asks the same of each run. One that has just been deleted is refused, and left out. */
  async function askEach<T>(ask: (name: string) => Promise<T>): Promise<Map<string, T>> {
    const answers = new Map<string, T>();
    const askOne = async ({ name }: RunView) => {
      try {
        answers.set(name, await ask(name));
      } catch (error) {
        if (!isDeletion(problemOf(error))) throw error;
      }
    };
    await Promise.all(views.map(askOne));
    return answers;
  }
  const askValues = () => askEach((name) => server.call<ComparedRun>("GET", name, "compared"));
  const askProvenances = () => askEach((name) => server.backend(name).query("provenance", {}));
  const compared = useAnswer(askValues, "values", [version, tick]);
  const provenances = useAnswer(askProvenances, "provenances", version);

  const runs = views.flatMap((view): Compared[] => {
    const values = compared.value?.get(view.name);
    return values ? [{ view, values, provenance: provenances.value?.get(view.name) }] : [];
  });
  return { runs, problem: compared.problem ?? provenances.problem };
}

/** Shows how the code of one run differs from that of the first, if it does. */
function Code({ from, to, isOpen }: { from: string; to: string; isOpen: boolean }) {
  const { server } = useLab();
  const ask = () => server.backend(to).query("code-changes", { from });
  const { value: lines, problem } = useAnswer(ask, `${from} ${to}`);
  if (problem && !isDeletion(problem)) return <Note problem={problem} />;
  if (!lines?.length) return null;
  return (
    <details open={isOpen}>
      <summary>
        <b>Code of {to}</b> <span class="mlt-count">differs from {from}</span>
      </summary>
      <CodeChanges lines={lines} label={`Changes in the code of ${to}`} />
    </details>
  );
}
