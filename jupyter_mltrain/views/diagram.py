"""Draws a pipeline's graph as an SVG image. It needs no script, and suits light and dark pages."""

from __future__ import annotations

from html import escape

from ..records.steps import Node, PipelineSnapshot
from ..runtime.events import Status
from . import layout, wording
from .artifacts import data_url

GREY = "#888"

_COLOURS = {Status.RUNNING: "#2f86de", Status.SUCCEEDED: "#43a047", Status.FAILED: "#e5484d"}
_MOST_NODES = 150  # a saved output stays small
_BOX = f'width="{layout.WIDTH}" height="{layout.HEIGHT}" rx="5"'


def url(state: PipelineSnapshot) -> str:
    """Return the image as a data URL, or "" if the graph is empty or too large."""
    if not 0 < len(state.steps) <= _MOST_NODES:
        return ""
    graph = layout.of(state)
    parts = [_arrow(route) for route in graph.arrows.values()]
    parts += [_box(node, graph.places[node.key]) for node in state.steps]
    image = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{graph.width}" height="{graph.height}" '
        f'font-family="sans-serif" font-size="13">{"".join(parts)}</svg>'
    )
    return data_url(image.encode(errors="replace"), "image/svg+xml")


def colour_of(node: Node) -> str:
    return _COLOURS.get(node.status, GREY)


def _arrow(route: list[layout.Point]) -> str:
    x, y = route[-1]
    line = f'<path d="{layout.path(route)}" stroke="{GREY}" fill="none"/>'
    tip = f'<path d="M{x} {y}l-4-7h8z" fill="{GREY}"/>'
    return line + tip


def _box(node: Node, corner: layout.Point) -> str:
    x, y = corner
    colour = colour_of(node)
    dashes = ' stroke-dasharray="4 3"' if node.status is Status.SKIPPED else ""
    title = escape(f"{wording.ICONS[node.status]} {wording.shortened(node.title, 20)}")
    note = escape(wording.node_note(node))
    return (
        f'<g transform="translate({x} {y})">'
        f'<rect {_BOX} fill="none" stroke="{colour}"{dashes}/>'
        f'<text x="10" y="20" font-weight="bold" fill="{colour}">{title}</text>'
        f'<text x="10" y="37" font-size="11" fill="{GREY}">{note}</text></g>'
    )
