"""One metric's points, and a choice of few enough to draw."""

from __future__ import annotations

import bisect
import itertools
import math
from array import array
from collections.abc import Iterable, Iterator

_BLOCK = 64  # points; the outline has the extremes of each block
_SAMPLE = 64  # points; the mean of a longer stretch is taken from about so many


class Series:
    """The steps and values of one metric. Stored pickles hold the names of its attributes."""

    # For those that were pickled without them.
    times = array("d")
    counts_epochs = False

    def __init__(
        self,
        steps: Iterable[int] = (),
        values: Iterable[float] = (),
        attempt: int = 0,
        outline: Iterable[int] = (),
    ) -> None:
        self.steps = array("q", steps)
        self.values = array("d", values)
        self.times = array("d")  # when each point was logged, if that is known. They never fall
        self.counts_epochs = False  # whether its steps are the epochs of a `fit`
        self.attempt = attempt  # that of the latest point
        self._outline = array("q", outline)

    @property
    def has_times(self) -> bool:
        return len(self.times) == len(self.steps) > 0

    def add(self, step: int, value: float, attempt: int, time: float | None = None) -> None:
        """Append a point. The first of a new attempt replaces those from its step on."""
        if attempt != self.attempt:  # a retry does again whatever came after its checkpoint
            while self.steps and self.steps[-1] >= step:
                self.steps.pop()
                self.values.pop()
            del self.times[len(self.steps) :]
            self.attempt = attempt
            del self._outline[:]
        self.steps.append(step)
        self.values.append(value)
        if time is not None:
            times = self.times
            times.append(times[-1] if times and times[-1] > time else time)

    def truncate(self, length: int) -> None:
        """Keep only the first `length` points."""
        if length < len(self.steps):
            del self.steps[length:]
            del self.values[length:]
            del self.times[length:]
            del self._outline[:]

    def thinned(
        self, limit: int, between: tuple[float, float] | None = None
    ) -> list[tuple[int, float]]:
        """Return the step and the value in each of the `positions`."""
        return [(self.steps[at], self.values[at]) for at in self.positions(limit, between)]

    def positions(self, limit: int, between: tuple[float, float] | None = None) -> list[int]:
        """Choose about `limit` points at most. Each stretch keeps its extremes, so spikes stay.

        `between` limits them to a range of steps, with one more point on each side.
        """
        start, stop = 0, len(self.values)
        if between:
            start = max(bisect.bisect_left(self.steps, between[0]) - 1, 0)
            stop = min(bisect.bisect_right(self.steps, between[1]) + 1, stop)
        chosen: Iterable[int] = range(start, stop)
        if stop - start > limit:
            stretches = max(limit // 2 - 1, 1)
            if between or stop < limit * _BLOCK:
                size = math.ceil((stop - start) / stretches)
                inner = list(_extremes(self.values, start, stop, size))
            else:
                inner = self._from_outline(stretches)
            chosen = sorted({start, *inner, stop - 1})
        return list(chosen)

    def means(self, positions: list[int]) -> list[float]:
        """Return, for each position, the mean of the values since the position before it."""
        means = [self.values[positions[0]]]
        for before, position in itertools.pairwise(positions):
            stride = (position - before) // _SAMPLE + 1
            while math.gcd(stride, 30) > 1:  # or it would keep step with what repeats in a curve
                stride += 1
            sample = self.values[before + 1 + stride // 2 : position + 1 : stride].tolist()
            if not math.isfinite(sum(sample)):
                sample = [value for value in sample if math.isfinite(value)] or [math.nan]
            means.append(sum(sample) / len(sample))
        return means

    def outline(self) -> array[int]:
        """Return the positions of the extremes of all whole blocks.

        They are kept, so that a long curve is read only once.
        """
        start = (self._outline[-1] // _BLOCK + 1) * _BLOCK if self._outline else 0
        self._outline.extend(_extremes(self.values, start, self._end_of_whole_blocks, _BLOCK))
        return self._outline

    @property
    def _end_of_whole_blocks(self) -> int:
        return len(self.values) // _BLOCK * _BLOCK

    def _from_outline(self, stretches: int) -> list[int]:
        """Return the positions of the extremes of so many stretches, going by the outline."""
        outline = self.outline()
        values = array("d", [self.values[position] for position in outline])
        places = _extremes(values, 0, len(values), math.ceil(len(values) / stretches))
        rest = _extremes(self.values, self._end_of_whole_blocks, len(self.values), _BLOCK)
        return [*(outline[place] for place in places), *rest]


def _extremes(values: array[float], start: int, stop: int, size: int) -> Iterator[int]:
    """Yield in order where each stretch of this size is lowest, highest and first not finite."""
    for first in range(start, stop, size):
        stretch = values[first : min(first + size, stop)].tolist()
        finite = stretch
        places = set()
        if not math.isfinite(sum(stretch)):
            finite = [value for value in stretch if math.isfinite(value)]
            not_finite = [place for place, value in enumerate(stretch) if not math.isfinite(value)]
            places.update(not_finite[:1])  # there is none if only the sum has overflowed
        if finite:
            places.update((stretch.index(min(finite)), stretch.index(max(finite))))
        yield from (first + place for place in sorted(places))
