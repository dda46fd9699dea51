// One page of the table of runs. Its headings and its names stay in sight as it scrolls.
import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import { Prose, StatusIcon } from "../components/parts";
import { ago, bytes, cellText, duration, moment } from "../format";
import type { RunColumn, RunTableRow } from "../model";
import { useStore } from "../store";
import { GROUPS } from "./ColumnPicker";
import { Command, useLab } from "./context";

interface Props {
  rows: RunTableRow[];
  columns: RunColumn[];
  /** The filter is wrong, so these are the rows of an earlier one. */
  isStale: boolean;
  ticked: ReadonlySet<string>;
  onTick: (ticked: ReadonlySet<string>) => void;
}

/** The headings around the parameters and the metrics, by column. */
const BEFORE = { status: "Status", created: "Created", seconds: "Time", tags: "Tags" };
const AFTER = { size: "Size", description: "Description" };
const KINDS: Record<string, string> = { experiment: "search", pipeline: "pipeline" };

export function RunsTable({ rows, columns, isStale, ticked, onTick }: Props) {
  const names = rows.map(({ summary }) => summary.name);
  const tick = (those: string[], isTicked: boolean) =>
    onTick(
      new Set(
        isTicked ? [...ticked, ...those] : [...ticked].filter((name) => !those.includes(name)),
      ),
    );
  const lastClicked = useRef("");
  /** With Shift, a click covers the rows from the one that was clicked before. */
  const onClick = (place: number, event: MouseEvent) => {
    const earlier = names.indexOf(lastClicked.current);
    const from = event.shiftKey && earlier >= 0 ? earlier : place;
    lastClicked.current = names[place]!;
    tick(names.slice(Math.min(from, place), Math.max(from, place) + 1), !ticked.has(names[place]!));
  };
  const tickedHere = names.filter((name) => ticked.has(name)).length;
  const headings = (titles: Record<string, string>) =>
    Object.entries(titles).map(([column, title]) => (
      <Heading key={column} {...{ column, title }} />
    ));
  return (
    <div class="mlt-sheet" inert={isStale}>
      <table aria-label="Runs">
        <thead>
          <tr>
            <td class="mlt-pinned" />
            <td colSpan={Object.keys(BEFORE).length} />
            {Object.entries(GROUPS).map(([group, title]) => {
              const count = columns.filter((column) => column.group === group).length;
              return (
                count > 0 && (
                  <th key={group} scope="colgroup" colSpan={count}>
                    {title}
                  </th>
                )
              );
            })}
            <td colSpan={Object.keys(AFTER).length} />
          </tr>
          <tr>
            <Heading column="name" title="Run">
              <input
                type="checkbox"
                aria-label="Tick all on this page"
                checked={tickedHere === names.length}
                indeterminate={tickedHere > 0 && tickedHere < names.length}
                onChange={(event) => tick(names, event.currentTarget.checked)}
              />
            </Heading>
            {headings(BEFORE)}
            {columns.map(({ name }) => (
              <Heading key={name} column={name} title={name} />
            ))}
            {headings(AFTER)}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, place) => (
            <Row
              key={row.summary.name}
              {...{ row, columns }}
              isTicked={ticked.has(row.summary.name)}
              onTick={(event) => onClick(place, event)}
            />
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** A click sorts from the lowest value, the next from the highest, and the third by time again. */
function Heading(props: { column: string; title: string; children?: ComponentChildren }) {
  const { column, title } = props;
  const { table } = useLab();
  const { sort, reverse } = useStore(table);
  const isSorted = sort === column;
  const isDescending = isSorted ? reverse : !sort && column === "created";
  const onClick = () =>
    table.change({ sort: isSorted && reverse ? "" : column, reverse: isSorted && !reverse });
  return (
    <th
      scope="col"
      class={column === "name" ? "mlt-pinned" : undefined}
      aria-sort={isDescending ? "descending" : isSorted ? "ascending" : undefined}
    >
      {props.children}
      <button aria-label={title} onClick={onClick}>
        {title.split(/(?<=[./])/).flatMap((part) => [part, <wbr />])}
      </button>
    </th>
  );
}

interface RowProps {
  row: RunTableRow;
  columns: RunColumn[];
  isTicked: boolean;
  onTick: (event: MouseEvent) => void;
}

function Row({ row, columns, isTicked, onTick }: RowProps) {
  const { name, status, created, tags, size, description, headline } = row.summary;
  const lab = useLab();
  const narrowTo = (term: string) =>
    lab.table.change({ filter: `${lab.table.value.filter} ${term}`.trim() });
  const isBroken = status === "Failed" || status === null;
  return (
    <tr data-run={name} data-ticked={isTicked}>
      <th scope="row" class="mlt-pinned">
        <div>
          <input type="checkbox" aria-label={`Tick ${name}`} checked={isTicked} onClick={onTick} />
          <button class="mlt-link" onClick={() => lab.execute(Command.open, { name })}>
            {name}
          </button>
        </div>
      </th>
      <td title={headline.replaceAll("`", "")}>
        <span class="mlt-status">
          <span aria-hidden="true">
            <StatusIcon status={status} />
          </span>
          {status ?? "Damaged"}
        </span>
        {KINDS[row.kind] && <span class="mlt-count">{KINDS[row.kind]}</span>}
      </td>
      <td title={moment(created)}>{ago(created)}</td>
      <td>{status && duration(row.seconds)}</td>
      <td>
        {tags.map((tag) => (
          <button
            key={tag}
            class="mlt-tag"
            title="Show the runs with this tag"
            onClick={() => narrowTo(`tag=${tag}`)}
          >
            {tag}
          </button>
        ))}
      </td>
      {columns.map((column) => {
        const text = Object.hasOwn(row.cells, column.name) ? row.cells[column.name]! : "";
        return (
          <td key={column.name} title={text}>
            {cellText(text, column)}
          </td>
        );
      })}
      <td>{size !== null && bytes(size)}</td>
      <td title={description ?? ""}>
        {description}
        {isBroken && (
          <span class="mlt-muted" title={headline.replaceAll("`", "")}>
            {description && " · "}
            <Prose text={headline} />
          </span>
        )}
      </td>
    </tr>
  );
}
