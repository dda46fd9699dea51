"""An Experiment's space and trials, for its checks and for engines other than Katib."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
from typing import Any

from ..config.options import MOST_TRIALS
from ..config.search import Search
from ..errors import Error
from ..runtime.execution import commands
from ..runtime.objective import Objective
from ..runtime.spaces import Choices, Dimension, Range, Space
from .document import Node
from .parsing import value_of

USUAL_PARALLEL = 3
# Katib's, each with ours that is nearest.
ALGORITHMS = {
    **{name: name for name in ("random", "grid", "tpe", "cmaes", "sobol")},
    "multivariate-tpe": "tpe",
    "bayesianoptimization": "bayesian",
    **dict.fromkeys(("hyperband", "pbt", "enas", "darts")),
}
_OF_THE_TRIAL = re.compile(r"\$\{trialSpec\.(\w+)(?:\[(.+)\])?\}")
_MOST_PARALLEL, _USUAL_TRIALS, _LARGEST_WHOLE = 64, 20, 2**53


def dimension_of(parameter: Node) -> Dimension:
    """Raises `ValueError`, worded to follow the parameter's name."""
    space, kind = parameter["feasibleSpace"], parameter["parameterType"].text
    if kind in ("categorical", "discrete"):
        if not space["list"] or space["min"] or space["max"]:
            raise ValueError(f"is {kind}, and needs a `list`, with no `min` or `max`")
        return Choices(list(dict.fromkeys(map(_choice, space["list"]))))
    if not (kind and space["min"] and space["max"]) or space["list"]:
        raise ValueError("needs a `parameterType`, and for numbers `min` and `max` with no `list`")
    low, high, step = (
        _number(space[key], kind) if space[key] else None for key in ("min", "max", "step")
    )
    assert low is not None and high is not None
    is_log = space["distribution"].text.startswith("log")
    if low > high or (step is not None and step <= (high - low) / _LARGEST_WHOLE):
        raise ValueError("has its `min` above its `max`, or a `step` that is not above zero")
    if is_log and low <= 0:
        raise ValueError("is on a log scale, which cannot reach its `min`")
    if low == high or (step or 0) > high - low:
        return Choices([repr(low)])
    return Range(low, high, is_log and not step, step)


def space_of(spec: Node) -> Space:
    return Space({each["name"].text: dimension_of(each) for each in spec["parameters"]})


def references_of(root: Node) -> dict[str, str | None]:
    """What each placeholder stands for: a parameter's, the trial's name, text, or None."""
    template, found = root["spec"]["trialTemplate"], dict[str, str | None]()
    job, names = template["trialSpec"], {p["name"].text for p in root["spec"]["parameters"]}
    own = {"Name": commands.TRIAL_NAME, "Namespace": root["metadata"]["namespace"].text}
    own |= {"Kind": job["kind"].text, "APIVersion": job["apiVersion"].text}
    for each in template["trialParameters"]:
        reference, value = each["reference"].text, None
        if reference in names:
            value = commands.placeholder(reference)
        elif part := _OF_THE_TRIAL.fullmatch(reference):
            value = job["metadata"][part[1].lower()][part[2]].value if part[2] else own.get(part[1])
        found[each["name"].text] = value
    return found


def with_parameters(data: Any, root: Node) -> Any:
    """A part of the trial, whose placeholders now name the search's parameters themselves."""
    values = {commands.placeholder(n): text or "" for n, text in references_of(root).items()}
    return commands.filled(data, values)


def search_of(root: Node) -> tuple[Search, list[str]]:
    """With what Optuna does without."""
    spec, objective = root["spec"], root["spec"]["objective"]
    algorithm, metric = spec["algorithm"], objective["objectiveMetricName"].text
    if spec["nasConfig"] or not spec["trialTemplate"]["trialSpec"]:
        message = "Only Katib runs a `nasConfig`, or a trial template from a ConfigMap."
        raise Error("engine-unavailable", message, "Apply it on a cluster that has Katib.")
    name, space = algorithm["algorithmName"].text, space_of(spec)
    settings = {each["name"].text: each["value"].text for each in algorithm["algorithmSettings"]}
    seed, strategy = settings.pop("random_state", ""), objective["metricStrategies"].named(metric)
    counts = "last" if strategy and strategy["value"].text == "latest" else "best"
    trials = min(spec["maxTrialCount"].value or _USUAL_TRIALS, MOST_TRIALS)
    search = Search(
        space,
        Objective(metric, objective["type"].text == "maximize", counts),
        trials,
        min(spec["parallelTrialCount"].value or USUAL_PARALLEL, trials, _MOST_PARALLEL),
        spec["maxFailedTrialCount"].value or None,
        objective["goal"].value,
        ALGORITHMS.get(name) or "random",
        "median" if spec["earlyStopping"] else None,
        int(seed) % 2**31 if seed.isdecimal() else None,
    )
    if search.algorithm == "grid":  # Katib's takes no notice of a distribution
        even = {
            n: dataclasses.replace(d, log=False) for n, d in space.items() if isinstance(d, Range)
        }
        space.update(even)
    shapes = {each["feasibleSpace"]["distribution"].text for each in spec["parameters"]}
    unused = (
        [] if ALGORITHMS.get(name) else [f"the algorithm `{name}` (points are drawn at random)"]
    )
    unused += [f"the setting `{setting}`" for setting in settings]
    unused += [
        f"the setting `{s['name'].text}`" for s in spec["earlyStopping"]["algorithmSettings"]
    ]
    unused += ["normal distributions (they are even)"] * bool(shapes & {"normal", "logNormal"})
    return search, unused


def _choice(node: Node) -> str:
    """A number only if it is written again as it was, as the code is given that text."""
    typed = value_of(node.text)
    return (
        node.text if type(typed) in (int, float) and repr(typed) == node.text else repr(node.text)
    )


def _number(node: Node, kind: str) -> float:
    with contextlib.suppress(ValueError):
        number = (int if kind == "int" else float)(node.text)
        if abs(number) <= _LARGEST_WHOLE and math.isfinite(number):
            return number
    raise ValueError(f"is of the type `{kind}`, and its `{node.key}` is not")
