import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import type { Backend } from "../../backend";
import { saveCsv, saveRowsOfCsv } from "../../csv";
import { counted } from "../../format";
import type { SearchView } from "../../model";
import { useAction } from "../hooks";
import { Check, Note, Prose } from "../parts";
import { brushText } from "./axes";
import { idsWithName } from "./columns";
import type { Selection } from "./selection";

interface Props {
  run: string;
  search: SearchView;
  selection: Selection;
  backend: Backend | null;
  children: ComponentChildren;
}

/** Shows what stands above the trial table: the filter, the brushes, the columns and the export. */
export function Toolbar({ run, search, selection, backend, children }: Props) {
  const { all, rows, allColumns, columns, columnOf } = selection;
  const [isChoosing, setChoosing] = useState(false);
  const [hasExportedSaved, setExportedSaved] = useState(false);
  const filter = useRef<HTMLInputElement>(null);
  const download = useAction();
  const isWhole = rows.length >= search.count;
  const lacksRows = all.length < search.count;
  const exportRows = async () => {
    const filename = `${run}-trials.csv`;
    if (!backend) {
      const ids = idsWithName(allColumns);
      saveCsv(filename, [ids, ...rows.map(({ fields }) => ids.map((id) => fields[id]))]);
      setExportedSaved(true);
    } else if (isWhole) {
      await backend.download({ trials: "csv" });
    } else {
      const numbers = rows.map(({ number }) => String(number));
      saveRowsOfCsv(filename, await backend.trialsCsv(), numbers);
    }
  };
  const problem = download.problem ?? selection.problem;
  return (
    <>
      <div class="mlt-row">
        <input
          type="search"
          class="mlt-trial-filter"
          ref={filter}
          aria-label="Filter trials"
          placeholder={`Filter: a word such as failed, or ${search.metric}<0.5`}
          value={selection.words}
          onInput={(event) => selection.setWords(event.currentTarget.value)}
        />
        {[...selection.brushes].map(([id, brush]) => (
          <button
            key={id}
            class="mlt-button mlt-brush-chip"
            title={`Remove the filter on ${id}: ${brushText(brush, columnOf(id))}`}
            onClick={() => {
              selection.setBrush(id, null);
              filter.current?.focus();
            }}
          >
            <span>
              {id}: {brushText(brush, columnOf(id))}
            </span>
            <span aria-hidden="true">×</span>
          </button>
        ))}
        <span class="mlt-muted" data-count>
          {rows.length < all.length && `${rows.length.toLocaleString()} of `}
          {counted(all.length, lacksRows && !backend ? "saved trial" : "trial")}
        </span>
        <button
          class="mlt-button"
          aria-expanded={isChoosing}
          onClick={() => setChoosing(!isChoosing)}
        >
          Columns
          {columns.length < allColumns.length && (
            <span class="mlt-count">{allColumns.length - columns.length} more</span>
          )}
        </button>
        <button
          class="mlt-button"
          disabled={!rows.length}
          title={isWhole ? "Every trial" : `The table's ${counted(rows.length, "row")}`}
          onClick={() => download.run(exportRows)}
        >
          Export CSV
        </button>
        {children}
      </div>
      {isChoosing && (
        <div class="mlt-columns" role="group" aria-label="Columns">
          {allColumns
            .filter(({ kind }) => !["trial", "status", "objective"].includes(kind))
            .map((column) => (
              <Check
                key={column.id}
                label={column.name}
                value={columns.includes(column)}
                onChange={(isShown) => selection.showColumn(column.id, isShown)}
              />
            ))}
        </div>
      )}
      {lacksRows && !backend && (
        <p class="mlt-muted mlt-kept">
          <Prose
            text={
              `The notebook has saved ${all.length} of the ${counted(search.count, "trial")}, and ` +
              `the table, the filter and the plots have only those. \`mltrain trials ${run}\` lists all.`
            }
          />
        </p>
      )}
      {hasExportedSaved && !backend && (
        <p class="mlt-muted" role="status">
          <Prose
            text={
              "The file has what the notebook has saved, in which long values are cut and metrics " +
              `may be missing. \`mltrain trials ${run} --csv\` gives them whole.`
            }
          />
        </p>
      )}
      {problem && <Note problem={problem} />}
    </>
  );
}
