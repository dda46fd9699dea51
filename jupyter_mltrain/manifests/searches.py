"""Reads an Experiment's space and trial template, to check them or to run them with Optuna."""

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

DEFAULT_PARALLEL = 3  # Katib's own
# Each of Katib's algorithms, with the nearest `--algorithm`, or None if there is none.
ALGORITHMS = {
    "random": "random",
    "grid": "grid",
    "tpe": "tpe",
    "cmaes": "cmaes",
    "sobol": "sobol",
    "multivariate-tpe": "tpe",
    "bayesianoptimization": "bayesian",
    "hyperband": None,
    "pbt": None,
    "enas": None,
    "darts": None,
}
_TRIAL_SPEC_REFERENCE = re.compile(r"\$\{trialSpec\.(\w+)(?:\[(.+)\])?\}")
_MOST_PARALLEL = 64
_DEFAULT_TRIALS = 20
_LARGEST_WHOLE = 2**53


def dimension_of(parameter: Node) -> Dimension:
    """Return the dimension of one of an Experiment's `parameters`.

    Raise `ValueError` with words that complete the sentence "The parameter x ...".
    """
    space = parameter["feasibleSpace"]
    kind = parameter["parameterType"].text
    if kind in ("categorical", "discrete"):
        if not space["list"] or space["min"] or space["max"]:
            raise ValueError(f"is {kind}, and needs a `list`, with no `min` or `max`")
        return Choices(list(dict.fromkeys(map(_choice, space["list"]))))
    if not (kind and space["min"] and space["max"]) or space["list"]:
        raise ValueError("needs a `parameterType`, and for numbers `min` and `max` with no `list`")
    return _range(space, kind)


def _range(space: Node, kind: str) -> Dimension:
    """Return the range of a `feasibleSpace`, or one choice if it holds only one point."""
    low = _number(space["min"], kind)
    high = _number(space["max"], kind)
    step = _number(space["step"], kind) if space["step"] else None
    is_log = space["distribution"].text.startswith("log")
    if low > high or (step is not None and step <= (high - low) / _LARGEST_WHOLE):
        raise ValueError("has its `min` above its `max`, or a `step` that is not above zero")
    if is_log and low <= 0:
        raise ValueError("is on a log scale, which cannot reach its `min`")
    if low == high or (step is not None and step > high - low):
        return Choices([repr(low)])
    return Range(low, high, is_log and not step, step)


def space_of(spec: Node) -> Space:
    """Return the space of an Experiment's `spec`."""
    return Space({each["name"].text: dimension_of(each) for each in spec["parameters"]})


def references_of(root: Node) -> dict[str, str | None]:
    """Return the text that each of `trialParameters` stands for, or None if it names nothing."""
    parameters = {each["name"].text for each in root["spec"]["parameters"]}
    references: dict[str, str | None] = {}
    for each in root["spec"]["trialTemplate"]["trialParameters"]:
        reference = each["reference"].text
        if reference in parameters:
            references[each["name"].text] = commands.placeholder(reference)
        else:
            references[each["name"].text] = _trial_spec_value(root, reference)
    return references


def _trial_spec_value(root: Node, reference: str) -> str | None:
    """Resolve a reference such as `${trialSpec.Name}` or `${trialSpec.Labels[team]}`."""
    match = _TRIAL_SPEC_REFERENCE.fullmatch(reference)
    if match is None:
        return None
    field, key = match.groups()
    job = root["spec"]["trialTemplate"]["trialSpec"]
    if key:
        value: str | None = job["metadata"][field.lower()][key].value
        return value
    return {
        "Name": commands.TRIAL_NAME,
        "Namespace": root["metadata"]["namespace"].text,
        "Kind": job["kind"].text,
        "APIVersion": job["apiVersion"].text,
    }.get(field)


def with_parameters(data: Any, root: Node) -> Any:
    """Rewrite the placeholders in part of a trial to name the search's own parameters."""
    references = references_of(root)
    values = {commands.placeholder(name): text or "" for name, text in references.items()}
    return commands.filled(data, values)


def search_of(root: Node) -> tuple[Search, list[str]]:
    """Return an Experiment as a search, with a phrase for each thing that Optuna leaves out."""
    spec = root["spec"]
    if spec["nasConfig"] or not spec["trialTemplate"]["trialSpec"]:
        message = "Only Katib runs a `nasConfig`, or a trial template from a ConfigMap."
        raise Error("engine-unavailable", message, "Apply it on a cluster that has Katib.")
    algorithm = ALGORITHMS.get(spec["algorithm"]["algorithmName"].text) or "random"
    space = space_of(spec)
    if algorithm == "grid":  # Katib's grid ignores a distribution
        for name, dimension in space.items():
            if isinstance(dimension, Range):
                space[name] = dataclasses.replace(dimension, log=False)
    trials = min(spec["maxTrialCount"].value or _DEFAULT_TRIALS, MOST_TRIALS)
    seed = _settings_of(spec["algorithm"]).get("random_state", "")
    most_failed = spec["maxFailedTrialCount"].value  # with 0, Katib too stops at the first failure
    search = Search(
        space=space,
        objective=_objective_of(spec["objective"]),
        trials=trials,
        parallel=min(spec["parallelTrialCount"].value or DEFAULT_PARALLEL, trials, _MOST_PARALLEL),
        max_failed=None if most_failed is None else max(most_failed, 1),
        goal=spec["objective"]["goal"].value,
        algorithm=algorithm,
        early_stop="median" if spec["earlyStopping"] else None,
        seed=int(seed) % 2**31 if seed.isdecimal() else None,
    )
    return search, _unsupported_by_optuna(spec)


def _objective_of(objective: Node) -> Objective:
    """Convert an Experiment's `objective`."""
    metric = objective["objectiveMetricName"].text
    strategy = objective["metricStrategies"].named(metric)
    counts = "last" if strategy and strategy["value"].text == "latest" else "best"
    return Objective(metric, objective["type"].text == "maximize", counts)


def _settings_of(algorithm: Node) -> dict[str, str]:
    return {each["name"].text: each["value"].text for each in algorithm["algorithmSettings"]}


def _unsupported_by_optuna(spec: Node) -> list[str]:
    """Return a phrase for each part of an Experiment that only Katib honours."""
    unsupported = []
    algorithm = spec["algorithm"]["algorithmName"].text
    if not ALGORITHMS.get(algorithm):
        unsupported.append(f"the algorithm `{algorithm}` (points are drawn at random)")
    settings = [name for name in _settings_of(spec["algorithm"]) if name != "random_state"]
    settings += [each["name"].text for each in spec["earlyStopping"]["algorithmSettings"]]
    unsupported += [f"the setting `{name}`" for name in settings]
    distributions = {each["feasibleSpace"]["distribution"].text for each in spec["parameters"]}
    if distributions & {"normal", "logNormal"}:
        unsupported.append("normal distributions (points are drawn uniformly)")
    return unsupported


def _choice(node: Node) -> str:
    """Return a choice as a Python literal.

    It is a number only if Python prints that number the same way, as the trial is given the text.
    """
    value = value_of(node.text)
    if type(value) in (int, float) and repr(value) == node.text:
        return node.text
    return repr(node.text)


def _number(node: Node, kind: str) -> float:
    """Parse a bound or a step as the parameter's type, or raise `ValueError`."""
    with contextlib.suppress(ValueError):
        number = int(node.text) if kind == "int" else float(node.text)
        if abs(number) <= _LARGEST_WHOLE and math.isfinite(number):
            return number
    raise ValueError(f"is of the type `{kind}`, and its `{node.key}` is not")
