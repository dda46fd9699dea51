"""Estimates how much each parameter matters to the objective, by a forest fitted to the trials.

Optuna's default measure misses a list whose bad values the sampler has learnt to avoid.
"""

from __future__ import annotations

import contextlib
import math
import random
import time
from collections.abc import Iterator

from ..records.trials import SearchSnapshot
from ..runtime.events import Event, ImportanceEstimated, Status

_FEWEST_TRIALS = 4
_MOST_TRIALS = 500
_TREES = 40
# A new estimate needs this many times the trials of the last one, and this much time since.
_GROWTH = 1.25
_PAUSE_SECONDS = 10


class Estimator:
    """Estimates again as a search grows, ever more rarely, so that the cost stays in proportion."""

    def __init__(self, state: SearchSnapshot) -> None:
        self._state = state
        self._last_count = 0  # of trials that had succeeded
        self._last_time = time.monotonic()

    def update(self, *, is_last: bool) -> Iterator[Event]:
        """Yield a new estimate if one is due. With `is_last`, any new trial makes one due."""
        count = self._state.counts[Status.SUCCEEDED]
        now = time.monotonic()
        is_due = count > self._last_count * _GROWTH and now > self._last_time + _PAUSE_SECONDS
        if is_due or (is_last and count > self._last_count):
            self._last_count = count
            self._last_time = now
            with contextlib.suppress(ValueError, ArithmeticError):  # no reason to end a search
                if estimate := shares(self._state):
                    yield ImportanceEstimated(estimate)


def shares(state: SearchSnapshot) -> dict[str, float]:
    """Return each parameter's share of 1, the largest first, or nothing if it is too early."""
    space = state.search.space
    usable = [trial for trial in state.ranked() if space.holds(trial.params)]
    stride = max(math.ceil(len(usable) / _MOST_TRIALS), 1)
    usable = usable[::stride]
    if len(usable) < _FEWEST_TRIALS or len({trial.value for trial in usable}) < 2:
        return {}
    if len(space) < 2:
        return dict.fromkeys(space, 1.0)
    import numpy as np
    from sklearn.ensemble import ExtraTreesRegressor

    from . import features, study

    distributions = study.distributions_of(space)
    # A parameter that a condition has left out gets a random value. A fixed one would reveal the
    # parameter that the condition reads, and take a part of its importance.
    generator = random.Random(0)
    points = (study.filled(space, trial.params, generator) for trial in usable)
    params = [study.params_of(space, point) for point in points]
    blocks = features.columns(distributions, features.to_unit_cube(distributions, params))
    costs = features.log_scaled([state.cost(trial).value for trial in usable])
    forest = ExtraTreesRegressor(_TREES, random_state=0).fit(np.hstack(blocks), costs)
    first_columns = np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])
    totals = np.add.reduceat(forest.feature_importances_, first_columns).tolist()
    return dict(sorted(zip(space, totals, strict=True), key=lambda item: -item[1]))
