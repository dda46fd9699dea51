"""Works out where each trial lies on each axis of a parallel-coordinates plot."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..records.trials import SearchSnapshot, Trial
from ..runtime.spaces import Dimension, Range, value_of
from . import wording

_MOST_LABELS = 12
_LABEL_LENGTH = 14


@dataclass
class Axis:
    """One axis of the plot. Positions on it go from 0 to 1."""

    name: str
    positions: list[float]  # one for each trial
    labels: dict[float, str]  # by position


def of(state: SearchSnapshot, trials: list[Trial]) -> list[Axis]:
    """Return an axis for each parameter, and then the objective's. The trials must have values."""
    axes = []
    for name, dimension in state.search.space.items():
        texts = [trial.params.get(name, "None") for trial in trials]
        axes.append(_parameter_axis(name, dimension, texts))
    scores = [trial.value or 0 for trial in trials]
    axes.append(_numeric_axis(state.search.objective.metric, scores, log=False))
    return axes


def _parameter_axis(name: str, dimension: Dimension, texts: list[str]) -> Axis:
    """Return a parameter's axis. A resumed search can have values from outside its own space."""
    values = [value_of(text) for text in texts]
    if isinstance(dimension, Range) and all(type(value) in (int, float) for value in values):
        bounds = (dimension.low, dimension.high)
        return _numeric_axis(name, values, log=dimension.log, bounds=bounds)
    declared = [] if isinstance(dimension, Range) else dimension.choices
    choices = list(dict.fromkeys([*declared, *texts]))
    position_of = {text: (index + 0.5) / len(choices) for index, text in enumerate(choices)}
    stride = math.ceil(len(choices) / _MOST_LABELS) or 1
    short = wording.parameter_values(choices[::stride], _LABEL_LENGTH)
    labels = {position_of[text]: label for text, label in short.items()}
    return Axis(name, [position_of[text] for text in texts], labels)


def _numeric_axis(
    name: str, values: list[float], *, log: bool, bounds: tuple[float, ...] = ()
) -> Axis:
    """Return an axis that spans the values and the bounds, with a label at each end."""
    low = min((*values, *bounds), default=0)
    high = max((*values, *bounds), default=0)

    def scale(value: float) -> float:
        if log and low > 0:
            return math.log(value)
        return value / 2  # the difference of two halves cannot overflow

    span = scale(high) - scale(low)
    if not span:
        return Axis(name, [0.5] * len(values), {0.5: wording.number(low)})
    positions = [(scale(value) - scale(low)) / span for value in values]
    return Axis(name, positions, {0: wording.number(low), 1: wording.number(high)})
