"""Reads an Experiment that something else made as a search of ours."""

from __future__ import annotations

import contextlib
import math

from ....config.options import KATIB, MOST_TRIALS
from ....config.search import Search
from ....manifests.searches import DEFAULT_PARALLEL
from ....runtime.objective import Objective
from ....runtime.spaces import Choices, Dimension, Point, Range, Space
from ..client.resources import Object

_MOST_PARALLEL = 64  # the trials that we follow at a time


def search_of(experiment: Object) -> Search:
    """Return the search that an Experiment describes."""
    spec = experiment["spec"]
    objective = _objective(spec["objective"])
    space = Space({str(each["name"]): _dimension(each) for each in spec.get("parameters", ())})
    return Search(
        space,
        objective,
        trials=int(spec.get("maxTrialCount") or MOST_TRIALS),
        parallel=min(int(spec.get("parallelTrialCount") or DEFAULT_PARALLEL), _MOST_PARALLEL),
        algorithm=str(spec["algorithm"]["algorithmName"]),
        engine=KATIB,
        is_foreign=True,
    )


def point_of(assignments: dict[str, str]) -> Point:
    """Return the point that a Trial's parameter assignments stand for."""
    return {name: repr(_number_or_text(text)) for name, text in assignments.items()}


def _objective(objective: Object) -> Objective:
    metric = str(objective["objectiveMetricName"])
    strategies = {each["name"]: each["value"] for each in objective.get("metricStrategies", ())}
    counts = "last" if strategies.get(metric) == "latest" else "best"
    return Objective(metric, objective["type"] == "maximize", counts)


def _dimension(parameter: Object) -> Dimension:
    """Return a parameter's choices or its range."""
    feasible = parameter["feasibleSpace"]
    if feasible.get("list"):
        return Choices([repr(_number_or_text(str(choice))) for choice in feasible["list"]])
    number_type = int if parameter["parameterType"] == "int" else float
    low, high = sorted([number_type(feasible["min"]), number_type(feasible["max"])])
    if not math.isfinite(high - low):
        raise ValueError("a range has no end")
    is_log = low > 0 and feasible.get("distribution", "").startswith("log")
    return Range(low, high, log=is_log)


def _number_or_text(text: str) -> float | str:
    """Return the finite number that a text spells, or else the text. Katib has only text."""
    for number_type in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            number = number_type(text)
            if math.isfinite(number):
                return number
    return text
