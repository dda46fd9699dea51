"""Expected improvement under a Gaussian process. Optuna's own sampler for it needs PyTorch."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from . import features
from .study import Distributions

_CANDIDATES_ANYWHERE = 1000
_CANDIDATES_NEAR_THE_BEST = 500
_NEAR = 0.05  # a standard deviation, in the unit cube


class BayesianSampler(optuna.samplers.RandomSampler):
    """Samples at random until `startup_trials` have succeeded, and then by expected improvement."""

    def __init__(self, seed: int, startup_trials: int) -> None:
        super().__init__(seed)
        self._generator = np.random.default_rng(seed)
        self._startup_trials = startup_trials

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Distributions:
        complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return dict(complete[0].distributions) if len(complete) >= self._startup_trials else {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        known = [
            other
            for other in study.get_trials(deepcopy=False)
            if other.params.keys() == search_space.keys() and other.state is not TrialState.FAIL
        ]
        points = features.to_unit_cube(search_space, [other.params for other in known])
        # Trials that run or have failed count as the worst, which sends this one elsewhere.
        costs = np.array([t.value if t.state is TrialState.COMPLETE else np.nan for t in known])
        costs = np.where(np.isnan(costs), np.nanmax(costs), costs)
        candidates = self._draw_candidates(points[costs.argmin()])
        known_columns = np.hstack(features.columns(search_space, points))
        candidate_columns = np.hstack(features.columns(search_space, candidates))
        improvements = _expected_improvements(known_columns, costs, candidate_columns)
        return features.from_unit_cube(search_space, candidates[improvements.argmax()])

    def _draw_candidates(self, best: Any) -> Any:
        """Return random points of the unit cube, some of them near the best."""
        anywhere = self._generator.random((_CANDIDATES_ANYWHERE, len(best)))
        near = self._generator.normal(best, _NEAR, (_CANDIDATES_NEAR_THE_BEST, len(best)))
        return np.clip(np.vstack([anywhere, near]), 0, 1 - 1e-12)


def _expected_improvements(known: Any, costs: Any, candidates: Any) -> Any:
    """Return how far below the lowest cost each candidate can be expected to come."""
    scaled = features.log_scaled(costs)
    scaled -= scaled.min()
    shape = kernels.Matern([0.5] * known.shape[1], (0.05, 20), nu=2.5)
    kernel = kernels.ConstantKernel(1, (0.1, 100)) * shape + kernels.WhiteKernel(1e-3, (1e-6, 1))
    with warnings.catch_warnings(action="ignore"):  # a length scale at its bound is harmless
        model = GaussianProcessRegressor(kernel, normalize_y=True).fit(known, scaled)
        mean, spread = model.predict(candidates, return_std=True)
    return -mean * norm.cdf(-mean / spread) + spread * norm.pdf(-mean / spread)
