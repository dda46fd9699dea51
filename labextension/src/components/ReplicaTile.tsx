import { counted } from "../format";
import type { Gauge, ReplicaView, Shares } from "../model";
import { StatusLabel } from "./parts";

const PARTS_OF_A_STEP = ["input", "compute", "exchange"] as const;
const NEAR_LIMIT = 0.85;

interface Props {
  replica: ReplicaView;
  role: string;
  onLog: () => void;
  /** Null when the replica cannot be asked for its stacks. */
  onStacks: (() => void) | null;
}

export function ReplicaTile({ replica, role, onLog, onStacks }: Props) {
  const details = [
    replica.devices || (replica.gpus.length ? `GPU ${replica.gpus.join(", ")}` : ""),
    replica.restarts ? counted(replica.restarts, "restart") : "",
    replica.reason,
    replica.node ? `on ${replica.node}` : "",
  ].filter(Boolean);
  return (
    <div class="mlt-tile-frame">
      <button class="mlt-tile" title={[...details, "Show its log"].join("\n")} onClick={onLog}>
        <b>{replica.name}</b> <StatusLabel status={replica.status} />
        <span class="mlt-muted">
          {[role, replica.speed, ...details].filter(Boolean).join(" · ")}
        </span>
        {!!replica.gauges?.length && <Gauges gauges={replica.gauges} />}
        {replica.shares && <StepShares shares={replica.shares} />}
      </button>
      {onStacks && (
        <button class="mlt-tile-link" title={`Where ${replica.name} is now`} onClick={onStacks}>
          Stacks
        </button>
      )}
    </div>
  );
}

/** Shows CPU and memory, each with a bar if it has a limit. */
function Gauges({ gauges }: { gauges: Gauge[] }) {
  return (
    <span class="mlt-gauges">
      {gauges.map(({ name, text, fraction }) => (
        <span key={name} class="mlt-gauge">
          <span class="mlt-muted">{name}</span> {text}{" "}
          {fraction !== null && (
            <span class="mlt-gauge-bar" aria-hidden="true">
              <span
                // Cores that are all in use are no cause for alarm.
                data-warns={name !== "CPU" && fraction >= NEAR_LIMIT}
                style={{ width: `${100 * Math.min(fraction, 1)}%` }}
              />
            </span>
          )}
        </span>
      ))}
    </span>
  );
}

/** Shows where the time of a step goes, as a bar with its legend. */
function StepShares({ shares }: { shares: Shares }) {
  return (
    <span class="mlt-shares">
      <span class="mlt-shares-bar" aria-hidden="true">
        {PARTS_OF_A_STEP.map((part) => (
          <span key={part} data-part={part} style={{ width: `${100 * shares[part]}%` }} />
        ))}
      </span>
      {PARTS_OF_A_STEP.map((part) => (
        <span key={part} class="mlt-share mlt-muted" data-part={part}>
          {part} {Math.round(100 * shares[part])}%{" "}
        </span>
      ))}
    </span>
  );
}
