"""What a search optimizes, and how a trial's value of it is found.

`ObjectiveFinder` decides a trial's score or its failure. Two readers give it the values: `Scorer`,
in the supervisor of our own code, and the recorder's `Scraper`, for the log of a spec's code.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import did_you_mean
from . import events
from .events import Event, Failure

# Which of a trial's values is its score.
MODEL = "model"  # that of the model which it returns
BEST = "best"
LAST = "last"

MOST_NAMES = 30  # of the numbers that a trial reports, in a message


@dataclass(frozen=True)
class Objective:
    """The metric that a search minimizes or maximizes."""

    metric: str
    maximizes: bool = False
    counts: str = MODEL

    def __str__(self) -> str:
        return f"{'maximize' if self.maximizes else 'minimize'} {self.metric}"

    def cost(self, value: float) -> float:
        """Return the value with its sign chosen so that lower is better."""
        return -value if self.maximizes else value

    def score(self, values: Sequence[float]) -> float | None:
        """Return the value that ranks a trial.

        A trial that ends on NaN has none, however good it was before: its model is that NaN.
        """
        if not values or not math.isfinite(values[-1]):
            return None
        if self.counts != BEST:
            return values[-1]
        finite = filter(math.isfinite, values)
        return max(finite) if self.maximizes else min(finite)


class ObjectiveFinder:
    """Holds what one trial has reported of its objective, and decides its score or its failure."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.curve: list[float] = []  # the values that are shown as the metric's curve
        self.chosen: list[float] | None = None  # what counts in its place, such as a variable
        self.collected: list[float] = []  # the best and the last that Katib's collector would read

    def follow_curve(self, event: Event) -> None:
        """Apply an event that adds to the objective's curve or takes from it. Ignore any other."""
        metric = self.objective.metric
        if isinstance(event, events.MetricsLogged) and metric in event.points:
            _, value = event.points[metric]
            self.curve.append(float(value))
        elif isinstance(event, events.MetricsRetracted) and event.metric == metric:
            del self.curve[len(self.curve) - event.count :]

    def collect(self, value: float) -> None:
        """Take a value that Katib's collector would read."""
        finite = filter(math.isfinite, self.collected)
        best = sorted(finite, key=self.objective.cost)[:1]
        self.collected = [*best, value]

    @property
    def values(self) -> list[float]:
        """Those of the code's values that count."""
        return self.chosen or self.curve

    def score(self) -> float | None:
        """Return the trial's score. The collector's values win, as they would under Katib."""
        return self.objective.score(self.collected or self.values)

    def failure(self, replica: str, reported: list[str]) -> Failure | None:
        """Return why the trial cannot be ranked, if so. `reported` names all its numbers."""
        metric = self.objective.metric
        if not self.values:
            return missing(metric, reported, replica)
        if not math.isfinite(self.values[-1]):
            return not_finite(metric, self.values[-1], replica)
        return None


def numbers_in(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the values that are one number: Python's, NumPy's, or a tensor with one element."""
    found = {}
    for name, value in values.items():
        with contextlib.suppress(Exception):  # any object may be among them
            if isinstance(value, (int, float)) or math.prod(value.shape) == 1:
                found[name] = float(value.item() if hasattr(value, "item") else value)
    return found


def not_finite(metric: str, value: float, replica: str = "") -> Failure:
    """Return the failure of a trial whose objective has ended as NaN or infinity."""
    hint = "The trial has diverged, and is not ranked. Narrow the ranges to avoid it."
    return Failure("not-finite", f"`{metric}` ended as {value}.", hint, replica, is_final=True)


def missing(metric: str, reported: list[str], replica: str = "") -> Failure:
    """Return the failure of a trial that has reported these names, but not its objective."""
    names = ", ".join(reported[:MOST_NAMES]) or "no number at all"
    if metric.startswith("val_") and metric.removeprefix("val_") in reported:
        hint = "Keras reports it once `fit` has `validation_data` or `validation_split`. "
    elif metric.startswith("eval_") and "train_loss" in reported and "eval_loss" not in reported:
        hint = "transformers reports it with an `eval_strategy`, or after `trainer.evaluate()`. "
    else:
        hint = did_you_mean(metric, reported)
    hint += (
        f"Log it with `mlt.log`, assign or return it as one number, or print `{metric}=VALUE`. "
        "An array or a list is no score: take its mean."
    )
    message = f"The trial never reported `{metric}`. It reported: {names}."
    return Failure("no-objective", message, hint, replica, is_final=True)
