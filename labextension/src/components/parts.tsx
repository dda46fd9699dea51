// The small components that every view shares.
import type { ComponentChildren } from "preact";
import type { Problem, Status } from "../model";

// Each status has a shape of its own, so colour is never the only sign.
const SHAPES: Record<Status | "Cached" | "Damaged", string> = {
  Pending: "M8 1.5a6.5 6.5 0 1 0 .01 0M8 4.5V8l2.3 1.6",
  Running: "M8 1.5a6.5 6.5 0 1 1-6.5 6.5",
  Succeeded: "M8 1.5a6.5 6.5 0 1 0 .01 0M5 8.2l2 2 4-4.2",
  Failed: "M8 1.5a6.5 6.5 0 1 0 .01 0M5.6 5.6l4.8 4.8m0-4.8l-4.8 4.8",
  Stopped: "M8 1.5a6.5 6.5 0 1 0 .01 0M6 6h4v4H6z",
  Skipped: "M3 4l4 4-4 4m5-8l4 4-4 4",
  Pruned: "M8 1.5a6.5 6.5 0 1 0 .01 0M5 8h6",
  Cached: "M2 8a6 6 0 1 0 1.8-4.3L2 5.5M2 2v3.5h3.5M5.8 8.2l1.6 1.6 3-3.2",
  Damaged: "M8 2l6.5 12h-13zM8 6.5V10m0 2v.1",
};

export function StatusIcon({ status }: { status: Status | "Cached" | null }) {
  const name = status ?? "Damaged";
  return (
    <svg class="mlt-icon" data-status={name} viewBox="0 0 16 16" role="img" aria-label={name}>
      <path d={SHAPES[name]} />
    </svg>
  );
}

export function StatusLabel({ status }: { status: Status | "Cached" }) {
  return (
    <span class="mlt-status">
      <span aria-hidden="true">
        <StatusIcon status={status} />
      </span>
      {status}
    </span>
  );
}

/** Shows text in which `backticks` mark code. */
export function Prose({ text }: { text: string }) {
  const parts = text.split("`");
  const backticksPairUp = parts.length % 2 === 1;
  if (!backticksPairUp) return <>{text}</>;
  return <>{parts.map((part, index) => (index % 2 ? <code>{part}</code> : part))}</>;
}

/** Shows a finding or an error, with its code and its hint. */
export function Note(props: { problem: Problem; fatal?: boolean; children?: ComponentChildren }) {
  const { code, message, hint } = props.problem;
  return (
    <div class="mlt-note" data-fatal={props.fatal} role={props.fatal ? "alert" : "status"}>
      <div>
        <b>{props.fatal ? "Error: " : "Note: "}</b>
        <Prose text={message} /> {code && <span class="mlt-muted">[{code}]</span>}
      </div>
      <div class="mlt-muted">
        <Prose text={hint} />
      </div>
      {props.children}
    </div>
  );
}

interface TabsProps<Name> {
  label: string;
  names: readonly Name[];
  current: Name;
  onChoose: (name: Name) => void;
  counts?: Record<string, number>;
}

export function Tabs<Name extends string>(props: TabsProps<Name>) {
  const { names, current, onChoose } = props;
  const onKeyDown = (event: KeyboardEvent) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    const next = (names.indexOf(current) + move + names.length) % names.length;
    onChoose(names[next]!);
    ((event.currentTarget as HTMLElement).children[next] as HTMLElement).focus();
    event.preventDefault();
  };
  return (
    <div class="mlt-tabs" role="tablist" aria-label={props.label} onKeyDown={onKeyDown}>
      {names.map((name) => (
        <button
          key={name}
          role="tab"
          aria-selected={name === current}
          tabIndex={name === current ? 0 : -1}
          onClick={() => onChoose(name)}
        >
          {name}
          {!!props.counts?.[name] && <span class="mlt-count">{props.counts[name]}</span>}
        </button>
      ))}
    </div>
  );
}

export function Check(props: { label: string; value: boolean; onChange: (on: boolean) => void }) {
  return (
    <label class="mlt-check">
      <input
        type="checkbox"
        checked={props.value}
        onChange={(event) => props.onChange(event.currentTarget.checked)}
      />
      {props.label}
    </label>
  );
}

/** Shows a table of names and values. */
export function Facts({ title, rows }: { title: string; rows: [string, ComponentChildren][] }) {
  return (
    <table class="mlt-facts">
      <caption>{title}</caption>
      <tbody>
        {rows.map(([name, value]) => (
          <tr key={name}>
            <th scope="row">{name}</th>
            <td>{value}</td>
          </tr>
        ))}
        {!rows.length && (
          <tr>
            <td class="mlt-muted">None</td>
          </tr>
        )}
      </tbody>
    </table>
  );
}

/** Returns rows for `Facts` whose values are shown as code. */
export const asCode = (values: Record<string, string>) =>
  Object.entries(values).map(([name, text]): [string, ComponentChildren] => [
    name,
    <code>{text}</code>,
  ]);
