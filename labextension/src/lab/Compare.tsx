import { useMemo, useState } from "preact/hooks";
import { curveLayout, lastStep, refined, trace, useZoom } from "../components/Curves";
import { useAnswer } from "../components/hooks";
import { Check, Note, StatusLabel } from "../components/parts";
import { colour, Plot } from "../components/Plot";
import { CodeChanges } from "../components/Provenance";
import { mainMetrics } from "../format";
import type { ProvenanceView, RunView } from "../model";
import { Command, ConnectionNote, useLab, useRuns } from "./context";

const DASHES = ["solid", "dot", "dash", "dashdot"] as const;

export function Compare({ names }: { names: string[] }) {
  const lab = useLab();
  const states = useRuns(names);
  const views = names.flatMap((name) => states[name]?.view ?? []);
  const curves = views.flatMap((view) => view.curves);
  const metrics = [...new Set(curves.map(({ name }) => name))];
  const [chosen, setChosen] = useState<string | null>(null);
  const [logScale, setLogScale] = useState(false);
  const [onlyDifferences, setOnlyDifferences] = useState(false);
  const shared = curves.filter(({ name }) =>
    views.every((view) => view.curves.some((other) => other.name === name)),
  );
  const metric = chosen ?? mainMetrics(shared.length ? shared : curves).at(-1) ?? "";
  const [details, setZoom] = useZoom(
    curves,
    views.map(({ name }) => lab.server.backend(name)),
  );

  const plot = useMemo(() => {
    const traces = views.flatMap((view, index) => {
      const curve = view.curves.find(({ name }) => name === metric);
      const line = { color: colour(index), width: 2, dash: DASHES[index % DASHES.length] };
      return curve ? [{ ...trace(refined(curve, details?.[index]), view.name, index), line }] : [];
    });
    const layout = curveLayout(logScale, [metric], lastStep(curves));
    const legend = { orientation: "h", y: 1.12 } as const;
    return { traces, layout: { ...layout, height: 380, showlegend: true, legend } };
  }, [states, metric, logScale, details]);

  const shown = views.map(({ name }) => name);
  const askOfEach = () =>
    Promise.all(shown.map((name) => lab.server.backend(name).query("provenance", {})));
  const statuses = views.map(({ status }) => status);
  const { value: provenances = [] } = useAnswer(askOfEach, shown.join(), statuses);
  const ofProvenance = (title: string, read: (each: ProvenanceView) => Record<string, string>) => (
    <Section
      title={title}
      columns={provenances.map(read)}
      marksDifferences
      onlyDifferences={onlyDifferences}
    />
  );

  const lastValues = (view: RunView) =>
    Object.fromEntries(view.curves.map((curve) => [curve.name, curve.last]));
  const section = (
    title: string,
    read: (view: RunView) => Record<string, string>,
    marksDifferences = true,
  ) => (
    <Section title={title} columns={views.map(read)} {...{ marksDifferences, onlyDifferences }} />
  );
  return (
    <div class="mlt-page">
      <header class="mlt-row">
        <b class="mlt-name mlt-grow">Comparing {names.length} runs</b>
        <select
          aria-label="Metric"
          value={metric}
          onChange={(e) => setChosen(e.currentTarget.value)}
        >
          {metrics.map((name) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
        <Check label="Log scale" value={logScale} onChange={setLogScale} />
        <Check label="Only differences" value={onlyDifferences} onChange={setOnlyDifferences} />
      </header>
      <ConnectionNote />
      {names.map((name) => states[name]?.problem && <Note problem={states[name].problem} />)}
      {metric && <Plot label={`${metric} of each run`} {...plot} onZoom={setZoom} />}
      <table class="mlt-table">
        <thead>
          <tr>
            <td />
            {views.map(({ name, status }) => (
              <th scope="col" key={name}>
                <button class="mlt-link" onClick={() => lab.execute(Command.open, { name })}>
                  {name}
                </button>{" "}
                <StatusLabel status={status} />
              </th>
            ))}
          </tr>
        </thead>
        {section("Parameters", (view) => view.parameters)}
        {section("Options", (view) => view.options)}
        {section("Last values", lastValues, false)}
        {ofProvenance("Git", ({ commit }): Record<string, string> => (commit ? { commit } : {}))}
        {ofProvenance("Data", ({ data }) => data)}
        <Section
          title="Packages"
          columns={inAllRuns(provenances.map(({ packages }) => packages))}
          marksDifferences
          onlyDifferences
        />
      </table>
      {shown.slice(1).map((name) => (
        <Code key={name} from={shown[0]!} to={name} />
      ))}
    </div>
  );
}

/** Leaves out the packages that some run has not loaded, which is not a change of version. */
function inAllRuns(columns: Record<string, string>[]) {
  const recorded = columns.filter((column) => Object.keys(column).length);
  const isShared = ([name]: [string, string]) =>
    recorded.every((column) => Object.hasOwn(column, name));
  return columns.map((column) => Object.fromEntries(Object.entries(column).filter(isShared)));
}

/** Shows how the code of one run differs from that of the first, if it does. */
function Code({ from, to }: { from: string; to: string }) {
  const { server } = useLab();
  const ask = () => server.backend(to).query("code-changes", { from });
  const { value: lines } = useAnswer(ask, `${from} ${to}`);
  if (!lines?.length) return null;
  return (
    <>
      <p>
        <b>Code of {to}</b> <span class="mlt-count">differs</span>
      </p>
      <CodeChanges lines={lines} label={`Changes in the code of ${to}`} />
    </>
  );
}

interface SectionProps {
  title: string;
  columns: Record<string, string>[];
  marksDifferences: boolean;
  onlyDifferences: boolean;
}

function Section({ title, columns, marksDifferences, onlyDifferences }: SectionProps) {
  const maps = columns.map((column) => new Map(Object.entries(column)));
  const rows = [...new Set(columns.flatMap((column) => Object.keys(column)))]
    .map((name) => ({ name, values: maps.map((column) => column.get(name) ?? "–") }))
    .map((row) => ({ ...row, differs: new Set(row.values).size > 1 }))
    .filter(({ differs }) => differs || !onlyDifferences);
  if (!rows.length) return null;
  return (
    <tbody>
      <tr>
        <th scope="rowgroup" colSpan={columns.length + 1}>
          {title}
        </th>
      </tr>
      {rows.map(({ name, values, differs }) => (
        <tr key={name} data-differs={marksDifferences && differs}>
          <th scope="row">
            {name} {marksDifferences && differs && <span class="mlt-count">differs</span>}
          </th>
          {values.map((value) => (
            <td>{value}</td>
          ))}
        </tr>
      ))}
    </tbody>
  );
}
