"""Checks a pruner's verdict against the trials that have succeeded.

Optuna's pruners count trials that were too short to compare with, and Hyperband's needs only one.
"""

from __future__ import annotations

import math
import statistics

from ..records.trials import SearchSnapshot, Trial
from ..runtime.objective import LAST

FEWEST_TO_COMPARE = 3


def may_prune(trial: Trial, state: SearchSnapshot) -> bool:
    """Tell whether a trial is behind enough others that got as far, and cannot be the best."""
    costs = _costs(trial, state)
    if not costs or state.best is None or _leads(trial, state.best, state):
        return False
    count = len(costs)
    curves = (other.curves.get(state.search.objective.metric) for other in state.ranked())
    values = (curve.values[count - 1] for curve in curves if curve and len(curve.values) >= count)
    others = [state.search.objective.cost(value) for value in values if math.isfinite(value)]
    return len(others) >= FEWEST_TO_COMPARE and costs[-1] > statistics.median(others)


def _leads(trial: Trial, best: Trial, state: SearchSnapshot) -> bool:
    """Tell whether a trial's score so far is the best, or may be once it restores its weights."""
    if state.cost(trial).value < state.cost(best).value:
        return True
    if state.search.objective.counts == LAST:
        return False
    return min(_costs(trial, state)) < min(_costs(best, state), default=-math.inf)


def _costs(trial: Trial, state: SearchSnapshot) -> list[float]:
    """Return the cost of each of a trial's reports. NaN is the worst."""
    objective = state.search.objective
    curve = trial.curves.get(objective.metric)
    values = curve.values if curve else ()
    return [objective.cost(value) if math.isfinite(value) else math.inf for value in values]
