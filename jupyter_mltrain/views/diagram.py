"""Draws a pipeline's graph as an SVG image. It needs no script, and suits light and dark pages."""

from __future__ import annotations

from html import escape

from ..records.steps import EACH, Node, PipelineSnapshot
from ..runtime.events import Status
from . import layout, names, wording
from .artifacts import data_url

GREY = "#888"

_COLOURS = {Status.RUNNING: "#2f86de", Status.SUCCEEDED: "#43a047", Status.FAILED: "#e5484d"}
_MOST_NODES = 100  # a saved output stays small
_TITLE_LENGTH = 21
_MIDDLE = layout.HEIGHT // 2
_STYLE = (
    "path,use{fill:none;stroke:currentColor}text{fill:currentColor;font-weight:bold}"
    f"text+text{{fill:{GREY};font-size:11px;font-weight:normal}}"
)
# A step with a condition has pointed sides, and a loop has others like it behind.
_SHAPES = {
    "step": f"M0 0h{layout.WIDTH}v{layout.HEIGHT}H0z",
    "condition": f"M10 0H{layout.WIDTH - 10}l10 {_MIDDLE}-10 {_MIDDLE}H10L0 {_MIDDLE}z",
    "loop": f"M{layout.WIDTH} 4h4v{layout.HEIGHT}H4v-4M{layout.WIDTH + 4} 8h4v{layout.HEIGHT}H8v-4",
}


def url(state: PipelineSnapshot) -> str:
    """Return the image as a data URL, or "" if the graph is empty or too large."""
    steps = state.steps
    if not 0 < len(steps) <= _MOST_NODES:
        return ""
    graph = layout.of(state)
    titles = names.shortened((node.title for node in steps), _TITLE_LENGTH)
    shapes = "".join(f'<path id="{name}" d="{path}"/>' for name, path in _SHAPES.items())
    boxes = "".join(_box(state, node, titles[node.title], graph.places[node.key]) for node in steps)
    image = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{graph.width}" height="{graph.height}" '
        f'font-family="sans-serif" font-size="13" color="{GREY}"><style>{_STYLE}</style>'
        f"<defs>{shapes}</defs>{_arrows(list(graph.arrows.values()))}{boxes}</svg>"
    )
    return data_url(image.encode(errors="replace"), "image/svg+xml")


def colour_of(node: Node) -> str:
    return _COLOURS.get(node.status, GREY)


def _arrows(routes: list[list[layout.Point]]) -> str:
    lines = "".join(map(layout.path, routes))
    tips = "".join(f"M{x} {y}l-4-7h8z" for x, y in sorted({route[-1] for route in routes}))
    return f'<path d="{lines}"/><path d="{tips}" style="fill:currentColor"/>'


def _box(state: PipelineSnapshot, node: Node, title: str, corner: layout.Point) -> str:
    x, y = corner
    shapes = ["condition" if node.key in state.conditions else "step"]
    if node.kind == EACH:
        shapes.append("loop")
    dashes = ' stroke-dasharray="4 3"' if node.status is Status.SKIPPED else ""
    outline = "".join(f'<use href="#{shape}"{dashes}/>' for shape in shapes)
    return (
        f'<g transform="translate({x} {y})" color="{colour_of(node)}">{outline}'
        f'<text x="14" y="20">{wording.ICONS[node.status]} {escape(title)}</text>'
        f'<text x="14" y="37">{escape(wording.node_note(state, node))}</text></g>'
    )
