import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { NodeView, PipelineView } from "../../model";
import { StatusIcon } from "../parts";

const ZOOM_STEP = 1.25;
const LEAST_ZOOM = 0.02;
const MOST_ZOOM = 2.5;
const LEAST_READABLE_ZOOM = 0.5;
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
  onChoose: (key: string) => void;
}

/** Draws the steps and their arrows, in a frame that can be panned and zoomed. */
export function Graph({ pipeline, chosen, onChoose }: Props) {
  const [width, height] = pipeline.size as [number, number];
  const [nodeWidth, nodeHeight] = pipeline.node_size as [number, number];
  const frame = useRef<HTMLDivElement>(null);
  const [frameSize, setFrameSize] = useState({ width: 0, height: 0 });
  // Until the user moves it, it follows the frame's size.
  const [moved, move] = useState<Camera | null>(null);
  const drag = useRef<{ x: number; y: number; from: Camera } | null>(null);
  useLayoutEffect(() => {
    const measure = () => {
      if (!frame.current?.clientWidth) return; // it is hidden
      setFrameSize({ width: frame.current.clientWidth, height: frame.current.clientHeight });
    };
    const observer = new ResizeObserver(measure);
    observer.observe(frame.current!);
    measure();
    return () => observer.disconnect();
  }, []);

  const steps = pipeline.nodes.filter((node) => !node.parent);
  // A graph that is too large opens at this step. It is chosen once, so nothing moves.
  const [failed] = useState(() => steps.find((step) => step.status === "Failed"));

  const fitted = (leastZoom: number): Camera => {
    const zoom = Math.max(
      Math.min(frameSize.width / width, frameSize.height / height, 1),
      leastZoom,
    );
    // Centres the graph if it fits, and else `focus`, as far as that leaves no gap at an edge.
    const offset = (space: number, size: number, focus: number) => {
      const spare = space - size * zoom;
      if (spare >= 0) return spare / 2;
      return Math.min(Math.max(space / 2 - focus * zoom, spare), 0);
    };
    const [x, y] = failed?.place ?? [(width - nodeWidth) / 2, 0];
    return {
      x: offset(frameSize.width, width, x! + nodeWidth / 2),
      y: offset(frameSize.height, height, y! + nodeHeight / 2),
      zoom,
    };
  };
  const camera = moved ?? fitted(LEAST_READABLE_ZOOM);
  const pan = (x: number, y: number, from = camera) =>
    move({ ...from, x: from.x + x, y: from.y + y });
  const zoomBy = (factor: number, x = frameSize.width / 2, y = frameSize.height / 2) => {
    const zoom = Math.min(Math.max(camera.zoom * factor, LEAST_ZOOM), MOST_ZOOM);
    const ratio = zoom / camera.zoom;
    move({ x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio, zoom });
  };
  const bringIntoView = ({ place }: NodeView) => {
    const x = camera.x + (place[0]! + nodeWidth / 2) * camera.zoom;
    const y = camera.y + (place[1]! + nodeHeight / 2) * camera.zoom;
    if (x < 0 || y < 0 || x > frameSize.width || y > frameSize.height) {
      pan(frameSize.width / 2 - x, frameSize.height / 2 - y);
    }
  };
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
          <button
            key={node.key}
            class="mlt-node"
            data-node={node.title}
            data-status={node.status}
            aria-pressed={node.key === chosen}
            title={[node.title, node.details?.reason || node.details?.cache].join("\n").trim()}
            style={`left:${node.place[0]}px;top:${node.place[1]}px;width:${nodeWidth}px;height:${nodeHeight}px`}
            onClick={() => onChoose(node.key)}
            onFocus={() => bringIntoView(node)}
          >
            <b>{node.title}</b>
            <StatusIcon status={node.is_cached ? "Cached" : node.status} />
            <span class="mlt-muted">{node.note}</span>
          </button>
        ))}
      </div>
      <div class="mlt-zoom">
        <button class="mlt-button" aria-label="Zoom in" onClick={keys["+"]}>
          +
        </button>
        <button class="mlt-button" aria-label="Zoom out" onClick={keys["-"]}>
          −
        </button>
        <button class="mlt-button" onClick={() => move(fitted(LEAST_ZOOM))}>
          Fit
        </button>
      </div>
    </div>
  );
}
