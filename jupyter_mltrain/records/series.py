"""One metric's points, and a choice of few enough to draw."""

from __future__ import annotations

import bisect
import math
from array import array
from collections.abc import Iterable, Iterator

_BLOCK = 64


class Series:
    def __init__(
        self,
        steps: Iterable[int] = (),
        values: Iterable[float] = (),
        attempt: int = 0,
        outline: Iterable[int] = (),
    ) -> None:
        self.steps, self.values, self.attempt = array("q", steps), array("d", values), attempt
        self._outline = array("q", outline)

    def add(self, step: int, value: float, attempt: int) -> None:
        if attempt != self.attempt:  # a retry does again whatever came after its checkpoint
            while self.steps and self.steps[-1] >= step:
                del self.steps[-1], self.values[-1]
            self.attempt = attempt
            del self._outline[:]
        self.steps.append(step)
        self.values.append(value)

    def truncate(self, length: int) -> None:
        if length < len(self.steps):
            del self.steps[length:], self.values[length:], self._outline[:]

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

    def outline(self) -> array[int]:
        """Where the whole blocks have their extremes. Kept, so a long curve is read only once."""
        start = (self._outline[-1] // _BLOCK + 1) * _BLOCK if self._outline else 0
        self._outline.extend(_extremes(self.values, start, self._whole_blocks, _BLOCK))
        return self._outline

    @property
    def _whole_blocks(self) -> int:
        return len(self.values) // _BLOCK * _BLOCK

    def _from_outline(self, stretches: int) -> list[int]:
        outline = self.outline()
        values = array("d", map(self.values.__getitem__, outline))
        places = _extremes(values, 0, len(values), math.ceil(len(values) / stretches))
        rest = _extremes(self.values, self._whole_blocks, len(self.values), _BLOCK)
        return [*(outline[place] for place in places), *rest]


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
