"""One metric's points, and a choice of few enough to draw."""

from __future__ import annotations

import bisect
import math
from array import array
from collections.abc import Iterable, Iterator

_BLOCK = 64


class Series:
    def __init__(
        self, steps: Iterable[int] = (), values: Iterable[float] = (), attempt: int = 0
    ) -> None:
        self.steps, self.values, self.attempt = array("q", steps), array("d", values), attempt
        self._forget_outline()

    def add(self, step: int, value: float, attempt: int) -> None:
        if attempt != self.attempt:  # a retry does again whatever came after its checkpoint
            while self.steps and self.steps[-1] >= step:
                del self.steps[-1], self.values[-1]
            self.attempt = attempt
            self._forget_outline()
        self.steps.append(step)
        self.values.append(value)

    def thinned(
        self, limit: int, between: tuple[float, float] | None = None
    ) -> list[tuple[int, float]]:
        """About `limit` points at most. Each stretch keeps its extremes, so spikes stay."""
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
        return [(self.steps[index], self.values[index]) for index in chosen]

    def _forget_outline(self) -> None:
        # The extremes of each whole block, kept so that a long live curve is not read again.
        self._outline, self._outline_values, self._outlined = array("q"), array("d"), 0

    def _from_outline(self, stretches: int) -> list[int]:
        whole = len(self.values) // _BLOCK * _BLOCK
        for index in _extremes(self.values, self._outlined, whole, _BLOCK):
            self._outline.append(index)
            self._outline_values.append(self.values[index])
        self._outlined, count = whole, len(self._outline)
        places = _extremes(self._outline_values, 0, count, math.ceil(count / stretches))
        rest = _extremes(self.values, whole, len(self.values), _BLOCK)
        return [*(self._outline[place] for place in places), *rest]


def _extremes(values: array[float], start: int, stop: int, size: int) -> Iterator[int]:
    """In order, where each stretch is lowest, highest and, if anywhere, first not finite."""
    for first in range(start, stop, size):
        stretch = finite = values[first : min(first + size, stop)].tolist()
        places = set()
        if not math.isfinite(sum(stretch)):
            finite = [value for value in stretch if math.isfinite(value)]
            places.update([i for i, value in enumerate(stretch) if not math.isfinite(value)][:1])
        if finite:
            places.update((stretch.index(min(finite)), stretch.index(max(finite))))
        yield from (first + place for place in sorted(places))
