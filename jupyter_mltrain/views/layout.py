"""Where the nodes and arrows of a graph go. Every view draws this, so all look alike.

Nodes are put in rows. An arrow that crosses a row has a place in it, so it passes behind nothing.
"""

from __future__ import annotations

import functools
import itertools
import statistics
from dataclasses import dataclass

from ..records.steps import PipelineSnapshot

WIDTH, HEIGHT = 176, 48  # of a node
_GAP, _ROW_GAP, _MARGIN, _SWEEPS = 20, 36, 12, 4

Shape = tuple[tuple[str, tuple[str, ...]], ...]  # each key, with those that it comes after


@dataclass(frozen=True)
class Layout:
    places: dict[str, tuple[int, int]]  # top left corners
    arrows: dict[tuple[str, str], list[tuple[int, int]]]
    width: int
    height: int


def of(state: PipelineSnapshot) -> Layout:
    """It depends on the shape alone, so nothing moves while a run goes on."""
    return _lay_out(tuple((node.key, tuple(node.after)) for node in state.steps))


def path(points: list[tuple[int, int]]) -> str:
    """As SVG."""
    parts = ["M{} {}".format(*points[0])]
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        middle = (y0 + y1) // 2
        parts.append(f"V{y1}" if x0 == x1 else f"C{x0} {middle} {x1} {middle} {x1} {y1}")
    return "".join(parts)


@functools.lru_cache(64)
def _lay_out(shape: Shape) -> Layout:
    row_of, above = _rows(shape)
    routes: dict[tuple[str, str], list[str]] = {}
    for key, parents in list(above.items()):
        above[key] = []
        for parent in parents:
            stops = {f"{parent} {key} {row}": row for row in range(row_of[parent] + 1, row_of[key])}
            row_of |= stops
            routes[parent, key] = list(stops)
            for upper, lower in itertools.pairwise([parent, *stops, key]):
                above.setdefault(lower, []).append(upper)
    rows: list[list[str]] = [[] for _ in range(max(row_of.values(), default=0) + 1)]
    for key, row in row_of.items():
        rows[row].append(key)
    widths = dict.fromkeys(row_of, 0) | {key: WIDTH for key, _ in shape}
    centres = _centres(rows, above, widths)
    left = min((centres[key] - widths[key] / 2 for key in centres), default=0) - _MARGIN

    def at(key: str, share: int) -> tuple[int, int]:
        return round(centres[key] - left), _MARGIN + row_of[key] * (
            HEIGHT + _ROW_GAP
        ) + share * HEIGHT

    return Layout(
        {key: (at(key, 0)[0] - WIDTH // 2, at(key, 0)[1]) for key, _ in shape},
        {
            (a, b): [at(a, 1), *(at(stop, share) for stop in stops for share in (0, 1)), at(b, 0)]
            for (a, b), stops in routes.items()
        },
        max((at(key, 0)[0] + widths[key] // 2 for key in centres), default=0) + _MARGIN,
        len(rows) * (HEIGHT + _ROW_GAP) - _ROW_GAP + 2 * _MARGIN,
    )


def _rows(shape: Shape) -> tuple[dict[str, int], dict[str, list[str]]]:
    """Each node's row, and its parents less those that another parent already waits for."""
    after, row_of = dict(shape), dict[str, int]()
    ancestors, above = dict[str, set[str]](), dict[str, list[str]]()
    pending, entered = list(reversed(after)), set()
    while pending:
        entered.add(key := pending[-1])
        if waiting := [p for p in after[key] if p in after and p not in entered]:
            pending += waiting
            continue
        parents = [parent for parent in after[pending.pop()] if parent in row_of and parent != key]
        implied = set[str]().union(*(ancestors[parent] for parent in parents))
        ancestors[key], above[key] = (
            implied.union(parents),
            [p for p in parents if p not in implied],
        )
        row_of[key] = max((row_of[parent] + 1 for parent in parents), default=0)
    return row_of, above


def _centres(
    rows: list[list[str]], above: dict[str, list[str]], widths: dict[str, int]
) -> dict[str, float]:
    """Down and up in turn, each node goes as near to the middle of its neighbours as it can."""
    below: dict[str, list[str]] = {key: [] for key in widths}
    for key, parents in above.items():
        for parent in parents:
            below[parent].append(key)
    centres: dict[str, float] = {}
    for row in rows:
        centres |= _spread(dict.fromkeys(row, 0.0), widths)
    for sweep in range(_SWEEPS + 1):
        neighbours = below if sweep % 2 else above
        for row in reversed(rows) if sweep % 2 else rows:
            wishes = {
                k: statistics.fmean(map(centres.__getitem__, neighbours[k] or [k])) for k in row
            }
            row.sort(key=wishes.__getitem__)
            centres |= _spread({key: wishes[key] for key in row}, widths)
    return centres


def _spread(wishes: dict[str, float], widths: dict[str, int]) -> dict[str, float]:
    """The nearest places, in this order, at which nothing overlaps."""
    offsets, edge = [], 0.0
    for key in wishes:
        offsets.append(edge + widths[key] / 2)
        edge += widths[key] + _GAP
    blocks: list[tuple[float, int]] = []  # of nodes that push each other: their shift, their count
    for wish, offset in zip(wishes.values(), offsets, strict=True):
        shift, count = wish - offset, 1
        while blocks and blocks[-1][0] > shift:
            other, more = blocks.pop()
            shift, count = (other * more + shift * count) / (more + count), more + count
        blocks.append((shift, count))
    shifts = (shift for shift, count in blocks for _ in range(count))
    return {key: offset + shift for key, offset, shift in zip(wishes, offsets, shifts, strict=True)}
