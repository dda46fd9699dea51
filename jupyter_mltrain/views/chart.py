"""Draws plots as small SVG images, which need no script and suit light and dark pages alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from ..records.series import Series
from ..records.trials import SearchSnapshot, Trial
from ..runtime import units
from . import alignment, axes, names, table, wording
from .artifacts import data_url

WIDTH = 560
HALF_WIDTH = 360  # of two images that stand side by side
HEIGHT = 200

# The margins around a plot.
_LEFT = 52
_RIGHT = 12
_TOP = 26
_BOTTOM = 22

_BLUE = "#2f86de"
_ORANGE = "#dd7116"
_GREY = "#888"
_CURVE_STROKES = (f'stroke="{_BLUE}"', f'stroke="{_ORANGE}" stroke-dasharray="6 3"')
_BEST_STROKE = f'stroke="{_ORANGE}"'
_OTHER_STROKE = f'stroke="{_BLUE}" opacity=".4"'

_LARGEST = 1e300  # an axis around larger values would overflow
_MOST_DOTS = 150
_LONGEST_LABEL = 26
_CHARACTER_WIDTH = 7

Points = Sequence[tuple[float, float]]


class _Line(NamedTuple):
    """A line of a plot. With a label, it is in the legend."""

    points: Points
    stroke: str
    label: str = ""


def url(curves: dict[str, Series]) -> str:
    """Return a plot of up to two curves, or "" if they have no points.

    Every image is a data URL, as Jupyter strips inline SVG from untrusted notebooks.
    """
    aligned = alignment.align(curves)
    labels = names.shortened(curves, _LONGEST_LABEL)
    lines = []
    for (name, metric), stroke in zip(aligned.items(), _CURVE_STROKES, strict=False):
        values = metric.series.values
        positions = [at for at in metric.series.positions(300) if math.isfinite(values[at])]
        points = [(metric.step(at), values[at]) for at in positions]
        lines.append(_Line(points, stroke, labels[name]))
    return _plot(lines, WIDTH, x_title=alignment.axis_title(list(aligned.values())))


def trial_curves(state: SearchSnapshot, trials: list[Trial]) -> str:
    """Return a plot with a curve for each trial, or "" if none has more than one value."""
    metric = wording.curve_metric(trials)
    if metric is None:
        return ""
    lines = [_Line((), _OTHER_STROKE, f"{metric} by step")]
    for trial in _best_last(state, [trial for trial in trials if metric in trial.curves]):
        points = wording.finite_points(trial.curves[metric], 24)
        if trial is state.best:
            lines.append(_Line(points, _BEST_STROKE, f"trial {trial.number}, the best"))
        else:
            lines.append(_Line(points, _OTHER_STROKE))
    return _plot(lines, HALF_WIDTH)


def best_so_far(state: SearchSnapshot) -> str:
    """Return a plot of the trials' values as dots, and of the best so far as stairs."""
    stairs: list[tuple[float, float]] = []
    for number, value in table.best_so_far(state):
        if stairs:
            _, previous = stairs[-1]
            stairs.append((number, previous))
        stairs.append((number, value))
    ranked = state.ranked()
    stride = math.ceil(len(ranked) / _MOST_DOTS) or 1
    dots = [(trial.number, trial.value or 0) for trial in ranked[::stride]]
    label = f"best {state.search.objective.metric} so far, by trial"
    return _plot([_Line(stairs, _BEST_STROKE, label)], HALF_WIDTH, dots)


def parallel(state: SearchSnapshot, trials: list[Trial]) -> str:
    """Return a parallel-coordinates plot, or "" if fewer than two trials have a result."""
    trials = _best_last(state, [trial for trial in trials if _is_ranked(state, trial)])
    if len(trials) < 2:
        return ""
    all_axes = axes.of(state, trials)
    axis_at = {
        _LEFT + index * (HALF_WIDTH - 2 * _LEFT) / (len(all_axes) - 1): axis
        for index, axis in enumerate(all_axes)
    }
    parts = []
    for index, trial in enumerate(trials):
        points = [(x, _y_at(axis.positions[index])) for x, axis in axis_at.items()]
        parts.append(_polyline(points, _BEST_STROKE if trial is state.best else _OTHER_STROKE))
    room = max(HALF_WIDTH // len(all_axes) // 6, 6)  # in characters
    titles = names.shortened((axis.name for axis in all_axes), room)
    for x, axis in axis_at.items():
        parts.append(f'<path d="M{x:.1f} {_TOP}V{HEIGHT - _BOTTOM}" stroke="{_GREY}"/>')
        parts.append(_label(x, 14, titles[axis.name], "middle"))
        for position, text in axis.labels.items():
            parts.append(_label(x - 4, _y_at(position) + 4, text, "end"))
    return _image(parts, HALF_WIDTH)


def _is_ranked(state: SearchSnapshot, trial: Trial) -> bool:
    is_unranked, _, _ = state.cost(trial)
    return not is_unranked


def _best_last(state: SearchSnapshot, trials: list[Trial]) -> list[Trial]:
    """Order the trials so that the best is drawn on top of the others."""
    return sorted(trials, key=lambda trial: trial is state.best)


def _plot(lines: list[_Line], width: int, dots: Points = (), x_title: str = "") -> str:
    """Return an image of lines and dots, with a grid and a legend, or "" if there is no point."""
    points = [point for line in lines for point in line.points] + list(dots)
    if not points:
        return ""
    steps = [step for step, _ in points]
    values = [_clamp(value) for _, value in points]
    first = min(steps)
    last = max(*steps, first + 1)
    ticks = _ticks(min(values), max(values))
    tick_labels = _tick_labels(ticks)
    left = max(_LEFT, 8 + _CHARACTER_WIDTH * max(map(len, tick_labels)))
    right = width - _RIGHT - _CHARACTER_WIDTH * (len(x_title) + 2 if x_title else 0)

    def x(step: float) -> float:
        return left + (step - first) / (last - first) * (right - left)

    def y(value: float) -> float:
        return _y_at((_clamp(value) - ticks[0]) / (ticks[-1] - ticks[0]))

    parts = []
    if x_title:
        parts.append(_label(width - 2, HEIGHT - 6, x_title, "end"))
    for tick, text in zip(ticks, tick_labels, strict=True):
        grid_line = f"M{left} {y(tick):.1f}H{right}"
        parts.append(f'<path d="{grid_line}" stroke="{_GREY}" opacity=".25"/>')
        parts.append(_label(left - 6, y(tick) + 4, text, "end"))
    for step in _ticks(first, last):
        if first <= step <= last and float(step).is_integer():
            parts.append(_label(x(step), HEIGHT - 6, f"{step:.0f}", "middle"))
    if dots:
        path = "".join(f"M{x(step):.0f} {y(value):.0f}h0" for step, value in dots)
        parts.append(f'<path d="{path}" {_OTHER_STROKE} stroke-width="6"/>')
    legend_x = _LEFT
    for line in lines:
        parts.append(_polyline([(x(step), y(value)) for step, value in line.points], line.stroke))
        if line.label:
            parts.append(f'<path d="M{legend_x} 10h18" {line.stroke} stroke-width="2"/>')
            parts.append(_label(legend_x + 24, 14, line.label, "start"))
            legend_x += 44 + _CHARACTER_WIDTH * len(line.label)
    return _image(parts, width)


def _tick_labels(ticks: list[float]) -> list[str]:
    """Return labels with as many digits as it takes to tell the ticks' distance."""
    ratio = max(abs(ticks[0]), abs(ticks[-1])) / (ticks[1] - ticks[0])
    digits = max(math.floor(math.log10(ratio)) + 2, 4)
    return [units.number(float(tick), digits) for tick in ticks]


def _clamp(value: float) -> float:
    return max(-_LARGEST, min(value, _LARGEST))


def _y_at(position: float) -> float:
    """Return the coordinate of a position between the bottom, at 0, and the top, at 1."""
    return HEIGHT - _BOTTOM - position * (HEIGHT - _TOP - _BOTTOM)


def _polyline(points: Points, stroke: str) -> str:
    if len(points) == 1:  # a line from it to itself shows as a dot
        points = [points[0], points[0]]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" {stroke} stroke-width="2"/>'


def _label(x: float, y: float, text: str, anchor: str) -> str:
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{_GREY}">{escape(text)}</text>'
    )


def _image(parts: list[str], width: int) -> str:
    image = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}" fill="none" '
        f'font-family="sans-serif" font-size="11" stroke-linecap="round">{"".join(parts)}</svg>'
    )
    return data_url(image.encode(errors="replace"), "image/svg+xml")


def _ticks(low: float, high: float) -> list[float]:
    """Return about five round numbers, and at least two, that span the range."""
    least_step = abs(high) / 5 or 1  # for a flat line
    if high > low:
        least_step = max(high / 5 - low / 5, abs(high) * 1e-9)
    power = 10.0 ** math.floor(math.log10(max(least_step, 1e-300)))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least_step)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return [index * step for index in range(first, last + 1)]
