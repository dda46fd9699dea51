// Only the rows in sight are drawn, so its cost does not depend on the number of trials.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Backend } from "../../backend";
import { duration, isFinal } from "../../format";
import type { TrialRow } from "../../model";
import { useAction } from "../hooks";
import { StatusLabel } from "../parts";
import type { Links } from "./plots";
import { shown, type Column, type Order } from "./rows";

const ROW_PIXELS = 28;
const VISIBLE_ROWS = 10;
const SPARE_ROWS = 8;
const WIDTHS: Record<string, number> = { trial: 108, status: 112, seconds: 66, reason: 150 };

interface Props extends Links {
  columns: Column[];
  order: Order | null;
  onOrder: (order: Order | null) => void;
  backendOf: (row: TrialRow) => Backend | undefined;
}

export function TrialTable(props: Props) {
  const { rows, columns, order, onOrder, opened } = props;
  const frame = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(0);
  const first = Math.max(Math.min(top, rows.length - VISIBLE_ROWS) - SPARE_ROWS, 0);
  const drawn = rows.slice(first, first + VISIBLE_ROWS + 2 * SPARE_ROWS);

  useLayoutEffect(() => frame.current?.scrollTo({ top: 0 }), [order]);
  useLayoutEffect(() => {
    const place = rows.findIndex((row) => row.key === opened);
    if (place >= 0 && (place < top || place >= top + VISIBLE_ROWS)) {
      frame.current?.scrollTo({ top: place * ROW_PIXELS });
    }
  }, [opened]);

  const sortBy = (column: string) => {
    if (order?.column !== column) onOrder({ column, descending: false });
    else if (!order.descending) onOrder({ column, descending: true });
    else onOrder(null);
  };
  const width = ({ id, name }: Column) => WIDTHS[id] ?? Math.max(8 * name.length + 30, 92);
  const spacer = (count: number) => (
    <tr aria-hidden style={{ height: `${count * ROW_PIXELS}px` }} />
  );
  return (
    <div
      class="mlt-trials"
      ref={frame}
      style={{ maxHeight: `${(VISIBLE_ROWS + 1) * ROW_PIXELS}px`, "--mlt-row": `${ROW_PIXELS}px` }}
      onScroll={(event) => setTop(Math.floor(event.currentTarget.scrollTop / ROW_PIXELS))}
      onKeyDown={moveFocus}
      onMouseLeave={() => props.onPoint(null)}
    >
      <table
        aria-label="Trials"
        aria-rowcount={rows.length + 1}
        style={{ minWidth: `${columns.reduce((sum, column) => sum + width(column), 0)}px` }}
      >
        <thead>
          <tr>
            {columns.map((column) => {
              const direction = order?.descending ? "descending" : "ascending";
              return (
                <th
                  key={column.id}
                  scope="col"
                  aria-sort={order?.column === column.id ? direction : undefined}
                  style={column.id === "reason" ? undefined : { width: `${width(column)}px` }}
                >
                  <button onClick={() => sortBy(column.id)}>{column.name}</button>
                </th>
              );
            })}
          </tr>
        </thead>
        <tbody>
          {spacer(first)}
          {drawn.map((row, index) => (
            <Row key={row.key} {...props} row={row} place={first + index} />
          ))}
          {spacer(rows.length - first - drawn.length)}
        </tbody>
      </table>
    </div>
  );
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

function Row(props: Props & { row: TrialRow; place: number }) {
  const { row, search, onPoint } = props;
  const isBest = row.key === search.best?.key;
  const content = ({ id, read }: Column) => {
    switch (id) {
      case "trial":
        return (
          <>
            <button
              class="mlt-link"
              aria-label={`Trial ${row.number}`}
              aria-expanded={row.key === props.opened}
            >
              {row.number}
            </button>
            {isBest && <span class="mlt-best"> ★ best</span>}
          </>
        );
      case "status":
        return <StatusLabel status={row.status} />;
      case "seconds":
        return row.seconds !== null && duration(row.seconds);
      case "reason":
        return <Reason row={row} backend={props.backendOf(row)} />;
      default:
        return shown(read(row));
    }
  };
  return (
    <tr
      aria-rowindex={props.place + 2}
      data-trial={row.number}
      data-best={isBest}
      data-marked={row.key === props.pointed || row.key === props.opened}
      onClick={() => props.onPick(row.key)}
      onMouseEnter={() => onPoint(row.key)}
      onFocusIn={() => onPoint(row.key)}
    >
      {props.columns.map((column) => (
        <td key={column.id} title={String(column.read(row) ?? "")}>
          {content(column)}
        </td>
      ))}
    </tr>
  );
}

/** Shows why a trial waits or has failed, with a button to stop it while it is active. */
function Reason({ row, backend }: { row: TrialRow; backend?: Backend }) {
  const action = useAction();
  const stop = isFinal(row.status) ? undefined : backend?.stop;
  return (
    <>
      {stop && (
        <button
          class="mlt-button"
          aria-label={`Stop trial ${row.number}`}
          disabled={action.busy}
          onClick={(event) => {
            event.stopPropagation();
            action.run(stop);
          }}
        >
          {action.busy ? "Stopping…" : "Stop"}
        </button>
      )}
      <span class="mlt-muted" title={action.problem?.message}>
        {action.problem?.message ?? row.reason}
      </span>
    </>
  );
}
