"""A pipeline's graph as an SVG image, which needs no script and suits light and dark pages."""

from __future__ import annotations

from html import escape

from ..records.steps import PipelineSnapshot
from ..runtime.events import Status
from . import layout, wording
from .artifacts import data_url

MOST_NODES = 150  # a saved output stays small
GREY = "#888"
COLOURS = {Status.RUNNING: "#2f86de", Status.SUCCEEDED: "#43a047", Status.FAILED: "#e5484d"}

_BOX = f'width="{layout.WIDTH}" height="{layout.HEIGHT}" rx="5"'


def url(state: PipelineSnapshot) -> str:
    """Empty if the graph is too large."""
    if not 0 < len(state.steps) <= MOST_NODES:
        return ""
    drawn, parts = layout.of(state), []
    for points in drawn.arrows.values():
        x, y = points[-1]
        parts.append(f'<path d="{layout.path(points)}" stroke="{GREY}" fill="none"/>')
        parts.append(f'<path d="M{x} {y}l-4-7h8z" fill="{GREY}"/>')
    for node in state.steps:
        (x, y), colour = drawn.places[node.key], COLOURS.get(node.status, GREY)
        dashes = ' stroke-dasharray="4 3"' * (node.status is Status.SKIPPED)
        title = f"{wording.ICONS[node.status]} {wording.shortened(node.title, 20)}"
        note = escape(wording.node_note(node))
        parts.append(
            f'<g transform="translate({x} {y})">'
            f'<rect {_BOX} fill="none" stroke="{colour}"{dashes}/>'
            f'<text x="10" y="20" font-weight="bold" fill="{colour}">{escape(title)}</text>'
            f'<text x="10" y="37" font-size="11" fill="{GREY}">{note}</text></g>'
        )
    image = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{drawn.width}" height="{drawn.height}" '
        f'font-family="sans-serif" font-size="13">{"".join(parts)}</svg>'
    )
    return data_url(image.encode(errors="replace"), "image/svg+xml")
