import { useState } from "preact/hooks";
import { counted } from "../../format";
import type { PipelineView } from "../../model";
import { closingOnEscape } from "../focus";
import { useFullPage } from "../fullPage";
import { Findings, Progress, type RunProps } from "../header";
import { Graph } from "./Graph";
import { StepPanel } from "./StepPanel";

const PANEL_PERCENT = { usual: 58, least: 25, most: 85, byKey: 5 };
const MOST_METRICS = 20;

export function PipelineBody({ view, pipeline, backend }: RunProps & { pipeline: PipelineView }) {
  const [chosen, choose] = useState<string | null>(null);
  const [percent, setPercent] = useState(PANEL_PERCENT.usual);
  const page = useFullPage("the graph");
  const split = page.frame.ref;
  const node = pipeline.nodes.find(({ key }) => key === chosen);
  const resize = (to: number) =>
    setPercent(Math.min(Math.max(to, PANEL_PERCENT.least), PANEL_PERCENT.most));
  const close = () => {
    split.current?.querySelector<HTMLElement>('.mlt-node[aria-pressed="true"]')?.focus();
    choose(null);
  };
  return (
    <div class="mlt-pipeline">
      <Progress view={view} text={pipeline.progress} fraction={pipeline.fraction} />
      <div
        class="mlt-split"
        {...page.frame}
        {...closingOnEscape(node ? close : null)}
        data-open={!!node}
        style={`--mlt-graph-height:${pipeline.size[1]! + 16}px`}
      >
        <Graph {...{ pipeline, chosen }} onChoose={choose} isFull={page.isFull}>
          {page.button}
        </Graph>
        {node && (
          <>
            <div
              class="mlt-handle"
              role="separator"
              aria-label="Width of the side panel"
              aria-orientation="vertical"
              aria-valuenow={Math.round(percent)}
              tabIndex={0}
              onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
              onPointerMove={(event) => {
                if (!event.currentTarget.hasPointerCapture(event.pointerId)) return;
                const { right, width } = split.current!.getBoundingClientRect();
                resize(((right - event.clientX) / width) * 100);
              }}
              onKeyDown={({ key }) => {
                if (key === "ArrowLeft") resize(percent + PANEL_PERCENT.byKey);
                if (key === "ArrowRight") resize(percent - PANEL_PERCENT.byKey);
              }}
            />
            <aside
              class="mlt-panel"
              aria-label={`Step ${node.title}`}
              style={`--mlt-panel-width:${percent}%`}
              tabIndex={-1}
            >
              <StepPanel
                key={node.key}
                run={view.name}
                step={node}
                parts={pipeline.nodes.filter(({ parent }) => parent === node.key)}
                parent={backend}
                onClose={close}
              />
            </aside>
          </>
        )}
      </div>
      {/* Below the graph, so that what appears does not move it. */}
      {pipeline.left_out > 0 && (
        <p class="mlt-muted">
          The notebook has saved {counted(pipeline.nodes.length, "step")} of this graph, and left
          out {pipeline.left_out.toLocaleString()}.
        </p>
      )}
      {pipeline.arrows_left_out > 0 && (
        <p class="mlt-muted">
          The notebook has not saved {counted(pipeline.arrows_left_out, "more arrow")} between these
          steps, so a step may wait for more than the graph shows.
        </p>
      )}
      <Findings view={view} />
      {view.curves.length > 0 && (
        <div class="mlt-row" role="group" aria-label="Metrics of the steps">
          {view.curves.slice(0, MOST_METRICS).map(({ name, last }) => (
            <span key={name}>
              <span class="mlt-muted">{name}</span> <b>{last}</b>
            </span>
          ))}
          {view.curves.length > MOST_METRICS && (
            <span class="mlt-muted">and {view.curves.length - MOST_METRICS} more</span>
          )}
        </div>
      )}
    </div>
  );
}
