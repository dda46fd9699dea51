import type { NodeView } from "../../model";
import type { Names } from "../../names";
import { Name } from "../Name";
import { StatusIcon } from "../parts";

const POINT_PIXELS = 10;
const OFFSETS_OF_A_LOOP = [8, 4, 0];

interface Props {
  node: NodeView;
  titles: Names;
  size: [number, number];
  isChosen: boolean;
  onClick: () => void;
}

/** Shows a step in the graph. One with a condition has pointed sides, and a loop is a stack. */
export function StepNode({ node, titles, size: [width, height], isChosen, onClick }: Props) {
  const isLoop = node.kind === "each";
  const shapes = [node.when && "condition", isLoop && "loop"].filter(Boolean);
  const inset = node.when ? POINT_PIXELS : 0;
  const outline = `M${inset} 0H${width - inset}l${inset} ${height / 2}L${width - inset} ${height}H${inset}L0 ${height / 2}z`;
  const tooltip = [
    node.title,
    node.when && `Runs if ${node.when}`,
    isLoop && "Runs once for each item",
    node.details?.reason || node.details?.cache,
  ];
  return (
    <button
      class="mlt-node"
      data-node={node.title}
      data-status={node.status}
      data-shape={shapes.join(" ") || undefined}
      aria-pressed={isChosen}
      title={tooltip.filter(Boolean).join("\n")}
      style={`left:${node.place[0]}px;top:${node.place[1]}px;width:${width}px;height:${height}px`}
      onClick={onClick}
    >
      {shapes.length > 0 && (
        <svg class="mlt-outline" {...{ width, height }} aria-hidden="true">
          {(isLoop ? OFFSETS_OF_A_LOOP : [0]).map((offset) => (
            <path key={offset} d={outline} transform={`translate(${offset} ${offset})`} />
          ))}
        </svg>
      )}
      <b>
        <Name text={node.title} among={titles} hasTitle={false} />
      </b>
      <StatusIcon status={node.is_cached ? "Cached" : node.status} />
      <span class="mlt-muted">{node.note}</span>
    </button>
  );
}
