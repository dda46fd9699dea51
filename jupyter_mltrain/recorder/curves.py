"""Decides which of the numbers in a spec's output are metrics, and makes curves of them."""

from __future__ import annotations

import collections
import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..runtime import events
from ..runtime.events import Event

_LIKE_A_METRIC = re.compile(
    r"(loss|acc|accuracy|auc|f1|score|precision|recall|mse|mae|reward|perplexity|error_rate)[\d@_]*$",
    re.IGNORECASE,
)
_MOST_CURVES = 40
_MOST_CANDIDATES = 200


class Source(enum.Enum):
    """Where the values of a curve come from."""

    PRINTED = enum.auto()
    EVENT_FILE = enum.auto()  # TensorBoard's
    COLLECTOR = enum.auto()  # what Katib's collector reads, or would read


@dataclass
class _Curve:
    """What is remembered of a curve. Its values are in the events."""

    source: Source
    last_step: int = -1
    length: int = 0

    def add(self, step: int | None, value: float) -> tuple[int, float]:
        """Return the next point. Its step is raised, if need be, to come after the last."""
        self.last_step = max(self.last_step + 1, 1 if step is None else step)
        self.length += 1
        return self.last_step, value


class Curves:
    """The curves of one replica. The `wanted` metrics, which a spec names, always get one."""

    def __init__(self, wanted: list[str]) -> None:
        self._wanted = wanted
        self._curves: dict[str, _Curve] = {}
        # The step and value of names that get a curve once they change. Until then, they may be
        # settings.
        self._candidates = collections.OrderedDict[str, tuple[int | None, float]]()

    def __contains__(self, name: str) -> bool:
        return name in self._curves

    @property
    def names_seen(self) -> list[str]:
        """The names of the curves, and then those of the other numbers."""
        return [*self._curves, *self._candidates]

    def source_of(self, name: str) -> Source | None:
        return self._curves[name].source if name in self._curves else None

    def is_metric(self, name: str) -> bool:
        """Tell whether the name alone shows that a number is a metric."""
        return name in self._wanted or bool(_LIKE_A_METRIC.search(name))

    def add(
        self, values: dict[str, float], step: int | None, source: Source, *, are_metrics: bool
    ) -> Iterator[Event]:
        """Yield the events that put these values on their curves.

        A name belongs to the source that had it first, but the collector takes it from any other.
        """
        points = {}
        for name, value in values.items():
            curve = self._curves.get(name)
            if curve is None:
                yield from self._consider(name, step, value, source, is_metric=are_metrics)
            elif source is Source.COLLECTOR and curve.source is not source:
                yield events.MetricsRetracted(name, curve.length)
                self._curves[name] = _Curve(source)
            if self.source_of(name) is source:
                points[name] = self._curves[name].add(step, value)
        if points:
            yield events.MetricsLogged(points)

    def _consider(
        self, name: str, step: int | None, value: float, source: Source, *, is_metric: bool
    ) -> Iterator[Event]:
        """Start a curve for a name, with its earlier value if any, or keep it as a candidate."""
        if len(self._curves) >= _MOST_CURVES and name not in self._wanted:
            return
        _, earlier_value = self._candidates.get(name, (step, value))
        has_changed = earlier_value != value  # NaN counts as a change, even the first time
        if is_metric or self.is_metric(name) or has_changed:
            curve = self._curves[name] = _Curve(source)
            if name in self._candidates:
                yield events.MetricsLogged({name: curve.add(*self._candidates.pop(name))})
        else:
            self._candidates[name] = (step, value)
            if len(self._candidates) > _MOST_CANDIDATES:
                self._candidates.popitem(last=False)
