"""An Experiment that something else made, as a search of ours."""

from __future__ import annotations

import contextlib
import math

from ....config.options import KATIB, MOST_TRIALS
from ....config.search import Search
from ....runtime.objective import Objective
from ....runtime.spaces import Choices, Dimension, Point, Range, Space
from ..client.resources import Object

_USUAL_PARALLEL, _MOST_FOLLOWED = 3, 64


def search_of(experiment: Object) -> Search:
    spec = experiment["spec"]
    metric = str(spec["objective"]["objectiveMetricName"])
    strategies = {s["name"]: s["value"] for s in spec["objective"].get("metricStrategies", ())}
    counts = "last" if strategies.get(metric) == "latest" else "best"
    return Search(
        Space({str(each["name"]): _dimension(each) for each in spec.get("parameters", ())}),
        Objective(metric, spec["objective"]["type"] == "maximize", counts),
        trials=int(spec.get("maxTrialCount") or MOST_TRIALS),
        parallel=min(int(spec.get("parallelTrialCount") or _USUAL_PARALLEL), _MOST_FOLLOWED),
        algorithm=str(spec["algorithm"]["algorithmName"]),
        engine=KATIB,
        is_foreign=True,
    )


def point_of(assignments: dict[str, str]) -> Point:
    return {name: repr(_typed(text)) for name, text in assignments.items()}


def _dimension(parameter: Object) -> Dimension:
    space = parameter["feasibleSpace"]
    if space.get("list"):
        return Choices([repr(_typed(str(text))) for text in space["list"]])
    kind = int if parameter["parameterType"] == "int" else float
    low, high = sorted(kind(space[end]) for end in ("min", "max"))
    if not math.isfinite(high - low):
        raise ValueError("a range has no end")
    return Range(low, high, log=low > 0 and space.get("distribution", "").startswith("log"))


def _typed(text: str) -> float | str:
    """Katib has only text."""
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            if math.isfinite(number := kind(text)):
                return number
    return text
