"""Works out where the nodes and arrows of a graph go. Every view draws this, so all look alike.

Nodes are put in rows. An arrow that crosses a row has a waypoint in it, which takes a place as a
node does, so that the arrow passes behind nothing.
"""

from __future__ import annotations

import functools
import graphlib
import itertools
import statistics
from dataclasses import dataclass

from ..records.steps import PipelineSnapshot

# The size of a node.
WIDTH = 200
HEIGHT = 48

_GAP = 16
_ROW_GAP = 36
_MARGIN = 12
_SWEEPS = 5  # odd, so that the last one goes down

Point = tuple[int, int]
_Graph = dict[str, list[str]]  # each key's neighbours in one direction
_Shape = tuple[tuple[str, tuple[str, ...]], ...]  # each key, with those that it comes after


@dataclass(frozen=True)
class Layout:
    """The geometry of a graph, in pixels."""

    places: dict[str, Point]  # the top left corner of each node
    arrows: dict[tuple[str, str], list[Point]]  # the route from each start to each end
    width: int
    height: int


def of(state: PipelineSnapshot) -> Layout:
    """Return a pipeline's layout. It depends on the shape alone, so nothing moves during a run."""
    return _lay_out(tuple((node.key, tuple(node.after)) for node in state.steps))


def path(points: list[Point]) -> str:
    """Return an arrow's route as an SVG path."""
    start_x, start_y = points[0]
    parts = [f"M{start_x} {start_y}"]
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        middle = (y0 + y1) // 2
        parts.append(f"V{y1}" if x0 == x1 else f"C{x0} {middle} {x1} {middle} {x1} {y1}")
    return "".join(parts)


@functools.lru_cache(64)
def _lay_out(shape: _Shape) -> Layout:
    row_of, parents = _assign_rows(shape)
    routes = _add_waypoints(row_of, parents)
    rows: list[list[str]] = [[] for _ in range(max(row_of.values(), default=0) + 1)]
    for key, row in row_of.items():
        rows[row].append(key)
    widths = {key: WIDTH if key in parents else 0 for key in row_of}  # a waypoint has none
    centres = _centres(rows, list(routes.values()), widths)

    left_edge = min((centres[key] - widths[key] / 2 for key in centres), default=0) - _MARGIN
    x = {key: round(centre - left_edge) for key, centre in centres.items()}
    top = {key: _MARGIN + row * (HEIGHT + _ROW_GAP) for key, row in row_of.items()}

    def points_along(route: list[str]) -> list[Point]:
        points = []
        for upper, lower in itertools.pairwise(route):
            points += [(x[upper], top[upper] + HEIGHT), (x[lower], top[lower])]
        return points

    return Layout(
        places={key: (x[key] - WIDTH // 2, top[key]) for key in parents},
        arrows={ends: points_along(route) for ends, route in routes.items()},
        width=max((x[key] + widths[key] // 2 for key in x), default=0) + _MARGIN,
        height=len(rows) * (HEIGHT + _ROW_GAP) - _ROW_GAP + 2 * _MARGIN,
    )


def _assign_rows(shape: _Shape) -> tuple[dict[str, int], _Graph]:
    """Return each node's row, and its parents less those that a longer path implies."""
    row_of = {key: 0 for key, _ in shape}
    parents = {key: [parent for parent in after if parent in row_of] for key, after in shape}
    ancestors: dict[str, set[str]] = {}
    for key in _order_breaking_cycles(parents):
        row_of[key] = max((row_of[parent] + 1 for parent in parents[key]), default=0)
        implied = set[str]().union(*(ancestors[parent] for parent in parents[key]))
        ancestors[key] = implied.union(parents[key])
        parents[key] = [parent for parent in parents[key] if parent not in implied]
    return row_of, parents


def _order_breaking_cycles(parents: _Graph) -> list[str]:
    """Return the keys with parents first, after taking an arrow out of each cycle in `parents`.

    A Workflow that something else made can say anything, and must still be drawn.
    """
    while True:
        try:
            return list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError as error:
            parent, child, *_ = error.args[1]
            parents[child].remove(parent)


def _add_waypoints(row_of: dict[str, int], parents: _Graph) -> dict[tuple[str, str], list[str]]:
    """Add a waypoint to `row_of` wherever an arrow crosses a row. Return each arrow's keys."""
    routes = {}
    for key, own_parents in parents.items():
        for parent in own_parents:
            crossed = range(row_of[parent] + 1, row_of[key])
            waypoints = {f"{parent} {key} {row}": row for row in crossed}
            row_of.update(waypoints)
            routes[parent, key] = [parent, *waypoints, key]
    return routes


def _centres(
    rows: list[list[str]], routes: list[list[str]], widths: dict[str, int]
) -> dict[str, float]:
    """Sweep down and up in turn, and move each key as near to its neighbours' mean as it can go."""
    above: _Graph = {key: [] for key in widths}
    below: _Graph = {key: [] for key in widths}
    for route in routes:
        for upper, lower in itertools.pairwise(route):
            above[lower].append(upper)
            below[upper].append(lower)

    centres: dict[str, float] = {}
    for row in rows:
        centres |= _spread(dict.fromkeys(row, 0.0), widths)
    for sweep in range(_SWEEPS):
        goes_down = sweep % 2 == 0
        neighbours = above if goes_down else below
        for row in rows if goes_down else reversed(rows):
            targets = {}
            for key in row:
                anchors = neighbours[key] or [key]
                targets[key] = statistics.fmean([centres[anchor] for anchor in anchors])
            row.sort(key=targets.__getitem__)
            centres |= _spread({key: targets[key] for key in row}, widths)
    return centres


def _spread(targets: dict[str, float], widths: dict[str, int]) -> dict[str, float]:
    """Return the centres nearest to the targets, in this order, at which nothing overlaps."""
    packed = {}  # each centre, were the row packed tight from 0
    edge = 0.0
    for key in targets:
        packed[key] = edge + widths[key] / 2
        edge += widths[key] + _GAP

    # Keys that push each other form a block, which moves by the mean of the shifts that they want.
    blocks: list[tuple[float, int]] = []  # the shift and the size of each
    for key, target in targets.items():
        shift = target - packed[key]
        size = 1
        while blocks and blocks[-1][0] > shift:
            other_shift, other_size = blocks.pop()
            shift = (other_shift * other_size + shift * size) / (other_size + size)
            size += other_size
        blocks.append((shift, size))
    shifts = [shift for shift, size in blocks for _ in range(size)]
    return {key: packed[key] + shift for key, shift in zip(targets, shifts, strict=True)}
