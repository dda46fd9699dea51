"""Curves as a small SVG image, which needs no script and suits light and dark pages alike."""

from __future__ import annotations

import math
from html import escape

from ..store.series import Series
from . import wording
from .artifacts import data_url

WIDTH, HEIGHT = 560, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 12, 26, 22
_STROKES = ('stroke="#2f86de"', 'stroke="#e8802a" stroke-dasharray="6 3"')
_GREY = "#888"
_LARGEST = 1e300  # an axis around larger values would overflow


def url(curves: dict[str, Series]) -> str:
    """A data URL, as Jupyter strips inline SVG from untrusted notebooks; empty with no points."""
    image = svg(curves)
    return data_url(image.encode(errors="replace"), "image/svg+xml") if image else ""


def svg(curves: dict[str, Series]) -> str | None:
    lines = {
        name: [(s, max(-_LARGEST, min(v, _LARGEST))) for s, v in wording.finite_points(series, 300)]
        for name, series in curves.items()
    }
    points = [point for line in lines.values() for point in line]
    if not points:
        return None
    steps, values = zip(*points, strict=True)
    first: int = min(steps)
    last: int = max(*steps, first + 1)
    ticks = _ticks(min(values), max(values))

    def x(step: float) -> float:
        return _LEFT + (step - first) / (last - first) * (WIDTH - _LEFT - _RIGHT)

    def y(value: float) -> float:
        return _TOP + (ticks[-1] - value) / (ticks[-1] - ticks[0]) * (HEIGHT - _TOP - _BOTTOM)

    parts = []
    for tick in ticks:
        grid = f'd="M{_LEFT} {y(tick):.1f}H{WIDTH - _RIGHT}" stroke="{_GREY}" opacity=".25"'
        parts += [f"<path {grid}/>", _label(_LEFT - 6, y(tick) + 4, wording.number(tick), "end")]
    for step in _ticks(first, last):
        if first <= step <= last and float(step).is_integer():
            parts.append(_label(x(step), HEIGHT - 6, f"{step:.0f}", "middle"))
    legend = _LEFT
    for (name, line), stroke in zip(lines.items(), _STROKES, strict=False):
        path = " ".join(
            f"{x(step):.1f},{y(value):.1f}" for step, value in line * (1 + (len(line) == 1))
        )
        style = f'{stroke} fill="none" stroke-width="2" stroke-linecap="round"'
        parts += [f'<polyline points="{path}" {style}/>', f'<path d="M{legend} 10h18" {style}/>']
        parts.append(_label(legend + 24, 14, name, "start"))
        legend += 44 + 7 * len(name)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'font-family="sans-serif" font-size="11">{"".join(parts)}</svg>'
    )


def _label(x: float, y: float, text: str, anchor: str) -> str:
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{_GREY}">{escape(text)}</text>'
    )


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range."""
    rough = max(high / 5 - low / 5, abs(high) * 1e-9) if high > low else abs(high) / 5 or 1
    power = 10.0 ** math.floor(math.log10(max(rough, 1e-300)))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    start = math.floor(low / step)
    return [index * step for index in range(start, max(math.ceil(high / step), start + 1) + 1)]
