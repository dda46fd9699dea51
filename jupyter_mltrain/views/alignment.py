"""Lines up metrics that count their steps differently, and finds the epoch of each step.

A loss that is logged for each batch counts batches, and a `val_loss` beside it counts epochs. The
order in which the points were logged tells at which of the loss's steps each `val_loss` belongs.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from ..records.series import Series
from . import metric_names

_MOST_GROUPS = 10  # that a metric is compared with
_MOST_MARKS = 500
_SLOWER = 1.5  # a metric whose steps rise this much slower than another's counts something else


@dataclass
class Epochs:
    """The steps at which epochs have ended."""

    steps: list[int]
    epochs: list[float]
    counted_by: str | None = None  # a metric that is taken to be logged once in each epoch

    def at(self, step: int) -> float:
        """Return how many epochs are done at a step. One under way is as long as the last."""
        end = min(max(bisect.bisect_left(self.steps, step), 1), len(self.steps) - 1)
        share = (step - self.steps[end - 1]) / (self.steps[end] - self.steps[end - 1])
        return self.epochs[end - 1] + share * (self.epochs[end] - self.epochs[end - 1])


@dataclass
class Aligned:
    """A metric, and where its points go on an axis that it shares with others."""

    series: Series
    follows: Series | None = None  # the metric whose steps it takes in place of its own
    epochs: Epochs | None = None

    def step(self, position: int) -> int:
        """Return the step at which the point in this position is drawn."""
        series, leader = self.series, self.follows
        if leader is None:
            return series.steps[position]
        if len(series.steps) <= len(leader.steps):
            reached = _step_at(leader, series.times[position])
            return min(series.steps[position], leader.steps[0]) if reached is None else reached
        # It has several points for each of the leader's, so its own steps space them out.
        own_last = _step_at(series, leader.times[-1]) or 1
        return round(series.steps[position] * leader.steps[-1] / own_last)

    def between(self, first: float, last: float) -> tuple[float, float]:
        """Return the range of its own steps that is drawn between these two."""
        if self.follows is None:
            return first, last
        positions = range(len(self.series.steps))
        start = bisect.bisect_left(positions, first, key=self.step)
        stop = bisect.bisect_right(positions, last, key=self.step)
        steps = self.series.steps
        return steps[min(start, len(steps) - 1)], steps[max(stop - 1, 0)]


def align(metrics: Mapping[str, Series]) -> dict[str, Aligned]:
    """Return each metric with its place. One that was logged by itself keeps its steps."""
    aligned = {name: Aligned(series) for name, series in metrics.items()}
    timed = [name for name, series in metrics.items() if series.has_times]
    groups: dict[str, list[str]] = {}  # by the metric that has counted furthest
    for name in sorted(timed, key=lambda name: _reach(metrics[name]), reverse=True):
        for leader in itertools.islice(groups, _MOST_GROUPS):
            if _counts_slower(metrics[name], metrics[leader]):
                aligned[name].follows = metrics[leader]
            elif not _counts_alike(metrics[name], metrics[leader]):
                continue
            groups[leader].append(name)
            break
        else:
            groups[name] = [name]
    for leader, names in groups.items():
        epochs = _epochs({name: aligned[name] for name in names}, metrics[leader])
        for name in names:
            aligned[name].epochs = epochs
    return aligned


def axis_title(curves: list[Aligned]) -> str:
    """Return what the steps of these curves count."""
    are_epochs = all(each.series.counts_epochs and not each.follows for each in curves)
    return "epoch" if curves and are_epochs else "step"


def _reach(series: Series) -> tuple[int, int]:
    return series.steps[-1], len(series.steps)


def _step_at(series: Series, time: float) -> int | None:
    """Return the step that a metric had reached at a time, or None if it had not begun."""
    count = bisect.bisect_right(series.times, time)
    return series.steps[count - 1] if count else None


def _counts_slower(series: Series, leader: Series) -> bool:
    """Tell whether the leader's steps rose much faster than a metric's while that was logged."""
    last = _step_at(leader, series.times[-1])
    if last is None or last <= series.steps[-1]:
        return False
    if len(series.steps) == 1:
        return series.counts_epochs or series.steps[0] <= 1 < last - series.steps[0]
    first = _step_at(leader, series.times[0])
    rise = last - (leader.steps[0] if first is None else first)
    return rise > 0 and rise >= _SLOWER * (series.steps[-1] - series.steps[0])


def _counts_alike(series: Series, leader: Series) -> bool:
    """Tell whether a metric was logged beside the leader, and at about the same steps."""
    last = _step_at(leader, series.times[-1])
    is_beside = len(series.steps) == 1 or series.times[0] <= leader.times[-1]
    return last is not None and is_beside and _SLOWER * (series.steps[-1] + 1) >= last


def _epochs(group: dict[str, Aligned], leader: Series) -> Epochs | None:
    """Return the ends of the epochs, going by `fit`, the metric `epoch`, or else validation."""
    for name in sorted(group, key=lambda name: -len(group[name].series.steps)):
        if group[name].series.counts_epochs:
            return _from_steps(group[name])
    if metric_names.EPOCH in group:
        return _from_values(group[metric_names.EPOCH], leader)
    for name in sorted(group, key=lambda name: len(group[name].series.steps)):
        steps = group[name].series.steps
        is_counted = steps[0] in (0, 1) and steps[-1] - steps[0] == len(steps) - 1
        is_repeated = len(steps) > 1 or group[name].series.times[0] < leader.times[-1]
        if is_counted and is_repeated and group[name].follows and metric_names.is_held_out(name):
            return _from_steps(group[name], counted_by=name)
    return None


def _from_steps(metric: Aligned, counted_by: str | None = None) -> Epochs | None:
    """Return the ends of the epochs from a metric whose steps are epochs."""
    steps = metric.series.steps
    offset = 1 if steps[0] == 0 else 0
    positions = [*range(0, len(steps) - 1, len(steps) // _MOST_MARKS + 1), len(steps) - 1]
    return _from_marks([(metric.step(at), steps[at] + offset) for at in positions], counted_by)


def _from_values(metric: Aligned, leader: Series) -> Epochs | None:
    """Return the ends of the epochs from a metric whose values are epochs, or fractions."""
    values = metric.series.values
    ends = []  # the last position of each value
    position = 0
    while position < len(values):
        ends.append(max(bisect.bisect_right(values, values[position], position) - 1, position))
        position = max(ends[-1] + 1, position + len(values) // _MOST_MARKS)
    are_whole = all(values[end].is_integer() for end in ends)
    if are_whole and len(ends) > 1 and values[ends[-1] - 1] == values[ends[-1]]:
        ends.pop()  # that epoch may still be under way
    if metric.series.times[ends[0]] < leader.times[0]:  # it is logged as each epoch begins
        return _from_marks([(metric.step(end), values[end] - values[0]) for end in ends[1:]])
    offset = 1 if are_whole and values[0] == 0 else 0
    return _from_marks([(metric.step(end), values[end] + offset) for end in ends])


def _from_marks(marks: list[tuple[int, float]], counted_by: str | None = None) -> Epochs | None:
    """Return the epochs with these steps at their ends, or None if either ever falls."""
    epochs = {0: 0.0} | dict(marks)
    pairs = itertools.pairwise(epochs.items())
    if len(epochs) < 2 or not all(a < b and x <= y < float("inf") for (a, x), (b, y) in pairs):
        return None
    return Epochs(list(epochs), list(epochs.values()), counted_by)
