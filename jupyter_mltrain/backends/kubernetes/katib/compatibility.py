"""Decides whether Katib would run a search as Optuna does, and with which algorithm."""

from __future__ import annotations

import json

from ....config.search import Search
from ....errors import Error
from ....records.plans import KubernetesPlan
from ....runtime.spaces import Range
from ..objects.workloads import KINDS, TrainJob

PLACEHOLDER_START = "${trialParameters."  # Katib replaces what starts so, anywhere in a trial

_LARGEST_GRID = 10_000  # its pod lists every point, in 100 MiB
_POINTS_PER_TRIAL = 10_000  # in a space this sparse, a repeat is no concern


def algorithm_for(search: Search) -> str:
    """Return the algorithm to ask Katib for, under our name for it."""
    # Katib's algorithms repeat points. Its grid does not, and takes them in random order.
    size = search.space.size
    if not size or size > _LARGEST_GRID:
        return search.algorithm
    has_log_scale = any(each.log for each in _ranges(search))
    is_uniform = search.algorithm == "random" and not has_log_scale
    return "grid" if is_uniform or search.covers_space else search.algorithm


def check(plan: KubernetesPlan, search: Search, algorithm: str) -> None:
    """Raise if Katib cannot run the search, or would mean something else by it."""
    reason = _why_not_trials(plan) or _why_not_search(search, algorithm)
    if reason:
        raise Error("engine-unavailable", f"Katib {reason}.", "`--engine optuna` supports it.")


def _why_not_trials(plan: KubernetesPlan) -> str | None:
    """Return what keeps Katib from running the trials' workloads, as words that follow "Katib"."""
    kind = KINDS[plan.engine]
    if isinstance(kind, TrainJob):
        return "cannot stop a trial that is a TrainJob"
    if kind.workload_count(plan) > 1:
        return "makes one object for a trial, and these roles need a Job each"
    if PLACEHOLDER_START in json.dumps(plan.templates):
        return f"would replace the text `{PLACEHOLDER_START}` in the pods"
    return None


def _why_not_search(search: Search, algorithm: str) -> str | None:
    """Return what keeps Katib from choosing the points, as words that follow "Katib"."""
    ranges = _ranges(search)
    size = search.space.size
    if search.early_stop:
        return f"has no `--early-stop {search.early_stop}` that works as Optuna's does"
    if search.resumes:
        return "cannot `--resume` from the trials of another search"
    if search.start:
        return "cannot `--start` from a given point"
    if search.space.is_conditional:
        return "varies every parameter in every trial, and so cannot keep to a condition"
    if algorithm == "grid":
        if size and size > _LARGEST_GRID:
            return f"has no room for a grid of {size:,} points"
        return None
    if size and size < search.trials * _POINTS_PER_TRIAL:
        return f"would try some of the {size:,} points twice with `--algorithm {algorithm}`"
    if algorithm in ("cmaes", "sobol") and any(each.log for each in ranges):
        return f"has no log scale with `--algorithm {algorithm}`"
    if algorithm == "cmaes" and len(ranges) < 2:
        return "needs two ranges for `--algorithm cmaes`"
    if algorithm == "bayesian" and any(each.log == each.is_whole for each in ranges):
        return "puts fractions, and only those, on a log scale with `--algorithm bayesian`"
    return None


def _ranges(search: Search) -> list[Range]:
    return [dimension for dimension in search.space.values() if isinstance(dimension, Range)]
