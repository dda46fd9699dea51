// Chooses which parameters and metrics the table of runs shows.
import { useState } from "preact/hooks";
import { Check } from "../components/parts";
import type { RunColumn } from "../model";
import { useStore } from "../store";
import { useLab } from "./context";

export const GROUPS = { metrics: "Metrics", params: "Parameters" };

const MOST_AT_FIRST = 8; // of each group

/**
 * Returns the metrics and then the parameters. Unless the user has chosen otherwise, they are those
 * that the filter or the order names, and the first others, with those that vary in front.
 */
export function shownColumns(columns: RunColumn[], chosen: Record<string, boolean>): RunColumn[] {
  return Object.keys(GROUPS).flatMap((group) =>
    columns
      .filter((column) => column.group === group)
      .sort((a, b) => Number(b.varies) - Number(a.varies) || a.name.localeCompare(b.name))
      .filter(({ name, is_asked_for }, place) =>
        Object.hasOwn(chosen, name) ? chosen[name] : is_asked_for || place < MOST_AT_FIRST,
      ),
  );
}

export function ColumnPicker({ columns }: { columns: RunColumn[] }) {
  const { table } = useLab();
  const chosen = useStore(table).columns;
  const [isOpen, setOpen] = useState(false);
  const [word, setWord] = useState("");
  const shown = new Set(shownColumns(columns, chosen));
  const found = columns
    .filter(({ name }) => name.toLowerCase().includes(word.trim().toLowerCase()))
    .sort((a, b) => a.name.localeCompare(b.name));
  const choose = (those: RunColumn[], isShown: boolean) => {
    const changes = Object.fromEntries(those.map(({ name }) => [name, isShown]));
    table.change({ columns: { ...chosen, ...changes } });
  };
  return (
    <div
      class="mlt-column-picker"
      onKeyDown={(event) => {
        if (event.key === "Escape") setOpen(false);
      }}
      onFocusOut={({ currentTarget, relatedTarget }) => {
        if (relatedTarget && !currentTarget.contains(relatedTarget as Node)) setOpen(false);
      }}
    >
      <button class="mlt-button" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        Columns <span class="mlt-count">{`${shown.size} of ${columns.length}`}</span>
      </button>
      {isOpen && (
        <div role="group" aria-label="Columns" tabIndex={-1}>
          <input
            type="search"
            aria-label="Find a column"
            placeholder="Find a column"
            value={word}
            onInput={(event) => setWord(event.currentTarget.value)}
          />
          <div class="mlt-row">
            <button class="mlt-link" onClick={() => choose(found, true)}>
              Show all
            </button>
            <button class="mlt-link" onClick={() => choose(found, false)}>
              Hide all
            </button>
            <button class="mlt-link" onClick={() => table.change({ columns: {} })}>
              Reset
            </button>
          </div>
          {Object.entries(GROUPS).map(([group, title]) => (
            <fieldset key={group}>
              <legend>{title}</legend>
              {found
                .filter((column) => column.group === group)
                .map((column) => (
                  <Check
                    key={column.name}
                    label={column.name}
                    value={shown.has(column)}
                    onChange={(isShown) => choose([column], isShown)}
                  />
                ))}
            </fieldset>
          ))}
        </div>
      )}
    </div>
  );
}
