"""A pipeline as a Workflow, or the reason why it cannot be one.

Argo replaces `{{…}}` in every string, so no text of the user's is in it: that is all in the Secret.
"""

from __future__ import annotations

import dataclasses
import json

from ....config.options import KATIB
from ....errors import Error
from ....records.folder import Record
from ....records.plans import (
    ArgoPlan,
    KubernetesPlan,
    StepPlan,
    Work,
)
from ....runtime.storage import layout
from .. import labels
from ..client.resources import CRON_WORKFLOWS, WORKFLOWS, Object
from ..katib import writing as katib
from ..objects import pod_spec, supporting
from ..objects.pod_template import merge
from ..objects.supporting import Planned
from ..objects.workloads import KINDS, StepPod, TrainJob
from ..searches.plans import search_of

POD = StepPod()
TASK, NAME = "task", "name"  # inputs of every template: its key, and what its pods are labelled

_POINT = "point"
_WORKFLOW = "{{workflow.name}}"
_LONGEST_EXPERIMENT, _FIRING_SUFFIX, _KEPT_FIRINGS = 40, 11, 20
# A running Experiment has this field too, as null. The replicas' counts would mislead.
_SUCCESS = "status.completionTime,status.completionTime!="
_FAILURE = ",".join(f"status.conditions.{position}.type=Failed" for position in range(6))


def is_pod(plan: KubernetesPlan) -> bool:
    """Whether Argo runs it in a pod of its own, and not by creating a job."""
    is_katibs = plan.search and search_of(plan).engine == KATIB
    return len(plan.replicas) == 1 and not (plan.config.retries or plan.queue or is_katibs)


def main_object(record: Record, steps: list[StepPlan]) -> Planned:
    """`steps` are those that have to run."""
    plan, run = ArgoPlan.of(record.plan), record.name
    cron = plan.cron
    writer = _Writer(run, len(run) + _FIRING_SUFFIX * bool(cron))
    keys = {step.key for step in steps}
    tasks = [task for step in steps for task in writer.tasks(step, keys)]
    main = {"name": "pipeline", "dag": {"failFast": False, "tasks": tasks}}
    spec = {
        "entrypoint": "pipeline",
        "serviceAccountName": plan.account,
        "podMetadata": {"labels": labels.of(run)},
        "templates": [main | {"parallelism": plan.at_once}, *writer.templates],
    }
    spec = pod_spec.without_empty(spec)
    if not cron:
        return supporting.make(WORKFLOWS, run, labels.of(run), spec=spec)
    schedule = {
        "schedules": [cron.line],
        "timezone": cron.zone,
        "concurrencyPolicy": "Forbid",
        "startingDeadlineSeconds": 300,
        "successfulJobsHistoryLimit": _KEPT_FIRINGS,
        "failedJobsHistoryLimit": _KEPT_FIRINGS,
        "workflowMetadata": {"labels": labels.of(run)},
        "workflowSpec": spec,
    }
    return supporting.make(CRON_WORKFLOWS, run, labels.of(run), spec=schedule)


class _Writer:
    """Templates are named `KEY-…`. A key has no dash, so no two steps' names meet."""

    def __init__(self, run: str, name_length: int) -> None:
        self._run, self._name_length = run, name_length
        self.templates: list[Object] = []

    def tasks(self, step: StepPlan, keys: set[str]) -> list[Object]:
        # A bare name would let the dependants of a skipped step run.
        after = " && ".join(f"{key}.Succeeded" for key in step.after if key in keys)
        work = self._work(step)
        if not step.condition:
            return [_task(step.key, work, step.key, depends=after)]
        gate = self._runner(step, step.condition_key, step.condition)
        files = {"holds": (layout.HOLDS_FILE, "false"), "items": (layout.ITEMS_FILE, "[]")}
        self.templates[-1]["outputs"] = {
            "parameters": [
                {"name": name, "valueFrom": {"path": str(path), "default": default}}
                for name, (path, default) in files.items()
            ]
        }
        answer = f"{{{{tasks.{step.condition_key}.outputs.parameters.%s}}}}"
        passed = {
            "depends": f"{step.condition_key}.Succeeded",
            "when": f"{answer % 'holds'} == true",
        }
        own = _task(step.key, work, step.key, **passed)
        if step.item:  # in a DAG of its own, which succeeds even if there are no items
            each = _task("item", work, f"{step.key}-{{{{item}}}}", withParam=_input("items"))
            own = {"name": step.key, **passed, "arguments": _arguments(items=answer % "items")}
            own["template"] = self._dag(f"{step.key}-each", ["items"], [each], step.at_once)
        return [_task(step.condition_key, gate, step.condition_key, depends=after), own]

    def _work(self, step: StepPlan) -> str:
        plan = KubernetesPlan.of(step.work.plan)
        if not plan.search:
            return self._runner(step, step.key, step.work)
        search, task = search_of(plan), _input(TASK)
        trials = _task("trials", self._runner(step, step.key, step.work), task)
        if step.points:
            words = (" ".join(search.space.words(point)) for point in step.points)
            trials["withItems"] = [{"n": n, _POINT: w} for n, w in enumerate(words, 1)]
            given = {TASK: task, NAME: f"{_WORKFLOW}-{task}-{{{{item.n}}}}"}
            trials["arguments"] = _arguments(**given, point="{{item.point}}")
        small = self._plan(step, step.key, dataclasses.replace(plan, replicas=plan.replicas[:1]))
        chooser = self._pod(
            f"{step.key}-best", dataclasses.replace(small, workload=None, point_words="")
        )
        chooser["container"] |= {"command": pod_spec.command("best"), "resources": supporting.SMALL}
        self.templates.append(chooser)
        ended = "trials.Succeeded || trials.Failed || trials.Errored"
        best = _task("best", chooser["name"], task, depends=ended)
        return self._dag(f"{step.key}-search", [TASK, NAME], [trials, best], search.parallel)

    def _runner(self, step: StepPlan, key: str, work: Work) -> str:
        plan, name = self._plan(step, key, KubernetesPlan.of(work.plan)), f"{key}-run"
        kind = KINDS[plan.engine]
        if is_pod(plan):
            template = self._pod(name, plan)
        elif isinstance(kind, TrainJob) or kind.workload_count(plan) > 1:
            what = "a TrainJob" if isinstance(kind, TrainJob) else "a Job for each role"
            raise _refusal(step, f"would be {what}, whose end Argo cannot tell")
        elif plan.search and not step.points:
            length = self._name_length + len(key) + 1 + 5 * bool(step.item)
            if length > _LONGEST_EXPERIMENT:
                raise _refusal(step, "would have a name too long for Katib")
            body = katib.experiment(plan, self._run)[1]
            template = _resource(name, merge(body, {"metadata": {"name": _input(NAME)}}))
        else:
            template = _resource(name, kind.workloads(plan, self._run)[0][1])
        if step.points and work is step.work:
            template["inputs"] = _inputs(TASK, NAME, _POINT)
        self.templates.append(template)
        return name

    def _plan(self, step: StepPlan, key: str, plan: KubernetesPlan) -> KubernetesPlan:
        values = {layout.WORKFLOW: _WORKFLOW, layout.STEP: key, layout.TASK: _input(TASK)}
        pods = {}
        for role, template in plan.templates.items():
            main, *others = template["spec"]["containers"]
            # The bundle has `--env` too.
            kept = [v for v in main.get("env", ()) if v["name"] not in step.work.options["env"]]
            pods[role] = template | {
                "spec": template["spec"] | {"containers": [main | {"env": kept}, *others]}
            }
            if "{{" in json.dumps(pods[role]):
                raise _refusal(step, "has `{{` in its pod, which Argo would replace")
            kept += [{"name": name, "value": value} for name, value in values.items()]
        point = _input(_POINT) if step.points and key == step.key else ""
        return dataclasses.replace(plan, templates=pods, workload=_input(NAME), point_words=point)

    def _pod(self, name: str, plan: KubernetesPlan) -> Object:
        pod = POD.template(plan, self._run)
        container, *sidecars = pod["spec"].pop("containers")
        own = {key: pod["spec"].pop(key, None) for key in ("volumes", "serviceAccountName")}
        fields = {"container": container, "sidecars": sidecars, "metadata": pod["metadata"], **own}
        fields["podSpecPatch"] = json.dumps(pod["spec"]) if pod["spec"] else None
        return {"name": name, "inputs": _inputs(TASK, NAME), **pod_spec.without_empty(fields)}

    def _dag(self, name: str, inputs: list[str], tasks: list[Object], at_once: int | None) -> str:
        fields = {"dag": {"failFast": False, "tasks": tasks}, "parallelism": at_once}
        self.templates.append(
            {"name": name, "inputs": _inputs(*inputs), **pod_spec.without_empty(fields)}
        )
        return name


def _resource(name: str, body: Object) -> Object:
    resource = {
        "action": "create",
        "setOwnerReference": True,
        "manifest": json.dumps(body, indent=1),
    }
    resource |= {"successCondition": _SUCCESS, "failureCondition": _FAILURE}
    no_mesh = {"labels": {labels.MESH: "false"}, "annotations": {labels.MESH: "false"}}
    return {"name": name, "inputs": _inputs(TASK, NAME), "metadata": no_mesh, "resource": resource}


def _task(name: str, template: str, task: str, **fields: str) -> Object:
    arguments = _arguments(**{TASK: task, NAME: f"{_WORKFLOW}-{task}"})
    given = {key: value for key, value in fields.items() if value}
    return {"name": name, "template": template, **given, "arguments": arguments}


def _input(name: str) -> str:
    return f"{{{{inputs.parameters.{name}}}}}"


def _inputs(*names: str) -> Object:
    return {"parameters": [{"name": name} for name in names]}


def _arguments(**values: str) -> Object:
    return {"parameters": [{"name": name, "value": value} for name, value in values.items()]}


def _refusal(step: StepPlan, reason: str) -> Error:
    message = f"The step `{step.title}` {reason}."
    return Error("engine-unavailable", message, "`--engine direct` supports it.")
