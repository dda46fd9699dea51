"""What Katib refuses, fails on after it has accepted it, or spends a budget on."""

from __future__ import annotations

import difflib
import re

from ...errors import did_you_mean
from ...runtime.execution import commands
from ...runtime.spaces import Range, Space
from .. import kinds, searches
from ..document import Edit, Node
from . import collectors
from .context import Context

INJECTION = "katib.kubeflow.org/metrics-collector-injection"
_NEVER_ZERO = re.compile(r"loss|mse|mae|entropy", re.IGNORECASE)
_AT_MOST_ONE = re.compile(r"(val_)?(accuracy|auc|precision|recall)")  # by Keras's names


def check(root: Node, context: Context) -> None:
    spec, labels = root["spec"], context.namespace_labels
    template = spec["trialTemplate"]
    required = [spec["objective"]["type"], spec["objective"]["objectiveMetricName"]]
    required += [spec["algorithm"]["algorithmName"], spec["nasConfig"] or spec["parameters"]]
    required += [template["primaryContainerName"], template["configMap"] or template["trialSpec"]]
    for node in (node for node in required if not node):
        path = ".".join(map(str, node.path[1:]))
        node.error("missing-field", f"An Experiment needs `{path}`.", "Add it.")
    if context.has_katib and labels is not None and labels.get(INJECTION) != "enabled":
        message = f"Katib refuses a namespace that lacks the label `{INJECTION}: enabled`."
        hint = "Ask an administrator for it, or use `--engine optuna`."
        root["metadata"].error("namespace-unlabelled", message, hint)
    if not all(required):
        return
    _check_objective(spec["objective"])
    if (space := _space(spec)) is not None:
        _check_algorithm(spec, space, context)
        _check_counts(spec, space, context)
    if template["trialSpec"]:
        _check_placeholders(root)
        collectors.check(root, context)


def _check_objective(objective: Node) -> None:
    metric, goal = objective["objectiveMetricName"].text, objective["goal"]
    for again in (each for each in objective["additionalMetricNames"] if each.text == metric):
        message = "Katib refuses the objective among the additional metrics."
        again.error("bad-value", message, "Remove it here.", again.remove())
    if goal.value is None:
        return
    is_minimized = objective["type"].text == "minimize"
    if (is_minimized and goal.value == 0 and _NEVER_ZERO.search(metric)) or (
        not is_minimized and goal.value > 1 and _AT_MOST_ONE.fullmatch(metric)
    ):
        message = f"`{metric}` is unlikely ever to reach the goal of {goal.text}."
        edits = [goal.remove()] * is_minimized  # the code may count in per cent
        goal.warn("goal-unreachable", message, "Give one that would do, or none.", *edits)


def _space(spec: Node) -> Space | None:
    space, parameters = Space(), list(spec["parameters"])
    for parameter in parameters:
        name = parameter["name"].text
        try:
            if not name or name in space:
                raise ValueError("needs a `name` of its own")
            space[name] = searches.dimension_of(parameter)
        except ValueError as error:
            parameter.error("bad-space", f"The parameter `{name}` {error}.", "Correct it.")
        for choice in parameter["feasibleSpace"]["list"]:
            if re.search(r'["\\\n]', choice.text):
                message = "Katib pastes a value into JSON, which a quote or a backslash breaks."
                choice.error("bad-space", message, "List names, and look them up in the code.")
    return space if len(space) == len(parameters) else None


def _check_algorithm(spec: Node, space: Space, context: Context) -> None:
    """Katib looks at these only after it has accepted the Experiment."""
    node, faults = spec["algorithm"]["algorithmName"], list[str]()
    name, ranges = node.text, {n: d for n, d in space.items() if isinstance(d, Range)}
    if name not in searches.ALGORITHMS:
        message, known = f"Katib has no algorithm `{name:.60}` of its own.", searches.ALGORITHMS
        begun = [each for each in known if len(name) > 3 and each.startswith(name.lower())]
        if close := begun or difflib.get_close_matches(name.lower()[:60], known, 1, 0.8):
            node.error("bad-algorithm", message, f"Did you mean `{close[0]}`?", node.set(close[0]))
        else:
            node.warn("bad-algorithm", message, f"Its own are: {', '.join(known)}.")
    if name == "grid":
        faults += [f"needs a `step` for `{n}`" for n, d in ranges.items() if not d.size]
    if name == "cmaes" and len(ranges) < 1 + context.has_katib:
        faults.append("needs two ranges of numbers")
    if name == "bayesianoptimization" and context.has_katib:
        fractions = (n for n, d in ranges.items() if not d.is_whole and d.low <= 0)
        faults += [f"puts `{n}` on a log scale, so its `min` must be above zero" for n in fractions]
    resource = spec["algorithm"]["algorithmSettings"].named("resource_name")
    if name == "hyperband" and not (resource and resource["value"].text in space):
        faults.append("needs the setting `resource_name` to name a parameter")
    for fault in faults:
        node.error("bad-algorithm", f"`{name}` {fault}.", "Correct that, or use `tpe`.")


def _check_counts(spec: Node, space: Space, context: Context) -> None:
    most, failures = spec["maxTrialCount"], spec["maxFailedTrialCount"]
    parallel, algorithm = spec["parallelTrialCount"], spec["algorithm"]["algorithmName"]
    for count in (most, parallel, failures):
        if count.value is not None and count.value < (count is not failures):
            count.error("bad-value", f"`{count.key}` cannot be {count.value}.", "Raise it.")
            return
    if most.value is None:
        message = "With no `maxTrialCount`, Katib starts the search again whenever it ends."
        most.warn("no-trial-limit", message, "Set it. Other engines stop at 20.")
        return
    if not context.has_katib:  # Optuna repeats no point, and fails a search with no result
        return
    trials, size, name = most.value, space.size if space else None, algorithm.text
    if size and trials > size and name not in ("hyperband", "pbt"):
        trials, edits = size, [most.set(size)]
        message = f"It asks for {most.value} trials, and the space has {size} points."
        if name == "grid":
            most.error(
                "too-many-trials", message, f"Katib fails it for that. Write {size}.", *edits
            )
        else:
            edits += [algorithm.set("grid")] * (not spec["algorithm"]["algorithmSettings"])
            hint = f"Katib repeats points. A `grid` of {size} trials tries each once."
            most.warn("too-many-trials", message, hint, *edits)
    at_once = parallel.value or searches.USUAL_PARALLEL
    if at_once > trials:
        message = f"Katib refuses {at_once} trials at once where there are {trials} in all."
        report = parallel.error if at_once > most.value else parallel.note
        report("bad-value", message, f"Set `parallelTrialCount` to {trials}.", parallel.set(trials))
    _check_failures(failures, most.value, failures.set(min(3, max(trials - 1, 1))))


def _check_failures(failures: Node, trials: int, edit: Edit) -> None:
    if failures.value is None:
        message = "With no `maxFailedTrialCount`, Katib says Succeeded even if every trial fails."
        failures.warn("failure-budget", message, "Set it.", edit)
    elif failures.value > trials:
        message = "Katib refuses a `maxFailedTrialCount` above `maxTrialCount`."
        failures.error("bad-value", message, "Lower it.", edit)
    elif failures.value == trials > 3:
        message = f"All {trials} trials may fail before the search gives up."
        failures.warn("failure-budget", message, "Lower `maxFailedTrialCount`.", edit)


def _check_placeholders(root: Node) -> None:
    spec, references = root["spec"], searches.references_of(root)
    template, used = spec["trialTemplate"], set[str]()
    job, names = template["trialSpec"], [each["name"].text for each in spec["parameters"]]
    for node in job.texts():
        for name in commands.PLACEHOLDER.findall(node.text):
            used.add(name)
            if name not in references:
                hint = f"{did_you_mean(name, references)}Declare it in `trialParameters`."
                node.error("bad-placeholder", f"`{name}` is not a trial parameter.", hint)
    for each in template["trialParameters"]:
        name, reference = each["name"].text, each["reference"]
        if references[name] is None and not spec["nasConfig"]:
            hint = f"{did_you_mean(reference.text, names)}They are: {', '.join(names)}."
            reference.error("bad-placeholder", f"`{reference.text}` is not a parameter.", hint)
        if name not in used:
            hint = f"Pass `{commands.placeholder(name)}` to the code."
            each.error("bad-placeholder", f"The trial never uses `{name}`.", hint)
    referred = {each["reference"].text for each in template["trialParameters"]}
    for each in (each for each in spec["parameters"] if each["name"].text not in referred):
        message = f"Nothing refers to `{each['name'].text}`, so Katib can build no trial."
        each.error("bad-placeholder", message, "Add it to `trialParameters`, or remove it.")
    for own in (job["metadata"][key] for key in ("name", "namespace") if job["metadata"][key]):
        own.error("bad-value", f"Katib gives each trial its {own.key}.", "Remove it.", own.remove())
    if not (job["apiVersion"] and job["kind"]):
        job.error("missing-field", "The trial has no `apiVersion` and `kind`.", "Add them.")
    elif job["kind"].text not in (*kinds.JOBS, "MPIJob", "XGBoostJob") and not (
        template["successCondition"] and template["failureCondition"]
    ):
        message = f"Katib cannot tell when a {job['kind'].text} has ended."
        job["kind"].error(
            "missing-field", message, "Give `successCondition` and `failureCondition`."
        )
