// Only the rows in sight are drawn, so its cost does not depend on the number of trials.
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { duration, isFinal } from "../../format";
import type { TrialRow } from "../../model";
import { useTicks } from "../hooks";
import { StatusIcon } from "../parts";
import { useSize } from "../size";
import { shortened, type Column } from "./columns";
import type { Line, Links } from "./links";
import { secondsNow, type Order } from "./rows";
import { useSteadyRows } from "./steady";

const ROW_PIXELS = 28;
const USUAL_ROWS = 10;
const SPARE_ROWS = 8;
const CHARACTER_EMS = 0.6;
const PADDING_EMS = 1.1;
const LONGEST = { heading: 28, cell: 32, reason: 64 };

interface Props extends Links {
  /** Every row, whether or not it passes the filter. */
  all: TrialRow[];
  /** Changes when the user filters or sorts. */
  query: unknown;
  order: Order | null;
  onOrder: (order: Order | null) => void;
  /** The trials that the user has asked to stop. */
  stopping: Set<string>;
  onStop: ((row: TrialRow) => void) | null;
  /** Stands in the place of the rows. */
  children?: ComponentChildren;
}

/** A column with what depends on all its cells. */
interface Fitted extends Column {
  heading: string;
  /** The short form of each text that is too long. */
  short: Map<string, string>;
  /** In em. */
  width: number;
}

export function TrialTable(props: Props) {
  const { all, order, onOrder, opened } = props;
  const frame = useRef<HTMLDivElement>(null);
  const [rows, holdRows] = useSteadyRows(props, frame);
  const allHaveFailed = rows.length > 0 && rows.every(({ status }) => status === "Failed");
  const columns = useMemo(() => {
    // Of failed trials, the cause is what one looks for.
    const leads = ({ kind }: Column) => isPinned(kind) || (allHaveFailed && kind === "reason");
    return fitted(props.columns, all).sort((a, b) => Number(leads(b)) - Number(leads(a)));
  }, [props.columns, all, allHaveFailed]);
  useTicks(props.onStop ? 1000 : null); // for the times of running trials
  const inSight = Math.max(Math.floor(useSize(frame).height / ROW_PIXELS) - 1, USUAL_ROWS);
  const [top, setTop] = useState(0);
  const first = Math.max(Math.min(top, rows.length - inSight) - SPARE_ROWS, 0);
  const drawn = rows.slice(first, first + inSight + 2 * SPARE_ROWS);

  useLayoutEffect(() => void frame.current?.scrollTo({ top: 0 }), [props.query]);
  useLayoutEffect(() => {
    const place = rows.findIndex((row) => row.key === opened);
    if (place >= 0 && (place < top || place >= top + inSight)) {
      frame.current?.scrollTo({ top: place * ROW_PIXELS });
    }
  }, [opened]);

  const sortBy = (column: string) => {
    if (order?.column !== column) onOrder({ column, descending: false });
    else if (!order.descending) onOrder({ column, descending: true });
    else onOrder(null);
  };
  const spacer = (count: number) => (
    <tr aria-hidden style={{ height: `${count * ROW_PIXELS}px` }} />
  );
  return (
    <div
      class="mlt-trials"
      ref={frame}
      tabIndex={-1}
      data-can-stop={!!props.onStop}
      style={{
        "--mlt-row": `${ROW_PIXELS}px`,
        // Its height does not follow the filter, so the plots under it stay where they are.
        "--mlt-rows": Math.min(props.search.count, USUAL_ROWS) + 1,
        "--mlt-columns": `${columns.reduce((sum, { width }) => sum + width, 0)}em`,
      }}
      onScroll={(event) => setTop(Math.floor(event.currentTarget.scrollTop / ROW_PIXELS))}
      onKeyDown={moveFocus}
      onMouseLeave={() => props.onPoint(null)}
      onFocusOut={() => props.onPoint(null)}
    >
      <table aria-label="Trials" aria-rowcount={rows.length + 1}>
        <thead>
          <tr>
            {columns.map(({ id, kind, name, heading, width }) => {
              const direction = order?.descending ? "descending" : "ascending";
              return (
                <th
                  key={id}
                  scope="col"
                  data-column={kind}
                  aria-sort={order?.column === id ? direction : undefined}
                  style={width && kind !== "reason" ? { width: `${width}em` } : undefined}
                >
                  <button title={name} onClick={() => sortBy(id)}>
                    {heading}
                  </button>
                </th>
              );
            })}
          </tr>
        </thead>
        <tbody onPointerMove={holdRows} onPointerDown={holdRows}>
          {spacer(first)}
          {drawn.map((row, index) => (
            <Row key={row.key} {...props} columns={columns} row={row} place={first + index} />
          ))}
          {spacer(rows.length - first - drawn.length)}
        </tbody>
      </table>
      {props.children}
    </div>
  );
}

const isPinned = (kind: Column["kind"]) => kind === "trial" || kind === "status";

/** Makes each column as wide as its cells. The style sheet has the widths of the first two. */
function fitted(columns: Column[], rows: TrialRow[]): Fitted[] {
  const headings = shortened(
    columns.map(({ name }) => name),
    LONGEST.heading,
  );
  return columns.map((column) => {
    const heading = headings.get(column.name)!;
    const texts = rows.flatMap((row) =>
      column.dimension?.has_text || typeof column.read(row) === "string" ? column.text(row) : [],
    );
    const short = shortened(column.kind === "parameter" ? texts : [], LONGEST.cell);
    // Numbers have a width that suits any, so that columns stay still while trials come in.
    const usual = column.kind === "seconds" ? 7 : 10;
    const longest = texts.reduce((most, text) => Math.max(most, text.length), usual);
    const limit = column.kind === "reason" ? LONGEST.reason : LONGEST.cell;
    const length = Math.max(
      Math.min(Math.max(longest, digits(column, rows)), limit),
      heading.length + 2,
    );
    return {
      ...column,
      heading,
      short,
      width: isPinned(column.kind) ? 0 : length * CHARACTER_EMS + PADDING_EMS,
    };
  });
}

/** Returns the length of the column's largest number, whose whole digits must all be seen. */
function digits(column: Column, rows: TrialRow[]): number {
  const size = (row?: TrialRow) => (row ? Math.abs(Number(column.read(row))) || 0 : -1);
  const largest = rows.reduce((a, b) => (size(b) > size(a) ? b : a), rows[0]!);
  return largest ? column.text(largest).length + 2 : 0;
}

/** Moves the focus to the row above or below, on an arrow key. */
function moveFocus(event: KeyboardEvent): void {
  const row = (event.target as Element).closest("tr");
  const next = { ArrowUp: row?.previousElementSibling, ArrowDown: row?.nextElementSibling };
  const button = next[event.key as keyof typeof next]?.querySelector("button");
  if (!button) return;
  button.focus();
  event.preventDefault();
}

function Row(props: Omit<Props, "columns"> & { columns: Fitted[]; row: TrialRow; place: number }) {
  const { row, search, onPoint } = props;
  const isBest = row.key === search.best?.key;
  const isStopping = props.stopping.has(row.key);
  const cell = (column: Fitted) => {
    const text = column.text(row);
    switch (column.kind) {
      case "trial":
        return (
          <>
            {props.lines.size > 0 && <Swatch line={props.lines.get(row.key)} />}
            <button
              class="mlt-link"
              aria-label={`Trial ${row.number}`}
              aria-expanded={row.key === props.opened}
            >
              {row.number}
            </button>
            {isBest && (
              <span class="mlt-best" role="img" aria-label="The best" title="The best trial">
                ★
              </span>
            )}
          </>
        );
      case "status":
        return <Status row={row} isStopping={isStopping} onStop={props.onStop} />;
      case "seconds":
        return props.onStop && row.status === "Running" ? duration(secondsNow(row)) : text;
      default:
        return column.short.get(text) ?? text;
    }
  };
  const onClick = (event: MouseEvent) => {
    // Neither a second click on Stop nor selecting a value to copy opens the trial.
    const isOnStop = isStopping && (event.target as Element).closest('[data-column="status"]');
    const isSelecting =
      getSelection()?.containsNode(event.currentTarget as Node, true) &&
      !getSelection()!.isCollapsed;
    if (!isOnStop && !(isSelecting && event.detail)) props.onPick(row.key);
  };
  return (
    <tr
      aria-rowindex={props.place + 2}
      data-trial={row.number}
      data-best={isBest}
      data-marked={row.key === props.pointed || row.key === props.opened}
      onClick={onClick}
      onMouseEnter={() => onPoint(row.key)}
      onFocusIn={() => onPoint(row.key)}
    >
      {props.columns.map((column) => (
        <td key={column.id} data-column={column.kind} title={row.fields[column.id]}>
          {cell(column)}
        </td>
      ))}
    </tr>
  );
}

/** Shows how a trial's curve is drawn, so that the table is the plot's legend. */
function Swatch({ line }: { line?: Line }) {
  const style =
    line && `border-top:3px ${line.dash === "solid" ? "solid" : "dotted"} ${line.color}`;
  return <i class="mlt-trial-line" style={style} />;
}

function Status(props: { row: TrialRow; isStopping: boolean; onStop: Props["onStop"] }) {
  const { row, isStopping, onStop } = props;
  const isActive = !isFinal(row.status);
  return (
    <span class="mlt-trial-status" title={row.reason || undefined}>
      <StatusIcon status={row.status} />
      <span aria-hidden="true">{isStopping && isActive ? "Stopping" : row.status}</span>
      {onStop && isActive && (
        <button
          class="mlt-button"
          aria-label={`Stop trial ${row.number}`}
          aria-disabled={isStopping}
          onClick={(event) => {
            event.stopPropagation();
            if (!isStopping) onStop(row);
          }}
        >
          Stop
        </button>
      )}
    </span>
  );
}
