// The values of the runs in Compare, side by side.
import { useState } from "preact/hooks";
import { Swatch } from "../components/curves/Cursor";
import { colour, mark } from "../components/palette";
import { Check, StatusLabel } from "../components/parts";
import { saveCsv } from "../csv";
import { duration, moment, rounded } from "../format";
import type { ComparedRun, ProvenanceView, RunView } from "../model";
import { Command, useLab } from "./context";

export interface Compared {
  view: RunView;
  values: ComparedRun;
  provenance?: ProvenanceView;
}

type Texts = Record<string, string>;

interface Row {
  name: string;
  /** One for each run, and undefined where it has none. */
  values: (string | undefined)[];
  differs: boolean;
}

interface Section {
  title: string;
  rows: Row[];
  /** Results differ as a rule, so they are not marked. */
  isResult?: boolean;
  /** Only numbers are rounded: a parameter, a version or a digest may just look like one. */
  hasOnlyNumbers?: boolean;
}

const MOST_EQUAL_ROWS = 8; // with more, they are hidden at first

export function CompareTable(props: { runs: Compared[]; runOfEachLine: string[] }) {
  const { runs, runOfEachLine } = props;
  const lab = useLab();
  const [chosen, setChosen] = useState<boolean | null>(null);
  const sections = sectionsOf(runs);
  const equalRows = sections.flatMap(({ rows }) => rows).filter(({ differs }) => !differs);
  const onlyDifferences = chosen ?? equalRows.length > MOST_EQUAL_ROWS;

  const download = () =>
    saveCsv("comparison.csv", [
      ["section", "name", ...runs.map(({ view }) => view.name)],
      ...sections.flatMap(({ title, rows }) => rows.map((row) => [title, row.name, ...row.values])),
    ]);
  return (
    <>
      <div class="mlt-row">
        <Check label="Only differences" value={onlyDifferences} onChange={setChosen} />
        <span class="mlt-muted mlt-grow">
          {onlyDifferences && equalRows.length > 0 && `Equal rows hidden: ${equalRows.length}`}
        </span>
        <button class="mlt-button" onClick={download}>
          Export CSV
        </button>
      </div>
      <div class="mlt-sheet" tabIndex={0} role="region" aria-label="Values of the runs">
        <table>
          <thead>
            <tr>
              <td class="mlt-pinned" />
              {runs.map(({ view: { name, status } }) => (
                <th scope="col" key={name}>
                  <button class="mlt-link" onClick={() => lab.execute(Command.open, { name })}>
                    {name}
                  </button>
                  <div>
                    <StatusLabel status={status} />
                    {runOfEachLine.map(
                      (run, line) =>
                        run === name && (
                          <Swatch colour={colour(line)} dash="solid" mark={mark(line)} />
                        ),
                    )}
                  </div>
                </th>
              ))}
            </tr>
          </thead>
          {sections.map((section) => (
            <Rows key={section.title} {...{ section, onlyDifferences }} />
          ))}
        </table>
      </div>
    </>
  );
}

function Rows({ section, onlyDifferences }: { section: Section; onlyDifferences: boolean }) {
  const { title, isResult, hasOnlyNumbers } = section;
  const rows = section.rows.filter(({ differs }) => differs || !onlyDifferences);
  if (!rows.length) return null;
  return (
    <tbody>
      <tr>
        <th scope="rowgroup" class="mlt-pinned">
          {title}
        </th>
        <td colSpan={rows[0]!.values.length} />
      </tr>
      {rows.map(({ name, values, differs }) => (
        <tr key={name} data-differs={differs && !isResult}>
          <th scope="row" class="mlt-pinned">
            {name} {differs && !isResult && <span class="mlt-count">differs</span>}
          </th>
          {(hasOnlyNumbers ? shown(values) : values).map((text, index) => (
            <td title={values[index]}>{text ?? "–"}</td>
          ))}
        </tr>
      ))}
    </tbody>
  );
}

/** Returns a row's values with as few digits as keep different ones apart. */
function shown(values: Row["values"]): string[] {
  const whole = values.map((value) => value ?? "–");
  const forms = [4, 6, 8, 12].map((digits) => whole.map((text) => rounded(text, digits)));
  return forms.find((short) => new Set(short).size === new Set(whole).size) ?? whole;
}

function sectionsOf(runs: Compared[]): Section[] {
  const rows = (read: (run: Compared) => Texts | undefined) =>
    rowsOf(runs.map((run) => read(run) ?? {}));
  const recorded = runs.map(({ provenance }) => Object.keys(provenance?.packages ?? {}).length > 0);
  // A package that some run has not loaded is no change of version.
  const isOtherVersion = ({ values }: Row) =>
    values.every((value, index) => value || !recorded[index]) &&
    new Set(values.filter(Boolean)).size > 1;
  return [
    { title: "Parameters", rows: rows(({ values }) => values.parameters) },
    {
      title: "Last values",
      rows: rows(({ values }) => values.metrics),
      isResult: true,
      hasOnlyNumbers: true,
    },
    { title: "Options", rows: rows(({ view }) => view.options) },
    { title: "Git", rows: rows(({ provenance }) => present({ commit: provenance?.commit })) },
    { title: "Data", rows: rows(({ provenance }) => provenance?.data) },
    {
      title: "Packages",
      rows: rows(({ provenance }) => provenance?.packages).filter(isOtherVersion),
    },
    { title: "Run", rows: rows(factsOf), isResult: true },
  ];
}

const factsOf = ({ view, values }: Compared) =>
  present({
    Created: moment(view.created),
    Time: duration(view.elapsed),
    Tags: values.tags.join(", "),
    Description: view.description,
  });

function present(texts: Record<string, string | null | undefined>): Texts {
  return Object.fromEntries(Object.entries(texts).filter(([, text]) => text)) as Texts;
}

/** Returns a row for each name that any run has, with those that differ first. */
function rowsOf(columns: Texts[]): Row[] {
  const maps = columns.map((column) => new Map(Object.entries(column)));
  return [...new Set(columns.flatMap((column) => Object.keys(column)))]
    .map((name) => {
      const values = maps.map((map) => map.get(name));
      return { name, values, differs: new Set(values).size > 1 };
    })
    .sort((a, b) => Number(b.differs) - Number(a.differs));
}
