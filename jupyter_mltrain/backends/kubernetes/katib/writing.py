"""Writes one of our searches as an Experiment."""

from __future__ import annotations

import shlex
from dataclasses import replace

from ....config.search import Search
from ....records.plans import KubernetesPlan
from ....runtime.agent.katib import METRICS_FILE, metric_name
from ....runtime.spaces import Choices, Dimension, Range
from .. import labels
from ..client.resources import EXPERIMENTS, Object
from ..objects import supporting
from ..objects.supporting import Planned
from ..objects.workloads import KINDS
from . import compatibility

LONGEST_NAME = 40  # of an Experiment

_ALGORITHM_NAMES = {"tpe": "multivariate-tpe", "bayesian": "bayesianoptimization"}
_LOG_DISTRIBUTION = "logUniform"
# Katib runs the command in a shell and appends to it, and a shell passes no signal on by itself.
_FORWARDING_SCRIPT = "{} & trap 'kill $!; wait $!; exit $?' TERM; wait $!"


def experiment(plan: KubernetesPlan, run: str) -> Planned:
    """Return the Experiment of a search. Raise if Katib would not mean the same by it."""
    search = plan.search
    assert search
    algorithm = compatibility.algorithm_for(search)
    compatibility.check(plan, search, algorithm)
    spec: Object = {
        "objective": _objective(search),
        "algorithm": _algorithm(algorithm, search.seed),
        "parameters": [_parameter(name, each, algorithm) for name, each in search.space.items()],
        "maxTrialCount": trial_count(search),
        "parallelTrialCount": min(search.parallel, trial_count(search)),
    }
    if search.max_failed:
        spec["maxFailedTrialCount"] = failure_limit(search)
    spec["metricsCollectorSpec"] = _metrics_collector()
    spec["trialTemplate"] = _trial_template(plan, run, list(search.space))
    return supporting.make(EXPERIMENTS, experiment_name(run), {labels.SEARCH: run}, spec=spec)


def experiment_name(run: str) -> str:
    """Return the name of a run's Experiment: the run's own, cut short before its suffix."""
    job, _, suffix = run.rpartition("-")
    room = LONGEST_NAME - len(suffix) - 1
    return f"{job[:room].rstrip('-')}-{suffix}"


def trial_count(search: Search) -> int:
    """Return the number of trials to run, which is at most the number of points."""
    return min(search.trials, search.space.size or search.trials)


def failure_limit(search: Search, excused: int = 0) -> int:
    """Return `maxFailedTrialCount`, with room for `excused` trials that were only stopped."""
    return min((search.max_failed or 0) + excused, trial_count(search))


def log_scale_parameters(experiment: Object) -> list[str]:
    """Return the names of an Experiment's parameters that are on a log scale."""
    return [
        parameter["name"]
        for parameter in experiment["spec"]["parameters"]
        if parameter["feasibleSpace"].get("distribution") == _LOG_DISTRIBUTION
    ]


def _objective(search: Search) -> Object:
    objective: Object = {
        "type": "maximize" if search.objective.maximizes else "minimize",
        "objectiveMetricName": metric_name(search.objective.metric),
    }
    if search.goal is not None:
        objective["goal"] = search.goal
    return objective


def _algorithm(name: str, seed: int | None) -> Object:
    settings = []
    if seed is not None and name != "sobol":  # its sequence is always the same
        settings.append({"name": "random_state", "value": str(seed)})
    return {"algorithmName": _ALGORITHM_NAMES.get(name, name), "algorithmSettings": settings}


def _metrics_collector() -> Object:
    file = {"path": str(METRICS_FILE), "kind": "File", "format": "TEXT"}
    return {"collector": {"kind": "File"}, "source": {"fileSystemPath": file}}


def _parameter(name: str, dimension: Dimension, algorithm: str) -> Object:
    """Return one dimension of the space as a parameter of Katib's."""
    feasible: Object
    if isinstance(dimension, Choices):
        parameter_type = "categorical"
        feasible = {"list": dimension.words}
    elif algorithm == "grid" and not dimension.is_whole:  # Katib would count the steps in floats
        parameter_type = "discrete"
        feasible = {"list": [dimension.at(index) for index in range(dimension.size or 0)]}
    else:
        parameter_type = "int" if dimension.is_whole else "double"
        feasible = _feasible_range(dimension, algorithm)
    return {"name": name, "parameterType": parameter_type, "feasibleSpace": feasible}


def _feasible_range(dimension: Range, algorithm: str) -> Object:
    feasible = {"min": repr(dimension.low), "max": repr(dimension.high)}
    if dimension.size:
        feasible["max"] = dimension.at(dimension.size - 1)
        feasible["step"] = repr(dimension.step or 1)
    if dimension.log and algorithm != "grid":
        feasible["distribution"] = _LOG_DISTRIBUTION
    return feasible


def _trial_template(plan: KubernetesPlan, run: str, parameter_names: list[str]) -> Object:
    """Return the `trialTemplate`, from which Katib makes the workload of each trial."""
    # Values reach the pods as words in a variable, as Katib pastes them in without quoting.
    references = {f"p{number}": name for number, name in enumerate(parameter_names)}
    trial_plan = replace(
        plan,
        workload=_placeholder("trial"),
        point_arguments=" ".join(map(_placeholder, references)),
        templates={role: _forwarding_signals(pod) for role, pod in plan.templates.items()},
    )
    kind = KINDS[plan.engine]
    [(_, workload)] = kind.workloads(trial_plan, run)
    del workload["metadata"]["name"]
    return {
        "primaryContainerName": kind.container,
        "primaryPodLabels": kind.chief_labels(plan),
        "retain": True,  # or its pods would go before their logs have been read
        "trialParameters": [
            {"name": "trial", "reference": "${trialSpec.Name}"},
            *({"name": name, "reference": reference} for name, reference in references.items()),
        ],
        "trialSpec": workload,
    }


def _placeholder(name: str) -> str:
    return compatibility.PLACEHOLDER_START + name + "}"


def _forwarding_signals(template: Object) -> Object:
    """Return a pod template whose command runs in a shell that passes on a request to end."""
    main, *others = template["spec"]["containers"]
    script = _FORWARDING_SCRIPT.format(shlex.join(main["command"]))
    containers = [main | {"command": ["sh", "-c", script]}, *others]
    return template | {"spec": template["spec"] | {"containers": containers}}
