"""How much each parameter matters to a search's objective, by a forest fitted to its trials.

Optuna's default measure misses a list whose bad values the sampler has learnt to avoid.
"""

from __future__ import annotations

import math

from ..records.trials import SearchSnapshot

_FEWEST_TRIALS, _MOST_TRIALS, _TREES = 4, 500, 40


def shares(state: SearchSnapshot) -> dict[str, float]:
    """They add up to 1, the largest first. Empty until there is something to go by."""
    space = state.search.space
    usable = [trial for trial in state.ranked() if space.holds(trial.params)]
    usable = usable[:: math.ceil(len(usable) / _MOST_TRIALS) or 1]
    if len(usable) < _FEWEST_TRIALS or len({trial.value for trial in usable}) < 2:
        return {}
    if len(space) < 2:
        return dict.fromkeys(space, 1.0)
    import numpy as np
    from sklearn.ensemble import ExtraTreesRegressor

    from . import features, study

    distributions = study.distributions_of(space)
    params = [study.params_of(space, trial.params) for trial in usable]
    blocks = features.columns(distributions, features.places_of(distributions, params))
    costs = features.tamed([state.cost(trial)[1] for trial in usable])
    forest = ExtraTreesRegressor(_TREES, random_state=0).fit(np.hstack(blocks), costs)
    starts = np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])
    found = zip(space, np.add.reduceat(forest.feature_importances_, starts).tolist(), strict=True)
    return dict(sorted(found, key=lambda item: -item[1]))
