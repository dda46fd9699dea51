"""Chooses which point to try next, and which trial to prune. No point is given twice."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator

import optuna
from optuna.trial import FrozenTrial, TrialState

from ..config.search import Search
from ..records.trials import Trial
from ..runtime.events import Status
from ..runtime.spaces import Point
from . import study
from .pruning import FEWEST_TO_COMPARE

# A sampler's cost grows with its history, so a long one is cut to the best and the latest trials.
_LONGEST_HISTORY = 150
_BEST_KEPT = 30
_LATEST_KEPT = 70
# To find an untried point, we ask Optuna, then draw at random, and then go through the space.
_MOST_ASKS = 3
_MOST_DRAWS = 200
_MOST_SCANNED = 10**6
# The first trials are random, as there is nothing to learn from yet.
_FEWEST_STARTUP_TRIALS = 3
_MOST_STARTUP_TRIALS = 10
_STATES = {Status.SUCCEEDED: TrialState.COMPLETE, Status.PRUNED: TrialState.PRUNED}


class Sampler:
    """Drives Optuna's sampler and pruner for one search."""

    def __init__(self, search: Search, seed: int, trials: Iterable[Trial]) -> None:
        """`trials` are those so far, whether or not they have ended."""
        self._search = search
        self._space = search.space
        self._distributions = study.distributions_of(search.space)
        known = [trial for trial in trials if search.space.holds(trial.params)]
        self._tried = {self._identity(trial.params) for trial in known}
        self._starts = iter(search.start or ())
        self._random = random.Random(f"{seed} {len(known)}")
        # Sobol's sequence needs the same seed to go on. Any other sampler would repeat itself.
        sampler_seed = seed if search.algorithm == "sobol" else seed + len(known)
        self._sampler = _make_sampler(search, sampler_seed)
        self._pruner = _make_pruner(search)
        self._to_skip = len(known)  # points that Sobol's sequence has given already
        self._points_in_order = map(
            search.space.at, range(min(search.space.size or 0, _MOST_SCANNED))
        )
        self._running: dict[str, optuna.Trial] = {}  # by key
        self._last_reported: dict[str, int] = {}  # by key: the count of its last report
        self._new_study([self._frozen(trial) for trial in known if trial.status.is_final], {})
        for trial in known:
            if not trial.status.is_final:
                self._running[trial.key] = self._enqueue(trial.params)

    def ask(self, key: str) -> Point | None:
        """Return the point for a new trial, or None once every point has been tried."""
        if len(self._tried) >= (self._space.size or math.inf):
            return None
        if self._history_length > _LONGEST_HISTORY + len(self._running):
            self._shorten_history()
        found = self._next_start() or self._suggested() or self._any_untried()
        if found is None:
            return None
        point, asked = found
        self._running[key] = asked
        self._tried.add(self._identity(point))
        return point

    def should_prune(self, trial: Trial) -> bool:
        """Report a trial's new values, and tell whether to prune it.

        Only its latest report decides, as it may have recovered since the others.
        """
        asked = self._running.get(trial.key)
        if asked is None or not self._search.early_stop:
            return False
        reported_before = self._last_reported.get(trial.key, 0)
        for count, cost in self._intermediate_costs(trial, reported_before):
            asked.report(cost, count)
            self._last_reported[trial.key] = count
        has_new_report = self._last_reported.get(trial.key, 0) > reported_before
        return has_new_report and bool(asked.should_prune())

    def tell(self, trial: Trial) -> None:
        """Take note of how a trial has ended."""
        self.should_prune(trial)  # its last reports are what later trials are measured by
        self._last_reported.pop(trial.key, None)
        if asked := self._running.pop(trial.key, None):
            state, cost = self._state_and_cost(trial)
            self._study.tell(asked, cost if state is TrialState.COMPLETE else None, state)

    def _next_start(self) -> tuple[Point, optuna.Trial] | None:
        """Return the next point of `--start` that no trial has had, completed by the sampler."""
        for start in self._starts:
            if not any(self._identity(start) <= tried for tried in self._tried):
                asked = self._ask_with(start)
                return self._point_of(asked), asked
        return None

    def _suggested(self) -> tuple[Point, optuna.Trial] | None:
        """Return an untried point from Optuna's sampler, or None if it suggests none."""
        if self._search.algorithm == "grid":
            return None
        asks = _MOST_ASKS
        if self._search.algorithm == "sobol":
            asks += self._to_skip
        self._to_skip = 0
        for _ in range(asks):
            asked = self._study.ask(self._distributions)
            self._history_length += 1
            point = self._point_of(asked)
            if self._identity(point) not in self._tried:
                return point, asked
            self._study.tell(asked, state=TrialState.FAIL)
        return None

    def _any_untried(self) -> tuple[Point, optuna.Trial] | None:
        """Return an untried point, found at random or else in order. A whole grid goes in order."""
        is_whole_grid = self._search.algorithm == "grid" and self._search.covers_space
        draws = 0 if is_whole_grid else _MOST_DRAWS
        random_points = (self._random_point() for _ in range(draws))
        for point in itertools.chain(random_points, self._points_in_order):
            if self._identity(point) not in self._tried:
                return point, self._enqueue(point)
        return None

    def _random_point(self) -> Point:
        return self._space.active(self._filled({}))

    def _filled(self, point: Point) -> Point:
        return study.filled(self._space, point, self._random)

    def _point_of(self, asked: optuna.Trial) -> Point:
        return self._space.active(study.point_of(self._space, asked.params))

    def _enqueue(self, point: Point) -> optuna.Trial:
        """Return a running trial of the study, at a point that its sampler has not chosen."""
        return self._ask_with(self._filled(point))

    def _ask_with(self, values: Point) -> optuna.Trial:
        """Return a running trial of the study with these values, and its sampler's for the rest."""
        self._study.enqueue_trial(study.params_of(self._space, values))
        self._history_length += 1
        return self._study.ask(self._distributions)

    def _shorten_history(self) -> None:
        """Go on in a new study, with the running trials and only some that have ended."""
        running = {
            key: study.point_of(self._space, asked.params) for key, asked in self._running.items()
        }
        ended = self._study.get_trials(deepcopy=False, states=list(_STATES.values()))
        self._new_study(ended, self._storage.get_study_system_attrs(self._study._study_id))
        self._running = {key: self._enqueue(point) for key, point in running.items()}
        self._last_reported.clear()

    def _new_study(self, ended: list[FrozenTrial], sampler_state: dict[str, object]) -> None:
        """Start a study that knows the best and the latest of these trials."""
        self._storage = optuna.storages.InMemoryStorage()
        self._study = optuna.create_study(
            storage=self._storage, sampler=self._sampler, pruner=self._pruner, study_name="search"
        )
        for name, value in sampler_state.items():  # such as how far Sobol's sequence has got
            self._storage.set_study_system_attr(self._study._study_id, name, value)  # type: ignore[arg-type]
        complete = [trial for trial in ended if trial.state is TrialState.COMPLETE]
        best = sorted(complete, key=lambda trial: trial.value or 0)[:_BEST_KEPT]
        kept_ids = {id(trial) for trial in best + ended[-_LATEST_KEPT:]}
        self._study.add_trials(trial for trial in ended if id(trial) in kept_ids)
        self._history_length = len(kept_ids)

    def _frozen(self, trial: Trial) -> FrozenTrial:
        """Return a trial that has ended as one of Optuna's."""
        state, cost = self._state_and_cost(trial)
        reports = dict(self._intermediate_costs(trial, 0)) if self._search.early_stop else {}
        return optuna.trial.create_trial(
            state=state,
            value=None if state is TrialState.FAIL else cost,
            params=study.params_of(self._space, self._filled(trial.params)),
            distributions=self._distributions,
            intermediate_values=reports,
        )

    def _state_and_cost(self, trial: Trial) -> tuple[TrialState, float | None]:
        """Return what Optuna is told of a trial that has ended."""
        if trial.status is Status.FAILED:
            # Optuna learns nothing from a failure, but keeps away from a pruned trial.
            return TrialState.PRUNED, None
        if trial.value is None or trial.status not in _STATES:
            return TrialState.FAIL, None
        return _STATES[trial.status], self._search.objective.cost(trial.value)

    def _intermediate_costs(self, trial: Trial, after: int) -> Iterator[tuple[int, float]]:
        """Yield the count and the cost of the reports that come after the count `after`."""
        objective = self._search.objective
        curve = trial.curves.get(objective.metric)
        if curve is None:
            return
        count = _next_count(after)
        while count <= len(curve.values):
            yield count, objective.cost(curve.values[count - 1])
            count = _next_count(count)

    def _identity(self, point: Point) -> frozenset[tuple[str, str]]:
        return frozenset(point.items())


def _next_count(count: int) -> int:
    """Return the next report to use: each up to 100, every tenth up to 1,000, and so on."""
    stride: int = 10 ** max(len(str(count)) - 2, 0)
    return count + stride


def _make_sampler(search: Search, seed: int) -> optuna.samplers.BaseSampler:
    samplers = optuna.samplers
    startup = min(max(search.trials // 4, _FEWEST_STARTUP_TRIALS), _MOST_STARTUP_TRIALS)
    match search.algorithm:
        case "tpe":
            return samplers.TPESampler(seed=seed, n_startup_trials=startup, multivariate=True)
        case "cmaes":
            return samplers.CmaEsSampler(seed=seed, warn_independent_sampling=False)
        case "sobol":
            return samplers.QMCSampler(seed=seed, scramble=True, warn_independent_sampling=False)
        case "bayesian":
            from .bayesian import BayesianSampler

            return BayesianSampler(seed, startup)
        case _:
            return samplers.RandomSampler(seed)


def _make_pruner(search: Search) -> optuna.pruners.BasePruner:
    match search.early_stop:
        case "median":
            return optuna.pruners.MedianPruner(
                n_startup_trials=FEWEST_TO_COMPARE, n_warmup_steps=2, n_min_trials=FEWEST_TO_COMPARE
            )
        case "hyperband":
            return optuna.pruners.HyperbandPruner()
        case _:
            return optuna.pruners.NopPruner()
