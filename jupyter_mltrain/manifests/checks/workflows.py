"""Checks Workflows and CronWorkflows for what Argo accepts, but then fails on or misreads."""

from __future__ import annotations

import graphlib
import re

from ...config import parsers
from ...config.cron import Cron
from ...errors import Error, did_you_mean
from .. import kinds
from ..document import Node

_NAME = re.compile(r"[a-zA-Z0-9][-a-zA-Z0-9]{0,127}")
_REFERENCE = re.compile(r"\{\{\s*(inputs|workflow)\.parameters\.([\w-]+)\s*\}\}")
_TASK_IN_DEPENDS = re.compile(r"(?<![\w.-])[\w-]+")  # `a` in `a.Succeeded`
_HAS_ENDED = "status.completionTime,status.completionTime!="


def check(root: Node) -> None:
    """Check a Workflow, or a CronWorkflow and the Workflow in it."""
    spec = root["spec"]
    if root["kind"].text == kinds.CRON_WORKFLOW:
        _check_times(spec)
        spec = spec["workflowSpec"]
    if spec["workflowTemplateRef"]:  # the rest is on the cluster
        return
    templates = list(dict.fromkeys(template["name"].text for template in spec["templates"]))
    if not spec["entrypoint"]:
        spec.error("missing-field", "A Workflow needs an `entrypoint`.", "Name a template.")
    for name in (spec["entrypoint"], spec["onExit"]):
        if name:
            _check_known(name, templates, "template")
    parameters = [each["name"].text for each in spec["arguments"]["parameters"]]
    parameters += [node.text for node in spec.texts() if node.key == "globalName"]
    parameters.append("json")  # Argo's name for all of them together
    for template in spec["templates"]:
        _check_names(template, templates)
        _check_order(template["dag"]["tasks"])
        _check_references(template, parameters)
        _check_condition(template["resource"]["successCondition"])


def schedules_of(spec: Node) -> list[Node]:
    """Return a CronWorkflow's cron lines, from both `schedule` and `schedules`."""
    return [line for line in (spec["schedule"], *spec["schedules"]) if line]


def _check_times(spec: Node) -> None:
    """Check a CronWorkflow's schedules and its time zone."""
    if not schedules_of(spec):
        spec.error(
            "missing-field", "A CronWorkflow needs `schedules`.", "Add a list of cron lines."
        )
    for line in schedules_of(spec):
        _check_cron_line(line)
    try:
        parsers.time_zone(spec["timezone"].text or "UTC")
    except ValueError as expected:
        spec["timezone"].error("bad-value", "There is no such time zone.", f"It takes {expected}.")


def _check_cron_line(line: Node) -> None:
    """Check one of a CronWorkflow's schedules."""
    try:
        Cron.read(line.text.replace("?", "*"), "UTC")
    except Error as error:
        if not line.text.startswith(("@", "CRON_TZ=", "TZ=")):  # Argo knows more of these forms
            line.error(error.code, error.message.replace("--schedule ", ""), error.hint)
        return
    fields = line.text.split()
    if len(fields) == 5 and "7" in re.split(r"[,-]", fields[4]):
        line.error("bad-schedule", "Argo knows Sunday only as 0.", "Write 0 for 7.")


def _check_names(template: Node, templates: list[str]) -> None:
    """Check the names of a template and its tasks, and the templates that the tasks refer to."""
    tasks = list(template["dag"]["tasks"])
    for group in template["steps"]:
        tasks += group
    for owner in (template, *tasks):
        name = owner["name"]
        if not _NAME.fullmatch(name.text):
            message = f"Argo refuses the name `{name.text:.60}`."
            name.error("bad-name", message, "Use letters, digits and dashes.")
    for task in tasks:
        if task["template"]:
            _check_known(task["template"], templates, "template")


def _check_known(node: Node, known: list[str], what: str, name: str | None = None) -> None:
    """Report a reference to a name that is not `known`. It defaults to the node's text."""
    name = name or node.text
    if name not in known and "{{" not in name:
        hint = f"{did_you_mean(name[:130], known)}There are: {', '.join(known[:20]) or 'none'}."
        node.error("bad-reference", f"There is no {what} `{name:.60}`.", hint)


def _check_order(tasks: Node) -> None:
    """Check that a DAG's tasks depend only on tasks that exist, and form no cycle."""
    names = [task["name"].text for task in tasks]
    graph = {}
    for task in tasks:
        depends = task["depends"]
        dependencies = [(depends, name) for name in _TASK_IN_DEPENDS.findall(depends.text)]
        dependencies += [(each, each.text) for each in task["dependencies"]]
        graph[task["name"].text] = [name for _, name in dependencies]
        for node, name in dependencies:
            _check_known(node, names, "task", name)
    if any(task["depends"] for task in tasks) and any(task["dependencies"] for task in tasks):
        tasks.error("bad-value", "A DAG cannot mix `depends` and `dependencies`.", "Use `depends`.")
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        message = f"Tasks wait for each other: {' → '.join(error.args[1])}."
        tasks.error("step-cycle", message, "Remove one of those dependencies.")


def _check_references(template: Node, workflow_parameters: list[str]) -> None:
    """Check that each `{{inputs.parameters.x}}` and `{{workflow.parameters.x}}` exists."""
    known = {
        "inputs": [each["name"].text for each in template["inputs"]["parameters"]],
        "workflow": workflow_parameters,
    }
    for node in template.texts():
        if "inline" in node.path or "manifest" in node.path:  # these may have inputs of their own
            continue
        for scope, name in _REFERENCE.findall(node.text):
            _check_known(node, known[scope], f"`{scope}.parameters` named", name)


def _check_condition(condition: Node) -> None:
    """Report a `successCondition` that Argo cannot read, or that holds at the wrong time."""
    text = condition.text.strip()
    hint = f"To wait for a job or a search, use `{_HAS_ENDED}`."
    if "#(" in text:
        condition.error("bad-condition", "Argo cannot read Katib's form of a condition.", hint)
    elif text == "status.completionTime":
        message = (
            "This condition is true at once, because a running Experiment already has the field, "
            "with `null` in it."
        )
        condition.warn("bad-condition", message, hint, condition.set(_HAS_ENDED))
    elif "replicaStatuses" in text:
        message = "`replicaStatuses` counts pods wrongly, so the step may end early, or never."
        condition.warn("bad-condition", message, hint)
