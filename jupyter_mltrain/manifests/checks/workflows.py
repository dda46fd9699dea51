"""What Argo accepts, and then fails or misreads."""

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
_HAS_ENDED = "status.completionTime,status.completionTime!="


def check(root: Node) -> None:
    spec = root["spec"]
    if root["kind"].text == kinds.CRON_WORKFLOW:
        _check_times(spec)
        spec = spec["workflowSpec"]
    if spec["workflowTemplateRef"]:  # the rest is on the cluster
        return
    templates = {template["name"].text: template for template in spec["templates"]}
    if not spec["entrypoint"]:
        spec.error("missing-field", "A Workflow needs an `entrypoint`.", "Name a template.")
    for name in filter(None, (spec["entrypoint"], spec["onExit"])):
        _check_known(name, list(templates), "template")
    arguments = [each["name"].text for each in spec["arguments"]["parameters"]]
    arguments += [node.text for node in spec.texts() if node.key == "globalName"]
    for template in spec["templates"]:
        tasks = [
            *template["dag"]["tasks"],
            *(step for group in template["steps"] for step in group),
        ]
        for named in (template, *tasks):
            if not _NAME.fullmatch(named["name"].text):
                message = f"Argo refuses the name `{named['name'].text:.60}`."
                named["name"].error("bad-name", message, "Use letters, digits and dashes.")
        for task in (task for task in tasks if task["template"]):
            _check_known(task["template"], list(templates), "template")
        _check_order(template["dag"]["tasks"])
        _check_references(template, [*arguments, "json"])
        _check_condition(template["resource"]["successCondition"])


def schedules_of(spec: Node) -> list[Node]:
    return list(filter(None, [spec["schedule"], *spec["schedules"]]))


def _check_times(spec: Node) -> None:
    if not schedules_of(spec):
        spec.error(
            "missing-field", "A CronWorkflow needs `schedules`.", "Add a list of cron lines."
        )
    for line in schedules_of(spec):
        try:
            Cron.read(line.text.replace("?", "*"), "UTC")
            if len(fields := line.text.split()) == 5 and "7" in re.split(r"[,-]", fields[4]):
                line.error("bad-schedule", "Argo knows Sunday only as 0.", "Write 0 for 7.")
        except Error as error:
            if not line.text.startswith(("@", "CRON_TZ=", "TZ=")):  # Argo has more of those
                line.error(error.code, error.message.replace("--schedule ", ""), error.hint)
    try:
        parsers.time_zone(spec["timezone"].text or "UTC")
    except ValueError as expected:
        spec["timezone"].error("bad-value", "There is no such time zone.", f"It takes {expected}.")


def _check_known(node: Node, known: list[str], what: str, name: str | None = None) -> None:
    name = name or node.text
    if name not in known and "{{" not in name:
        hint = f"{did_you_mean(name[:130], known)}There are: {', '.join(known[:20]) or 'none'}."
        node.error("bad-reference", f"There is no {what} `{name:.60}`.", hint)


def _check_order(tasks: Node) -> None:
    names, order = [task["name"].text for task in tasks], dict[str, list[str]]()
    for task in tasks:
        after = [
            (task["depends"], n) for n in re.findall(r"(?<![\w.-])[\w-]+", task["depends"].text)
        ]
        after += [(each, each.text) for each in task["dependencies"]]
        order[task["name"].text] = [name for _, name in after]
        for node, name in after:
            _check_known(node, names, "task", name)
    if all(any(task[key] for task in tasks) for key in ("depends", "dependencies")):
        tasks.error("bad-value", "A DAG cannot mix `depends` and `dependencies`.", "Use `depends`.")
    try:
        graphlib.TopologicalSorter(order).prepare()
    except graphlib.CycleError as error:
        message = f"Tasks wait for each other: {' → '.join(error.args[1])}."
        tasks.error("step-cycle", message, "Remove one of those dependencies.")


def _check_references(template: Node, arguments: list[str]) -> None:
    inputs = [each["name"].text for each in template["inputs"]["parameters"]]
    for node in template.texts():
        if not {"inline", "manifest"} & {*node.path}:  # those may have inputs of their own
            for scope, name in _REFERENCE.findall(node.text):
                known = inputs if scope == "inputs" else arguments
                _check_known(node, known, f"`{scope}.parameters` named", name)


def _check_condition(condition: Node) -> None:
    text, hint = condition.text.strip(), f"To wait for a job or a search, use `{_HAS_ENDED}`."
    if "#(" in text:
        condition.error("bad-condition", "Argo cannot read Katib's form of a condition.", hint)
    elif text == "status.completionTime":
        message = "This holds at once, as a running Experiment has the field, with `null` in it."
        condition.warn("bad-condition", message, hint, condition.set(_HAS_ENDED))
    elif "replicaStatuses" in text:
        message = "`replicaStatuses` counts pods wrongly, so the step may end early, or never."
        condition.warn("bad-condition", message, hint)
