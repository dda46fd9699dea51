import { useState } from "preact/hooks";
import type { Backend } from "../backend";
import type { RunView } from "../model";
import { useAnswer } from "./hooks";
import { Note } from "./parts";

interface Props {
  view: RunView;
  backend: Backend;
  replica: string;
  onReplica: (name: string) => void;
}

/** Shows where a replica's threads were when it was asked. It asks again only when told to. */
export function Stacks({ view, backend, replica, onReplica }: Props) {
  const [refreshes, setRefreshes] = useState(0);
  const { value, problem } = useAnswer(
    () => backend.query("stacks", { replica }),
    JSON.stringify([replica, refreshes]),
  );
  return (
    <>
      <div class="mlt-row">
        <select
          aria-label="Replica"
          value={replica}
          onChange={(event) => onReplica(event.currentTarget.value)}
        >
          {view.replicas.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <button class="mlt-button" onClick={() => setRefreshes(refreshes + 1)}>
          Ask again
        </button>
      </div>
      {problem ? (
        <Note problem={problem} fatal />
      ) : (
        <pre class="mlt-log" role="group" tabIndex={0} aria-label={`Stacks of ${replica}`}>
          {value?.[replica] ?? <span class="mlt-muted">Asking {replica}…</span>}
        </pre>
      )}
    </>
  );
}
