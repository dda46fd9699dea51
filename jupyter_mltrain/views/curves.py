"""Makes the curves that the browser is sent: lined up, and thinned to a number of points."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

from ..records.series import Series
from ..records.snapshot import Snapshot
from ..runtime import units
from . import alignment, metric_names
from .alignment import Aligned
from .model import Curve

_FEWEST_POINTS = 10
_MOST_POINTS = 1000
_DIGITS = 6

# What a notebook saves.
_SAVED_METRICS = 20
_SAVED_NUMBERS = 1500
_LONGEST_SAVED_NAME = 200


def metrics(snapshot: Snapshot) -> dict[str, Series]:
    """Return the chief's metrics, an evaluator's and those that only another replica has.

    They come in the order of their charts.
    """
    found = dict(snapshot.chief.metrics)
    for replica in snapshot.replicas[1:]:
        for name, series in replica.metrics.items():
            if replica.role == "evaluator" or name not in snapshot.chief.metrics:
                found[f"{name} ({replica.name})"] = series
    return {name: found[name] for names in metric_names.by_chart(found) for name in names}


def of_run(
    snapshot: Snapshot,
    points: int,
    between: tuple[float, float] | None = None,
    names: Collection[str] | None = None,
) -> list[Curve]:
    """Return the curves of all metrics or of those named, with about so many points together."""
    aligned = alignment.align(metrics(snapshot))
    chosen = {name: each for name, each in aligned.items() if names is None or name in names}
    share = points // max(len(chosen), 1)
    limit = min(max(share, _FEWEST_POINTS), _MOST_POINTS)
    start = _start(snapshot)
    return [_curve(name, each, limit, start, between) for name, each in chosen.items()]


def saved(snapshot: Snapshot) -> list[Curve]:
    """Return the first curves, in so few numbers that a notebook can keep them."""
    first = list(alignment.align(metrics(snapshot)).items())[:_SAVED_METRICS]
    start = _start(snapshot)
    curves: list[Curve] = []
    room = _SAVED_NUMBERS
    # The short ones come first, so that the long ones get the room which they leave.
    for name, each in sorted(first, key=lambda item: len(item[1].series.steps)):
        share = room // (len(first) - len(curves))
        columns = 2 + each.series.has_times + bool(each.follows) + bool(each.epochs)
        if columns * len(each.series.steps) > share:
            columns += 1  # for the means
        curves.append(_curve(name, each, share // columns, start))
        room -= columns * len(curves[-1].steps)
    by_name = {curve.name: _shortened(curve) for curve in curves}
    return [by_name[name] for name, _ in first]


def of_trial(name: str, series: Series, limit: int) -> Curve:
    """Return one of the curves that a search keeps of a trial."""
    return _shortened(replace(_curve(name, Aligned(series), limit, start=0), means=None))


def _start(snapshot: Snapshot) -> float:
    """Return the time from which seconds are counted. Inherited points are older than their run."""
    every = (series for replica in snapshot.replicas for series in replica.metrics.values())
    firsts = (series.times[0] for series in every if series.has_times)
    return min([snapshot.started or snapshot.created, *firsts])


def _curve(
    name: str,
    metric: Aligned,
    limit: int,
    start: float,
    between: tuple[float, float] | None = None,
) -> Curve:
    series = metric.series
    positions = series.positions(limit, metric.between(*between) if between else None)
    values = (series.values[position] for position in positions)
    curve = Curve(
        name=name,
        steps=[series.steps[position] for position in positions],
        values=[value if math.isfinite(value) else None for value in values],
        count=len(series.values),
        last=units.number(series.values[-1]),
        chart=metric_names.chart_of(name),
        is_held_out=metric_names.is_held_out(name),
    )
    if metric.follows:
        curve.aligned_steps = [metric.step(position) for position in positions]
    if metric.epochs:
        steps = curve.aligned_steps or curve.steps
        curve.epochs = [round(metric.epochs.at(step), 6) for step in steps]
        curve.epochs_counted_by = metric.epochs.counted_by
    if series.has_times:
        curve.seconds = [round(series.times[position] - start, 4) for position in positions]
    if positions and len(positions) <= positions[-1] - positions[0]:
        means = series.means(positions)
        curve.means = [mean if math.isfinite(mean) else None for mean in means]
    return curve


def _shortened(curve: Curve) -> Curve:
    """Return the curve with few digits to a value, which makes its JSON much shorter."""
    return replace(
        curve,
        name=curve.name[:_LONGEST_SAVED_NAME],
        chart=curve.chart and curve.chart[:_LONGEST_SAVED_NAME],
        values=_rounded(curve.values),
        means=curve.means and _rounded(curve.means),
    )


def _rounded(values: list[float | None]) -> list[float | None]:
    return [None if value is None else float(units.number(value, _DIGITS)) for value in values]
