"""Describes a search, as an orchestrator receives it and as a run's plan stores it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

from ..errors import Error
from ..runtime.objective import Objective
from ..runtime.serialization import OMIT_DEFAULT
from ..runtime.spaces import Point, Range, Space, values_of
from .options import KATIB, MOST_TRIALS, OPTUNA, Options

EXPERIMENT = "experiment"  # the kind of run

_DEFAULT_TRIALS = 20
_INHERITED = ("parallel", "max_failed", "goal", "algorithm", "early_stop", "seed")


@dataclass(frozen=True)
class Search:
    """What a search varies and optimizes, with its budget and its orchestrator."""

    space: Space
    objective: Objective
    trials: int  # in all, with those of the search that it resumes
    parallel: int = 1
    max_failed: int | None = None
    goal: float | None = None
    algorithm: str = "tpe"
    early_stop: str | None = None
    seed: int | None = None
    resumes: str | None = None
    engine: str = OPTUNA
    is_forced: bool = False  # no other orchestrator may take over
    is_foreign: bool = False  # something else made it, and we only watch
    # The points to try first. One may leave parameters out.
    start: list[Point] | None = field(default=None, metadata=OMIT_DEFAULT)
    # How the notebook's code assigns a dotted name, such as `cfg['lr']` for `cfg.lr`.
    targets: dict[str, str] | None = field(default=None, metadata=OMIT_DEFAULT)

    def check_stored(self) -> None:
        """Check a search that was read from a cluster, where anyone may have written it."""
        values_of(self.space.at(0))  # which reads the conditions too
        has_counts = all(type(count) is int and count > 0 for count in (self.trials, self.parallel))
        if not (has_counts and isinstance(self.objective.metric, str)):
            raise ValueError("its search is malformed")

    @property
    def covers_space(self) -> bool:
        """Return whether there are enough trials to try every point."""
        size = self.space.size
        return size is not None and self.trials >= size and not self.is_foreign

    def reaches_goal(self, value: float) -> bool:
        """Return whether `value` is at least as good as the goal."""
        cost = self.objective.cost
        return self.goal is not None and cost(value) <= cost(self.goal)


def from_options(
    options: Options, space: Space, start: list[Point], earlier: Search | None
) -> Search:
    """Build a search from the options. A resumed search takes the rest from `earlier`."""
    if not space:
        hint = "Add one, as in `--param lr=1e-4..1e-1:log` or `--param optimizer=adam,sgd`."
        raise Error("bad-space", "A search needs a parameter to vary.", hint)
    chosen = {}
    for name in _INHERITED:
        if getattr(options, name) is not None:
            chosen[name] = getattr(options, name)
        elif earlier:
            chosen[name] = getattr(earlier, name)
    if options.trials:
        trials = options.trials
    elif chosen.get("algorithm") == "grid" and space.size:
        trials = space.size
    elif earlier:
        trials = earlier.trials
    else:
        trials = _DEFAULT_TRIALS
    search = Search(
        space,
        _objective(options, earlier.objective if earlier else None),
        trials,
        **chosen,
        resumes=options.resume,
        engine=KATIB if options.orchestrator == KATIB else OPTUNA,
        is_forced=options.orchestrator in (KATIB, OPTUNA),
        start=start or None,
    )
    if len(start) > trials:
        message = f"`--start` gives {len(start)} points, and `--trials` is {trials}."
        raise Error("bad-option", message, f"Give `--trials {len(start)}` or more.")
    _check_algorithm(search)
    if earlier and space.keys() != earlier.space.keys():
        message = (
            f"{options.resume} varied {', '.join(earlier.space)}. A resumed search must vary the "
            "same parameters."
        )
        raise Error("cannot-resume", message, "Their ranges may change. Or leave `--resume` out.")
    return dataclasses.replace(search, parallel=min(search.parallel, search.trials))


def _objective(options: Options, earlier: Objective | None) -> Objective:
    """Return the objective that the options give. A resumed search must keep `earlier`."""
    if options.minimize and options.maximize:
        message = "A search has one objective, but both `--minimize` and `--maximize` are given."
        raise Error("bad-option", message, "Leave one of them out.")
    metric = options.minimize or options.maximize
    if metric:
        objective = Objective(metric.strip(), bool(options.maximize))
    elif earlier:
        objective = earlier
    else:
        hint = "Add `--minimize val_loss`, `--maximize accuracy` or the like."
        raise Error("bad-option", "A search needs an objective.", hint)
    if options.score:
        objective = dataclasses.replace(objective, counts=options.score)
    elif earlier:
        objective = dataclasses.replace(objective, counts=earlier.counts)
    if earlier and objective != earlier:
        message = (
            f"{options.resume} had to {earlier} by `--score {earlier.counts}`, and a resumed "
            "search must do the same."
        )
        raise Error("cannot-resume", message, "Keep that objective, or leave `--resume` out.")
    return objective


def _check_algorithm(search: Search) -> None:
    """Refuse an algorithm that cannot search this space."""
    ranges = {name: each for name, each in search.space.items() if isinstance(each, Range)}
    if search.algorithm == "cmaes" and not ranges:
        message = (
            "`--algorithm cmaes` needs a range of numbers, and this search has only lists of "
            "values."
        )
        raise Error("bad-option", message, "Use `tpe`, `random` or `grid`.")
    if search.algorithm != "grid":
        return
    for name, dimension in ranges.items():
        if dimension.log or not dimension.size:
            hint = "Give it a step, as in 0.0..0.5:0.1, or list its values."
            raise Error(
                "bad-space",
                f"A grid needs single values, and `{name}={dimension}` is a continuous range.",
                hint,
            )
    if search.space.size is None:
        message = "The conditions read too many combinations of values for a grid."
        raise Error("too-large", message, "Give the ranges that they read a larger step.")
    if search.trials > MOST_TRIALS:
        message = (
            f"The grid has {search.trials:,} points, and a search can have at most {MOST_TRIALS:,}."
        )
        raise Error(
            "too-large",
            message,
            "Use larger steps, or try only some of the points with `--trials`.",
        )
