"""Where each trial lies on each axis of a parallel-coordinates plot."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..records.trials import SearchSnapshot, Trial
from ..runtime.spaces import Dimension, Range, value_of
from . import wording

_MOST_LABELS = 12


@dataclass
class Axis:
    name: str
    places: list[float]  # from 0 to 1, one for each trial
    labels: dict[float, str]


def of(state: SearchSnapshot, trials: list[Trial]) -> list[Axis]:
    """The parameters, and then the objective. The trials must have values."""
    found = [
        _of_parameter(name, dimension, [trial.params.get(name, "None") for trial in trials])
        for name, dimension in state.search.space.items()
    ]
    return [*found, _numeric(state.search.objective.metric, [t.value or 0 for t in trials], False)]


def _of_parameter(name: str, dimension: Dimension, texts: list[str]) -> Axis:
    """A resumed search can have trials from outside its own space."""
    values = list(map(value_of, texts))
    if isinstance(dimension, Range) and all(type(value) in (int, float) for value in values):
        return _numeric(name, values, dimension.log, (dimension.low, dimension.high))
    known = [] if isinstance(dimension, Range) else dimension.choices
    choices = list(dict.fromkeys([*known, *texts]))
    place_of = {text: (index + 0.5) / len(choices) for index, text in enumerate(choices)}
    labelled = choices[:: math.ceil(len(choices) / _MOST_LABELS) or 1]
    labels = {place_of[text]: wording.parameter(text) for text in labelled}
    return Axis(name, [place_of[text] for text in texts], labels)


def _numeric(name: str, values: list[float], log: bool, bounds: tuple[float, ...] = ()) -> Axis:
    low, high = min((*values, *bounds), default=0), max((*values, *bounds), default=0)
    scale = math.log if log and low > 0 else lambda value: value / 2  # halves cannot overflow
    span = scale(high) - scale(low)
    places = [(scale(value) - scale(low)) / span if span else 0.5 for value in values]
    ends = {0: low, 1: high} if span else {0.5: low}
    return Axis(name, places, {place: wording.number(value) for place, value in ends.items()})
