"""Which point to try next, and which trial to give up. No point is given twice."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Iterator

import optuna
from optuna.trial import FrozenTrial, TrialState

from ..config.search import Search
from ..records.snapshot import Status
from ..records.trials import Trial
from ..runtime.spaces import Point, Range
from . import study

# A sampler's cost grows with its history, so it is given only the best and the latest.
_BEST, _LATEST, _MOST_REMEMBERED = 30, 70, 150
_ASKED_AGAIN, _DRAWS, _MOST_SCANNED = 3, 200, 10**6
_STARTUP_TRIALS = range(3, 11)  # random ones, before there is anything to learn from
_STATES = {Status.SUCCEEDED: TrialState.COMPLETE, Status.PRUNED: TrialState.PRUNED}


class Sampler:
    def __init__(self, search: Search, seed: int, trials: Iterable[Trial]) -> None:
        """`trials` are those so far, ended or not."""
        self._search, self._space = search, search.space
        self._distributions = study.distributions_of(search.space)
        known = [trial for trial in trials if search.space.holds(trial.params)]
        self._tried = {self._identity(trial.params) for trial in known}
        self._random = random.Random(f"{seed} {len(known)}")
        # A sequence is kept by its seed. Any other sampler would only repeat itself.
        self._sampler = _sampler(search, seed + len(known) * (search.algorithm != "sobol"))
        self._pruner, self._skipped = _pruner(search), len(known)
        self._in_order = map(search.space.at, range(min(search.space.size or 0, _MOST_SCANNED)))
        self._open: dict[str, optuna.Trial] = {}
        self._reported: dict[str, int] = {}
        self._storage, self._study_number = optuna.storages.InMemoryStorage(), 0
        self._begin([self._frozen(trial) for trial in known if trial.status.is_final], {})
        for trial in (trial for trial in known if not trial.status.is_final):
            self._open[trial.key] = self._impose(trial.params)

    def ask(self, key: str) -> Point | None:
        """None once every point has been tried."""
        if len(self._tried) >= (self._space.size or float("inf")):
            return None
        if self._count > _MOST_REMEMBERED + len(self._open):
            self._forget_some()
        if (found := self._suggested() or self._untried()) is None:
            return None
        point, self._open[key] = found
        self._tried.add(self._identity(point))
        return point

    def should_prune(self, trial: Trial) -> bool:
        """Only its latest report decides, as it may have recovered since the others."""
        asked, reported = self._open.get(trial.key), self._reported.get(trial.key, 0)
        if not (asked and self._search.early_stop):
            return False
        for count, cost in self._costs(trial, reported):
            asked.report(cost, count)
            self._reported[trial.key] = count
        return bool(self._reported.get(trial.key, 0) > reported and asked.should_prune())

    def tell(self, trial: Trial) -> None:
        self.should_prune(trial)  # its last reports are what later trials are measured by
        self._reported.pop(trial.key, None)
        if asked := self._open.pop(trial.key, None):
            state, cost = self._outcome(trial)
            self._study.tell(asked, cost if state is TrialState.COMPLETE else None, state)

    def _suggested(self) -> tuple[Point, optuna.Trial] | None:
        if self._search.algorithm == "grid":
            return None
        patience, self._skipped = _ASKED_AGAIN + self._skipped, 0
        for _ in range(patience if self._search.algorithm == "sobol" else _ASKED_AGAIN):
            asked = self._study.ask(self._distributions)
            self._count += 1
            point = study.point_of(self._space, asked.params)
            if self._identity(point) not in self._tried:
                return point, asked
            self._study.tell(asked, state=TrialState.FAIL)
        return None

    def _untried(self) -> tuple[Point, optuna.Trial] | None:
        is_whole_grid = self._search.algorithm == "grid" and self._search.covers_space
        by_chance = (self._any_point() for _ in range(0 if is_whole_grid else _DRAWS))
        for point in itertools.chain(by_chance, self._in_order):
            if self._identity(point) not in self._tried:
                return point, self._impose(point)
        return None

    def _any_point(self) -> Point:
        chance = self._random
        return {
            name: repr(chance.uniform(d.low, d.high))
            if isinstance(d, Range) and not d.size
            else d.at(chance.randrange(d.size or 1))
            for name, d in self._space.items()
        }

    def _impose(self, point: Point) -> optuna.Trial:
        self._study.enqueue_trial(study.params_of(self._space, point))
        self._count += 1
        return self._study.ask(self._distributions)

    def _forget_some(self) -> None:
        running = {k: study.point_of(self._space, t.params) for k, t in self._open.items()}
        ended = self._study.get_trials(deepcopy=False, states=list(_STATES.values()))
        self._begin(ended, self._storage.get_study_system_attrs(self._study._study_id))
        self._open = {key: self._impose(point) for key, point in running.items()}
        self._reported.clear()

    def _begin(self, ended: list[FrozenTrial], sampler_state: dict[str, object]) -> None:
        self._storage = optuna.storages.InMemoryStorage()
        self._study = optuna.create_study(
            storage=self._storage, sampler=self._sampler, pruner=self._pruner, study_name="search"
        )
        for name, value in sampler_state.items():  # such as how far Sobol's sequence has got
            self._storage.set_study_system_attr(self._study._study_id, name, value)  # type: ignore[arg-type]
        complete = [trial for trial in ended if trial.state is TrialState.COMPLETE]
        best = sorted(complete, key=lambda trial: trial.value or 0)[:_BEST]
        chosen = set(map(id, [*best, *ended[-_LATEST:]]))
        self._study.add_trials(trial for trial in ended if id(trial) in chosen)
        self._count = len(chosen)

    def _frozen(self, trial: Trial) -> FrozenTrial:
        state, cost = self._outcome(trial)
        return optuna.trial.create_trial(
            state=state,
            value=None if state is TrialState.FAIL else cost,
            params=study.params_of(self._space, trial.params),
            distributions=self._distributions,
            intermediate_values=dict(self._costs(trial, 0)) if self._search.early_stop else {},
        )

    def _outcome(self, trial: Trial) -> tuple[TrialState, float | None]:
        """Optuna learns nothing from a failure, but keeps away from a trial that was given up."""
        if trial.value is None or trial.status not in _STATES:
            return TrialState.PRUNED if trial.status is Status.FAILED else TrialState.FAIL, None
        return _STATES[trial.status], self._search.objective.cost(trial.value)

    def _costs(self, trial: Trial, after: int) -> Iterator[tuple[int, float]]:
        """By the count of reports: each of the first hundred, and then ever fewer."""
        objective = self._search.objective
        values = trial.curves[objective.metric].values if objective.metric in trial.curves else ()
        count = after
        while (count := count + 10 ** max(len(str(count)) - 2, 0)) <= len(values):
            yield count, objective.cost(values[count - 1])

    def _identity(self, point: Point) -> tuple[str, ...]:
        return tuple(point[name] for name in self._space)


def _sampler(search: Search, seed: int) -> optuna.samplers.BaseSampler:
    samplers = optuna.samplers
    startup = min(max(search.trials // 4, _STARTUP_TRIALS[0]), _STARTUP_TRIALS[-1])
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


def _pruner(search: Search) -> optuna.pruners.BasePruner:
    match search.early_stop:
        case "median":
            return optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2)
        case "hyperband":
            return optuna.pruners.HyperbandPruner()
        case _:
            return optuna.pruners.NopPruner()
