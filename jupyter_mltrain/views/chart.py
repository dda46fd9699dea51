"""Plots as small SVG images, which need no script and suit light and dark pages alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from ..records.series import Series
from ..records.trials import SearchSnapshot, Trial
from . import axes, table, wording
from .artifacts import data_url

WIDTH, HEIGHT = 560, 200
SMALL = 360  # the width of two that stand side by side
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 12, 26, 22
_BLUE, _ORANGE, _GREY = "#2f86de", "#e8802a", "#888"
_STROKES = (f'stroke="{_BLUE}"', f'stroke="{_ORANGE}" stroke-dasharray="6 3"')
_BEST, _OTHER = f'stroke="{_ORANGE}"', f'stroke="{_BLUE}" opacity=".4"'
_LARGEST = 1e300  # an axis around larger values would overflow
_MOST_DOTS = 150

Points = Sequence[tuple[float, float]]


class _Line(NamedTuple):
    points: Points
    stroke: str
    label: str = ""


def url(curves: dict[str, Series]) -> str:
    """A data URL, as Jupyter strips inline SVG from untrusted notebooks; empty with no points."""
    lines = [
        _Line(wording.finite_points(series, 300), stroke, name)
        for (name, series), stroke in zip(curves.items(), _STROKES, strict=False)
    ]
    return _plot(lines, WIDTH)


def of_trials(state: SearchSnapshot, trials: list[Trial], width: int = SMALL) -> str:
    metric, lines = wording.curve_metric(trials), []
    for trial in _best_on_top(state, [trial for trial in trials if metric in trial.curves]):
        points = wording.finite_points(trial.curves[metric or ""], 24)
        label = f"trial {trial.number}, the best" if trial is state.best else ""
        lines.append(_Line(points, _BEST if label else _OTHER, label))
    return _plot([_Line((), _OTHER, f"{metric} by step"), *lines], width)


def best_so_far(state: SearchSnapshot, width: int = SMALL) -> str:
    ranked, stairs = state.ranked(), list[tuple[float, float]]()
    for number, value in table.best_so_far(state):
        stairs += [*((number, before) for _, before in stairs[-1:]), (number, value)]
    dotted = ranked[:: math.ceil(len(ranked) / _MOST_DOTS) or 1]
    dots = [(trial.number, trial.value or 0) for trial in dotted]
    label = f"best {state.search.objective.metric} so far, by trial"
    return _plot([_Line(stairs, _BEST, label)], width, dots)


def parallel(state: SearchSnapshot, trials: list[Trial]) -> str:
    trials = _best_on_top(state, [trial for trial in trials if not state.cost(trial)[0]])
    if len(trials) < 2:
        return ""
    found, parts = axes.of(state, trials), []
    xs = [_LEFT + n * (SMALL - 2 * _LEFT) / (len(found) - 1) for n in range(len(found))]
    for index, trial in enumerate(trials):
        points = [(x, _height(axis.places[index])) for x, axis in zip(xs, found, strict=True)]
        parts.append(_polyline(points, _BEST if trial is state.best else _OTHER))
    for x, axis in zip(xs, found, strict=True):
        parts.append(f'<path d="M{x:.1f} {_TOP}V{HEIGHT - _BOTTOM}" stroke="{_GREY}"/>')
        parts.append(_label(x, 14, axis.name, "middle"))
        parts += [_label(x - 4, _height(at) + 4, text, "end") for at, text in axis.labels.items()]
    return _image(parts, SMALL)


def picture(state: SearchSnapshot) -> str:
    """The one that says most."""
    return of_trials(state, table.leading(state, 20), WIDTH) or best_so_far(state, WIDTH)


def _best_on_top(state: SearchSnapshot, trials: list[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: trial is state.best)


def _plot(lines: list[_Line], width: int, dots: Points = ()) -> str:
    points = [*(point for line in lines for point in line.points), *dots]
    if not points:
        return ""
    steps, values = [step for step, _ in points], [_bounded(value) for _, value in points]
    first = min(steps)
    last, ticks = max(*steps, first + 1), _ticks(min(values), max(values))

    def x(step: float) -> float:
        return _LEFT + (step - first) / (last - first) * (width - _LEFT - _RIGHT)

    def y(value: float) -> float:
        return _height((_bounded(value) - ticks[0]) / (ticks[-1] - ticks[0]))

    parts = []
    for tick in ticks:
        grid = f'd="M{_LEFT} {y(tick):.1f}H{width - _RIGHT}" stroke="{_GREY}" opacity=".25"'
        parts += [f"<path {grid}/>", _label(_LEFT - 6, y(tick) + 4, wording.number(tick), "end")]
    for step in _ticks(first, last):
        if first <= step <= last and float(step).is_integer():
            parts.append(_label(x(step), HEIGHT - 6, f"{step:.0f}", "middle"))
    if dots:
        path = "".join(f"M{x(step):.0f} {y(value):.0f}h0" for step, value in dots)
        parts.append(f'<path d="{path}" {_OTHER} stroke-width="6"/>')
    legend = _LEFT
    for line in lines:
        parts.append(_polyline([(x(step), y(value)) for step, value in line.points], line.stroke))
        if line.label:
            parts.append(f'<path d="M{legend} 10h18" {line.stroke} stroke-width="2"/>')
            parts.append(_label(legend + 24, 14, line.label, "start"))
            legend += 44 + 7 * len(line.label)
    return _image(parts, width)


def _bounded(value: float) -> float:
    return max(-_LARGEST, min(value, _LARGEST))


def _height(share: float) -> float:
    return HEIGHT - _BOTTOM - share * (HEIGHT - _TOP - _BOTTOM)


def _polyline(points: Points, stroke: str) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in [*points] * (1 + (len(points) == 1)))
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
    """Round numbers that span the range."""
    rough = max(high / 5 - low / 5, abs(high) * 1e-9) if high > low else abs(high) / 5 or 1
    power = 10.0 ** math.floor(math.log10(max(rough, 1e-300)))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    start = math.floor(low / step)
    return [index * step for index in range(start, max(math.ceil(high / step), start + 1) + 1)]
