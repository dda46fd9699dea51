"""Checks an Experiment for what Katib refuses, fails on later, or wastes trials on."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator

from ...errors import did_you_mean
from ...runtime.execution import commands
from ...runtime.spaces import Range, Space
from .. import kinds, searches
from ..document import Node
from . import collectors
from .context import Context

INJECTION = "katib.kubeflow.org/metrics-collector-injection"
_KINDS_THAT_KATIB_KNOWS = (*kinds.JOBS, "MPIJob", "XGBoostJob")
_NEVER_ZERO = re.compile(r"loss|mse|mae|entropy", re.IGNORECASE)
_AT_MOST_ONE = re.compile(r"(val_)?(accuracy|auc|precision|recall)")  # by Keras's names


def check(root: Node, context: Context) -> None:
    """Check an Experiment's objective, space, algorithm, counts and trial template."""
    spec = root["spec"]
    template = spec["trialTemplate"]
    required = [
        spec["objective"]["type"],
        spec["objective"]["objectiveMetricName"],
        spec["algorithm"]["algorithmName"],
        spec["nasConfig"] or spec["parameters"],
        template["primaryContainerName"],
        template["configMap"] or template["trialSpec"],
    ]
    for node in required:
        if not node:
            path = ".".join(map(str, node.path[1:]))
            node.error("missing-field", f"An Experiment needs `{path}`.", "Add it.")
    labels = context.namespace_labels
    if context.has_katib and labels is not None and labels.get(INJECTION) != "enabled":
        message = f"Katib refuses a namespace that lacks the label `{INJECTION}: enabled`."
        hint = "Ask an administrator for it, or use `--engine optuna`."
        root["metadata"].error("namespace-unlabelled", message, hint)
    if not all(required):
        return
    _check_objective(spec["objective"])
    space = _read_space(spec)
    if space is not None:
        _check_algorithm(spec, space, context)
        _check_counts(spec, space, context)
    if template["trialSpec"]:
        _check_placeholders(root)
        _check_trial_spec(template)
        collectors.check(root, context)


def _check_objective(objective: Node) -> None:
    """Check that the objective is named only once, and that its goal can be reached."""
    metric = objective["objectiveMetricName"].text
    for additional in objective["additionalMetricNames"]:
        if additional.text == metric:
            message = "Katib refuses the objective among the additional metrics."
            additional.error("bad-value", message, "Remove it here.", additional.remove())
    goal = objective["goal"]
    if goal.value is None:
        return
    if objective["type"].text == "minimize":
        is_unreachable = goal.value == 0 and _NEVER_ZERO.search(metric)
        edits = [goal.remove()]
    else:
        is_unreachable = goal.value > 1 and _AT_MOST_ONE.fullmatch(metric)
        edits = []  # the code may count in per cent
    if is_unreachable:
        message = f"`{metric}` is unlikely ever to reach the goal of {goal.text}."
        goal.warn("goal-unreachable", message, "Give a goal that is good enough, or none.", *edits)


def _read_space(spec: Node) -> Space | None:
    """Return the space, or None after reporting the parameters that cannot be read."""
    space = Space()
    parameters = list(spec["parameters"])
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
                choice.error(
                    "bad-space",
                    message,
                    "Search over plain names, and look the values up by name in the code.",
                )
    return space if len(space) == len(parameters) else None


def _check_algorithm(spec: Node, space: Space, context: Context) -> None:
    """Check the algorithm, which Katib looks at only after it has accepted the Experiment."""
    name = spec["algorithm"]["algorithmName"]
    if name.text not in searches.ALGORITHMS:
        _report_unknown_algorithm(name)
    for problem in _algorithm_problems(spec["algorithm"], space, context):
        name.error("bad-algorithm", f"`{name.text}` {problem}.", "Correct that, or use `tpe`.")


def _report_unknown_algorithm(node: Node) -> None:
    """Report a name as misspelt if it is close to one of Katib's. Otherwise it may be a plug-in."""
    known = searches.ALGORITHMS
    name = node.text.lower()
    completions = [each for each in known if len(name) > 3 and each.startswith(name)]
    close = completions or difflib.get_close_matches(name[:60], known, n=1, cutoff=0.8)
    message = f"Katib has no algorithm `{node.text:.60}` of its own."
    if close:
        node.error("bad-algorithm", message, f"Did you mean `{close[0]}`?", node.set(close[0]))
    else:
        node.warn("bad-algorithm", message, f"Katib's algorithms are: {', '.join(known)}.")


def _algorithm_problems(algorithm: Node, space: Space, context: Context) -> Iterator[str]:
    """Yield each reason why the algorithm cannot search the space, worded to follow its name."""
    ranges = {name: each for name, each in space.items() if isinstance(each, Range)}
    match algorithm["algorithmName"].text:
        case "grid":
            for name, dimension in ranges.items():
                if not dimension.size:
                    yield f"needs a `step` for `{name}`"
        case "cmaes":
            fewest_ranges = 2 if context.has_katib else 1
            if len(ranges) < fewest_ranges:
                yield "needs two ranges of numbers"
        case "bayesianoptimization" if context.has_katib:
            for name, dimension in ranges.items():
                if not dimension.is_whole and dimension.low <= 0:
                    yield f"puts `{name}` on a log scale, so its `min` must be above zero"
        case "hyperband":
            resource = algorithm["algorithmSettings"].named("resource_name")
            if not resource or resource["value"].text not in space:
                yield "needs the setting `resource_name` to name a parameter"


def _check_counts(spec: Node, space: Space, context: Context) -> None:
    """Check the counts of trials in all, at once, and that may fail."""
    total = spec["maxTrialCount"]
    parallel = spec["parallelTrialCount"]
    failures = spec["maxFailedTrialCount"]
    for count, least in ((total, 1), (parallel, 1), (failures, 0)):
        if count.value is not None and count.value < least:
            count.error("bad-value", f"`{count.key}` cannot be {count.value}.", "Raise it.")
            return
    if total.value is None:
        message = "With no `maxTrialCount`, Katib starts the search again whenever it ends."
        total.warn(
            "no-trial-limit",
            message,
            "Set `maxTrialCount`. Without Katib, the search stops at 20 trials.",
        )
        return
    if not context.has_katib:  # Optuna repeats no point, and fails a search with no result
        return
    fixed_total = total.value
    size = space.size if space else None
    repeats_on_purpose = spec["algorithm"]["algorithmName"].text in ("hyperband", "pbt")
    if size and total.value > size and not repeats_on_purpose:
        _report_too_many_trials(total, size, spec["algorithm"])
        fixed_total = size
    _check_parallel(parallel, total.value, fixed_total)
    _check_failures(failures, total.value, fixed_total)


def _report_too_many_trials(total: Node, size: int, algorithm: Node) -> None:
    """Report a `maxTrialCount` above the `size` of the space."""
    message = f"It asks for {total.value} trials, and the space has {size} points."
    edits = [total.set(size)]
    if algorithm["algorithmName"].text == "grid":
        total.error(
            "too-many-trials",
            message,
            f"Katib would fail the search for that. Write {size}.",
            *edits,
        )
        return
    if not algorithm["algorithmSettings"]:
        edits.append(algorithm["algorithmName"].set("grid"))
    hint = f"Katib repeats points. A `grid` of {size} trials tries each once."
    total.warn("too-many-trials", message, hint, *edits)


def _check_parallel(parallel: Node, total: int, fixed_total: int) -> None:
    """Check `parallelTrialCount` against `maxTrialCount`, as written and as `--fix` leaves it."""
    at_once = parallel.value or searches.DEFAULT_PARALLEL
    if at_once > fixed_total:
        message = f"Katib refuses {at_once} trials at once where there are {fixed_total} in all."
        hint = f"Set `parallelTrialCount` to {fixed_total}."
        report = parallel.error if at_once > total else parallel.note
        report("bad-value", message, hint, parallel.set(fixed_total))


def _check_failures(failures: Node, total: int, fixed_total: int) -> None:
    """Check `maxFailedTrialCount` against `maxTrialCount`. The fix suits the `fixed_total`."""
    suggested = min(3, max(fixed_total - 1, 1))
    edit = failures.set(suggested)
    if failures.value is None:
        message = "With no `maxFailedTrialCount`, Katib says Succeeded even if every trial fails."
        failures.warn("failure-budget", message, "Set it.", edit)
    elif failures.value > total:
        message = "Katib refuses a `maxFailedTrialCount` above `maxTrialCount`."
        failures.error("bad-value", message, "Lower it.", edit)
    elif failures.value == total and total > 3:
        message = f"All {total} trials may fail before the search gives up."
        failures.warn("failure-budget", message, "Lower `maxFailedTrialCount`.", edit)


def _check_placeholders(root: Node) -> None:
    """Check that the parameters, `trialParameters` and the trial's placeholders all match."""
    spec = root["spec"]
    template = spec["trialTemplate"]
    references = searches.references_of(root)
    names = [each["name"].text for each in spec["parameters"]]
    used = set()
    for node in template["trialSpec"].texts():
        for name in commands.PLACEHOLDER.findall(node.text):
            used.add(name)
            if name not in references:
                hint = f"{did_you_mean(name, references)}Declare it in `trialParameters`."
                node.error("bad-placeholder", f"`{name}` is not a trial parameter.", hint)
    for each in template["trialParameters"]:
        name = each["name"].text
        reference = each["reference"]
        if references[name] is None and not spec["nasConfig"]:
            hint = f"{did_you_mean(reference.text, names)}The parameters are: {', '.join(names)}."
            reference.error("bad-placeholder", f"`{reference.text}` is not a parameter.", hint)
        if name not in used:
            hint = f"Pass `{commands.placeholder(name)}` to the code."
            each.error("bad-placeholder", f"The trial never uses `{name}`.", hint)
    referred = {each["reference"].text for each in template["trialParameters"]}
    for parameter in spec["parameters"]:
        name = parameter["name"].text
        if name not in referred:
            message = f"Nothing refers to `{name}`, so Katib can build no trial."
            parameter.error(
                "bad-placeholder", message, "Add it to `trialParameters`, or remove it."
            )


def _check_trial_spec(template: Node) -> None:
    """Check that Katib can create the trial's object, and can tell when it has ended."""
    job = template["trialSpec"]
    for key in ("name", "namespace"):
        if field := job["metadata"][key]:
            field.error(
                "bad-value", f"Katib gives each trial its {key}.", "Remove it.", field.remove()
            )
    kind = job["kind"]
    has_conditions = template["successCondition"] and template["failureCondition"]
    if not job["apiVersion"] or not kind:
        job.error("missing-field", "The trial has no `apiVersion` and `kind`.", "Add them.")
    elif kind.text not in _KINDS_THAT_KATIB_KNOWS and not has_conditions:
        message = f"Katib cannot tell when a {kind.text} has ended."
        kind.error("missing-field", message, "Give `successCondition` and `failureCondition`.")
