"""A search as an Experiment, or the reason why Katib would not mean the same by it."""

from __future__ import annotations

import dataclasses
import json
import shlex

from ....config.search import Search
from ....errors import Error
from ....records.plans import (
    KubernetesPlan,
)
from ....runtime.agent.katib import METRICS_FILE, metric_name
from ....runtime.spaces import Choices, Dimension, Range
from .. import labels
from ..client.resources import EXPERIMENTS, Object
from ..objects import supporting
from ..objects.supporting import Planned
from ..objects.workloads import KINDS, TrainJob

_LONGEST_NAME = 40
_LARGEST_GRID = 10_000  # its pod lists every point, in 100 MiB
_POINTS_FOR_A_TRIAL = 10_000  # in a space this sparse, a repeat is no concern
_NAMES = {"tpe": "multivariate-tpe", "bayesian": "bayesianoptimization"}
_LOG = "logUniform"
_PLACEHOLDER = "${trialParameters."
# Katib runs the command in a shell and appends to it, and a shell passes no signal on by itself.
_IN_A_SHELL = "{} & trap 'kill $!; wait $!; exit $?' TERM; wait $!"


def name_for(run: str) -> str:
    job, _, suffix = run.rpartition("-")
    return f"{job[: _LONGEST_NAME - len(suffix) - 1].rstrip('-')}-{suffix}"


def most_failures(search: Search, excused: int = 0) -> int:
    return min((search.max_failed or 0) + excused, trial_count(search))


def experiment(plan: KubernetesPlan, run: str) -> Planned:
    search = plan.search
    assert search
    algorithm = _algorithm(search)
    if reason := _why_not_its_trials(plan) or _why_not(search, algorithm):
        raise Error("engine-unavailable", f"Katib {reason}.", "`--engine optuna` supports it.")
    objective = {
        "type": "maximize" if search.objective.maximizes else "minimize",
        "objectiveMetricName": metric_name(search.objective.metric),
    }
    has_seed = search.seed is not None and algorithm != "sobol"  # its sequence is always the same
    settings = [{"name": "random_state", "value": str(search.seed)}] if has_seed else []
    file = {"path": str(METRICS_FILE), "kind": "File", "format": "TEXT"}
    spec = {
        "objective": objective | ({} if search.goal is None else {"goal": search.goal}),
        "algorithm": {
            "algorithmName": _NAMES.get(algorithm, algorithm),
            "algorithmSettings": settings,
        },
        "parameters": [_parameter(name, d, algorithm) for name, d in search.space.items()],
        "maxTrialCount": trial_count(search),
        "parallelTrialCount": min(search.parallel, trial_count(search)),
        **({"maxFailedTrialCount": most_failures(search)} if search.max_failed else {}),
        "metricsCollectorSpec": {"collector": {"kind": "File"}, "source": {"fileSystemPath": file}},
        "trialTemplate": _template(plan, run, list(search.space)),
    }
    return supporting.make(EXPERIMENTS, name_for(run), {labels.SEARCH: run}, spec=spec)


def trial_count(search: Search) -> int:
    return min(search.trials, search.space.size or search.trials)


def log_scales(experiment: Object) -> list[str]:
    parameters = experiment["spec"]["parameters"]
    return [p["name"] for p in parameters if p["feasibleSpace"].get("distribution") == _LOG]


def _algorithm(search: Search) -> str:
    """Katib's algorithms repeat points. Its grid does not, and takes them in random order."""
    is_log = any(isinstance(d, Range) and d.log for d in search.space.values())
    is_even = search.algorithm == "random" and not is_log
    fits = (search.space.size or _LARGEST_GRID + 1) <= _LARGEST_GRID
    return "grid" if fits and (is_even or search.covers_space) else search.algorithm


def _why_not(search: Search, algorithm: str) -> str | None:
    ranges = [d for d in search.space.values() if isinstance(d, Range)]
    size = search.space.size
    if search.early_stop:
        return f"has no `--early-stop {search.early_stop}` that works as Optuna's does"
    if search.resumes:
        return "cannot `--resume` from the trials of another search"
    if algorithm == "grid":
        return f"has no room for a grid of {size:,} points" if (size or 0) > _LARGEST_GRID else None
    if size and size < search.trials * _POINTS_FOR_A_TRIAL:
        return f"would try some of the {size:,} points twice with `--algorithm {algorithm}`"
    if algorithm in ("cmaes", "sobol") and any(d.log for d in ranges):
        return f"has no log scale with `--algorithm {algorithm}`"
    if algorithm == "cmaes" and len(ranges) < 2:
        return "needs two ranges for `--algorithm cmaes`"
    if algorithm == "bayesian" and any(d.log == d.is_whole for d in ranges):
        return "puts fractions, and only those, on a log scale with `--algorithm bayesian`"
    return None


def _why_not_its_trials(plan: KubernetesPlan) -> str | None:
    kind = KINDS[plan.engine]
    if isinstance(kind, TrainJob):
        return "cannot stop a trial that is a TrainJob"
    if kind.workload_count(plan) > 1:
        return "makes one object for a trial, and these roles need a Job each"
    if _PLACEHOLDER in json.dumps(plan.templates):
        return f"would replace the text `{_PLACEHOLDER}` in the pods"
    return None


def _parameter(name: str, dimension: Dimension, algorithm: str) -> Object:
    if isinstance(dimension, Choices):
        kind, space = "categorical", Object(list=dimension.words)
    elif algorithm == "grid" and not dimension.is_whole:  # Katib would count the steps in floats
        kind, space = "discrete", {"list": list(map(dimension.at, range(dimension.size or 0)))}
    else:
        high = dimension.at(dimension.size - 1) if dimension.size else repr(dimension.high)
        kind = "int" if dimension.is_whole else "double"
        space = {"min": repr(dimension.low), "max": high}
        space |= {"step": repr(dimension.step or 1)} if dimension.size else {}
        space |= {"distribution": _LOG} if dimension.log and algorithm != "grid" else {}
    return {"name": name, "parameterType": kind, "feasibleSpace": space}


def _template(plan: KubernetesPlan, run: str, names: list[str]) -> Object:
    """Values reach the pods as words in a variable, as Katib pastes them in without quoting."""
    references = {"trial": "${trialSpec.Name}"} | {f"p{n}": name for n, name in enumerate(names)}
    workload, *words = (f"{_PLACEHOLDER}{name}}}" for name in references)
    templates = {role: _in_a_shell(template) for role, template in plan.templates.items()}
    trial = dataclasses.replace(
        plan, workload=workload, point_words=" ".join(words), templates=templates
    )
    kind = KINDS[plan.engine]
    [(_, body)] = kind.workloads(trial, run)
    del body["metadata"]["name"]
    return {
        "primaryContainerName": kind.container,
        "primaryPodLabels": kind.chief_labels(plan),
        "retain": True,  # or its pods would go before their logs have been read
        "trialParameters": [{"name": n, "reference": value} for n, value in references.items()],
        "trialSpec": body,
    }


def _in_a_shell(template: Object) -> Object:
    main, *others = template["spec"]["containers"]
    main = main | {"command": ["sh", "-c", _IN_A_SHELL.format(shlex.join(main["command"]))]}
    return template | {"spec": template["spec"] | {"containers": [main, *others]}}
