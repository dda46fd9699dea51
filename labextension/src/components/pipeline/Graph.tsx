import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { PipelineView } from "../../model";
import { Names } from "../../names";
import { useSize } from "../size";
import { StepNode } from "./StepNode";

const ZOOM_STEP = 1.25;
const LEAST_ZOOM = 0.02;
const MOST_ZOOM = 2.5;
const LEAST_READABLE_ZOOM = 0.7;
const ZOOM_BESIDE_THE_PANEL = 0.9;
const EDGE_PIXELS = 12;
const DRAG_PIXELS = 4;
const KEY_PIXELS = 60;

interface Camera {
  x: number;
  y: number;
  zoom: number;
}

interface Props {
  pipeline: PipelineView;
  chosen: string | null;
  onChoose: (key: string | null) => void;
  /** Whether it fills the page. */
  isFull: boolean;
  /** Further buttons. */
  children: ComponentChildren;
}

/** Draws the steps and their arrows, in a frame that can be panned and zoomed. */
export function Graph({ pipeline, chosen, onChoose, isFull, children }: Props) {
  const [width, height] = pipeline.size as [number, number];
  const [nodeWidth, nodeHeight] = pipeline.node_size as [number, number];
  const frame = useRef<HTMLDivElement>(null);
  const frameSize = useSize(frame);
  // Until the user moves it, it follows the frame's size.
  const [moved, move] = useState<Camera | null>(null);
  const [usersZoom, setUsersZoom] = useState<number | null>(null);
  const drag = useRef<{ x: number; y: number; from: Camera } | null>(null);
  useLayoutEffect(() => move(null), [chosen, isFull]);

  const steps = useMemo(() => pipeline.nodes.filter((node) => !node.parent), [pipeline]);
  const titles = useMemo(() => new Names(steps.map(({ title }) => title)), [steps.length]);
  // A graph that is too large shows the step last opened, or else one that had failed at the start.
  const focus = useRef(steps.find((step) => step.status === "Failed"));
  focus.current = steps.find(({ key }) => key === chosen) ?? focus.current;

  const zoomToFit = Math.min(frameSize.width / width, frameSize.height / height, 1);
  const centred = (zoom: number): Camera => {
    // Centres the graph if it fits, and else the focus, as far as that leaves no gap at an edge.
    const offset = (space: number, size: number, middle: number) => {
      const spare = space - size * zoom;
      if (spare >= 0) return spare / 2;
      return Math.min(Math.max(space / 2 - middle * zoom, spare), 0);
    };
    const [x, y] = focus.current?.place ?? [(width - nodeWidth) / 2, 0];
    return {
      x: offset(frameSize.width, width, x! + nodeWidth / 2),
      y: offset(frameSize.height, height, y! + nodeHeight / 2),
      zoom,
    };
  };
  const zoom = usersZoom ?? Math.max(zoomToFit, LEAST_READABLE_ZOOM);
  const zoomToFitAStep = frameSize.width / (nodeWidth + 2 * EDGE_PIXELS);
  const besideThePanel = Math.min(Math.max(zoom, ZOOM_BESIDE_THE_PANEL), zoomToFitAStep);
  const camera = moved ?? centred(chosen ? besideThePanel : zoom);
  const pan = (x: number, y: number, from = camera) =>
    move({ ...from, x: from.x + x, y: from.y + y });
  const zoomBy = (factor: number, x = frameSize.width / 2, y = frameSize.height / 2) => {
    const zoom = Math.min(Math.max(camera.zoom * factor, LEAST_ZOOM), MOST_ZOOM);
    const ratio = zoom / camera.zoom;
    setUsersZoom(zoom);
    move({ x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio, zoom });
  };
  const fit = () => {
    setUsersZoom(zoomToFit);
    move(centred(zoomToFit));
  };
  /** Brings a step into view when the keyboard reaches it. */
  const follow = ({ target }: Event) => {
    if (!(target as Element).matches(".mlt-node:focus-visible")) return;
    const step = (target as Element).getBoundingClientRect();
    const { left, right, top, bottom } = frame.current!.getBoundingClientRect();
    if (step.left < left || step.right > right || step.top < top || step.bottom > bottom) {
      pan((left + right - step.left - step.right) / 2, (top + bottom - step.top - step.bottom) / 2);
    }
  };
  // Panning moves this without drawing it again.
  const content = useMemo(
    () => (
      <>
        <svg width={width} height={height} aria-hidden="true">
          {pipeline.arrows.map(({ start, end, path, tip }) => (
            <g
              key={`${start} ${end}`}
              data-arrow={`${start} ${end}`}
              data-marked={chosen === start || chosen === end}
            >
              <path d={path} fill="none" />
              <path d={`M${tip.join(" ")}l-4-7h8z`} />
            </g>
          ))}
        </svg>
        {steps.map((node) => (
          <StepNode
            key={node.key}
            {...{ node, titles }}
            size={[nodeWidth, nodeHeight]}
            isChosen={node.key === chosen}
            onClick={() => onChoose(node.key === chosen ? null : node.key)}
          />
        ))}
      </>
    ),
    [pipeline, chosen],
  );
  const keys: Record<string, () => void> = {
    ArrowLeft: () => pan(KEY_PIXELS, 0),
    ArrowRight: () => pan(-KEY_PIXELS, 0),
    ArrowUp: () => pan(0, KEY_PIXELS),
    ArrowDown: () => pan(0, -KEY_PIXELS),
    "+": () => zoomBy(ZOOM_STEP),
    "-": () => zoomBy(1 / ZOOM_STEP),
  };

  return (
    <div
      class="mlt-graph"
      ref={frame}
      role="group"
      aria-label="Graph of the steps"
      tabIndex={0}
      onFocusIn={follow}
      onKeyDown={(event) => {
        if (event.ctrlKey || event.metaKey || !Object.hasOwn(keys, event.key)) return;
        keys[event.key]!();
        event.preventDefault();
      }}
      onWheel={(event) => {
        if (!event.ctrlKey && !event.metaKey) return; // the page must still scroll
        const { left, top } = event.currentTarget.getBoundingClientRect();
        zoomBy(ZOOM_STEP ** (-event.deltaY / 100), event.clientX - left, event.clientY - top);
        event.preventDefault();
      }}
      onPointerDown={(event) => {
        drag.current = { x: event.clientX, y: event.clientY, from: camera };
      }}
      onPointerMove={(event) => {
        if (!event.buttons) drag.current = null;
        if (!drag.current) return;
        const x = event.clientX - drag.current.x;
        const y = event.clientY - drag.current.y;
        // Capturing takes the click away from a node, so it waits for a real move.
        if (Math.hypot(x, y) > DRAG_PIXELS) event.currentTarget.setPointerCapture(event.pointerId);
        if (event.currentTarget.hasPointerCapture(event.pointerId)) pan(x, y, drag.current.from);
      }}
    >
      <div
        class="mlt-canvas"
        style={{ transform: `translate(${camera.x}px, ${camera.y}px) scale(${camera.zoom})` }}
      >
        {content}
      </div>
      <div class="mlt-zoom">
        <button class="mlt-button" aria-label="Zoom in" onClick={keys["+"]}>
          +
        </button>
        <button class="mlt-button" aria-label="Zoom out" onClick={keys["-"]}>
          −
        </button>
        <button class="mlt-button" onClick={fit}>
          Fit
        </button>
        {children}
      </div>
    </div>
  );
}
