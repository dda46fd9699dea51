"""Writes the steps of a pipeline as the templates and tasks of a Workflow.

Argo replaces `{{…}}` in every string, so no text of the user's is in it: that is all in the Secret.
"""

from __future__ import annotations

import json
from dataclasses import replace

from ....config.search import Search
from ....errors import Error
from ....records.plans import KubernetesPlan, StepPlan, Work
from ....runtime.storage import layout
from .. import labels
from ..client.resources import Object
from ..katib import writing as katib
from ..objects import pod_spec, small_pods
from ..objects.pod_template import merge
from ..objects.workloads import KINDS, StepPod, TrainJob
from ..searches.plans import uses_katib
from .depends import expression

STEP_POD = StepPod()
BEST_TRIAL_SUFFIX = "-best"  # ends the name of a template that picks a search's best trial

# The names of the templates' inputs.
TASK = "task"  # the key of a step, or of one of its items
NAME = "name"  # what its pods are labelled, and its workload is called
_POINT = "point"
_ITEMS = "items"

_WORKFLOW_NAME = "{{workflow.name}}"
_ITEM_SUFFIX_LENGTH = 5  # a dash and the number of an item
# A running Experiment has this field too, as null. The replicas' counts would mislead.
_SUCCESS_CONDITION = "status.completionTime,status.completionTime!="
_FAILURE_CONDITION = ",".join(f"status.conditions.{index}.type=Failed" for index in range(6))


def runs_in_argo_pod(plan: KubernetesPlan) -> bool:
    """Tell whether Argo runs a step in a pod of its own, and not by creating a job."""
    needs_job = plan.config.retries or plan.queue or uses_katib(plan)
    return len(plan.replicas) == 1 and not needs_job


class TemplateWriter:
    """Collects the templates of one Workflow.

    They are named `KEY-…`. A key has no dash, so the names of two steps never clash.
    """

    def __init__(self, run: str, workflow_name_length: int, executor: Object) -> None:
        """`executor` is a pod spec with what the namespace demands of Argo's containers."""
        self.templates: list[Object] = []
        self._run = run
        self._executor = executor
        self._workflow_name_length = workflow_name_length

    def add_step(self, step: StepPlan, steps: dict[str, StepPlan]) -> list[Object]:
        """Add a step's templates, and return its tasks. `steps` are those that run, by key."""
        depends = expression(step, steps)
        search = step.work.plan.search
        if search:
            template = self._add_search(step, search)
        else:
            template = self._add_work(step, step.key, step.work)
        if step.condition is None:
            return [_task(step.key, template, step.key, depends=depends)]
        condition_template = self._add_work(step, step.condition_key, step.condition)
        condition_template["outputs"] = _condition_outputs()
        return [
            _task(step.condition_key, condition_template, step.condition_key, depends=depends),
            self._task_after_condition(step, template),
        ]

    def _task_after_condition(self, step: StepPlan, template: Object) -> Object:
        """Return the task that runs a step if its condition holds, once or for each item."""
        depends = f"{step.condition_key}.Succeeded"
        when = f"{_output(step.condition_key, 'holds')} == true"
        if not step.item:
            return _task(step.key, template, step.key, depends=depends, when=when)
        # The items are in a DAG of their own, which succeeds even if there are none.
        item_task = _task("item", template, step.key + "-{{item}}", withParam=_input(_ITEMS))
        dag = self._add_dag(f"{step.key}-each", [_ITEMS], [item_task], step.at_once)
        return {
            "name": step.key,
            "depends": depends,
            "when": when,
            "arguments": _arguments({_ITEMS: _output(step.condition_key, _ITEMS)}),
            "template": dag["name"],
        }

    def _add_search(self, step: StepPlan, search: Search) -> Object:
        """Add a DAG that runs a search's trials, and then picks the best of them."""
        key = _input(TASK)
        trials = _task("trials", self._add_work(step, step.key, step.work), key)
        if step.points:
            trials["withItems"] = [
                {"n": number, _POINT: " ".join(search.space.words(point))}
                for number, point in enumerate(step.points, 1)
            ]
            name = f"{_WORKFLOW_NAME}-{key}-" + "{{item.n}}"
            trials["arguments"] = _arguments({TASK: key, NAME: name, _POINT: "{{item.point}}"})
        have_ended = "trials.Succeeded || trials.Failed || trials.Errored"
        best = _task("best", self._add_best_trial_pod(step), key, depends=have_ended)
        return self._add_dag(f"{step.key}-search", [TASK, NAME], [trials, best], search.parallel)

    def _add_best_trial_pod(self, step: StepPlan) -> Object:
        """Add the small pod that picks a search's best trial."""
        plan = _plan_with_inputs(step, step.key, step.work)
        plan = replace(plan, replicas=plan.replicas[:1], workload=None, point_arguments="")
        plan = replace(plan, templates={plan.chief.role: small_pods.in_place_of_chief(plan)})
        template = self._pod_template(step.key + BEST_TRIAL_SUFFIX, plan)
        template["container"]["command"] = pod_spec.command("best")
        self.templates.append(template)
        return template

    def _add_work(self, step: StepPlan, key: str, work: Work) -> Object:
        """Add the template that runs a step's own work or its condition, whose key is `key`."""
        plan = _plan_with_inputs(step, key, work)
        name = f"{key}-run"
        if runs_in_argo_pod(plan):
            template = self._pod_template(name, plan)
        else:
            template = _resource_template(name, self._manifest(step, key, plan))
            if demanded := self._demanded_of("main"):
                template["podSpecPatch"] = json.dumps(demanded)
        if _takes_point(step, key):
            template["inputs"] = _inputs(TASK, NAME, _POINT)
        self.templates.append(template)
        return template

    def _manifest(self, step: StepPlan, key: str, plan: KubernetesPlan) -> Object:
        """Return the job or the Experiment that Argo creates for a step."""
        kind = KINDS[plan.engine]
        if isinstance(kind, TrainJob):
            raise _refusal(step, "would be a TrainJob, whose end Argo cannot tell")
        if kind.workload_count(plan) > 1:
            raise _refusal(step, "would be a Job for each role, whose end Argo cannot tell")
        if plan.search is None or step.points:
            [(_, job)] = kind.workloads(plan, self._run)
            return job
        name_length = self._workflow_name_length + len(f"-{key}")
        if step.item:
            name_length += _ITEM_SUFFIX_LENGTH
        if name_length > katib.LONGEST_NAME:
            raise _refusal(step, "would have a name too long for Katib")
        _, experiment = katib.experiment(plan, self._run)
        named: Object = merge(experiment, {"metadata": {"name": _input(NAME)}})
        return named

    def _pod_template(self, name: str, plan: KubernetesPlan) -> Object:
        """Return a template that runs the plan's one replica in a pod of Argo's."""
        pod = STEP_POD.template(plan, self._run)
        spec = pod["spec"]
        container, *sidecars = spec.pop("containers")
        fields = {
            "container": container,
            "sidecars": sidecars,
            "metadata": pod["metadata"],
            "volumes": spec.pop("volumes", None),
            "serviceAccountName": spec.pop("serviceAccountName", None),
        }
        spec = merge(self._demanded_of("wait"), spec)
        if spec:  # a template has no fields for the rest
            fields["podSpecPatch"] = json.dumps(spec)
        return {"name": name, "inputs": _inputs(TASK, NAME), **pod_spec.without_empty(fields)}

    def _demanded_of(self, container: str) -> Object:
        """Return the patch with which the namespace admits this container of Argo's, and `init`."""
        [fields] = self._executor.get("containers", [{}])
        if not fields:
            return {}
        return self._executor | {
            "initContainers": [{"name": "init", **fields}],
            "containers": [{"name": container, **fields}],
        }

    def _add_dag(
        self, name: str, inputs: list[str], tasks: list[Object], parallelism: int | None
    ) -> Object:
        template: Object = {
            "name": name,
            "inputs": _inputs(*inputs),
            "dag": {"failFast": False, "tasks": tasks},
        }
        if parallelism is not None:
            template["parallelism"] = parallelism
        self.templates.append(template)
        return template


def _takes_point(step: StepPlan, key: str) -> bool:
    """Tell whether the work of this key is a trial whose point Argo passes in."""
    return bool(step.points) and key == step.key


def _plan_with_inputs(step: StepPlan, key: str, work: Work) -> KubernetesPlan:
    """Return a work's plan, with Argo's variables for all that differs between its runs."""
    plan = KubernetesPlan.of(work.plan)
    variables = [
        {"name": layout.WORKFLOW, "value": _WORKFLOW_NAME},
        {"name": layout.STEP, "value": key},
        {"name": layout.TASK, "value": _input(TASK)},
    ]
    users_names = step.work.options["env"]  # these are left out, as the bundle has them too
    pods = {}
    for role, pod in plan.templates.items():
        main_container = pod["spec"]["containers"][0]
        env = [each for each in main_container.get("env", ()) if each["name"] not in users_names]
        if "{{" in json.dumps(_with_env(pod, env)):
            raise _refusal(step, "has `{{` in its pod, which Argo would replace")
        pods[role] = _with_env(pod, env + [dict(variable) for variable in variables])
    point_arguments = _input(_POINT) if _takes_point(step, key) else ""
    return replace(plan, templates=pods, workload=_input(NAME), point_arguments=point_arguments)


def _with_env(pod: Object, env: list[Object]) -> Object:
    """Return a pod template whose main container has these variables, and no others."""
    main, *others = pod["spec"]["containers"]
    return pod | {"spec": pod["spec"] | {"containers": [main | {"env": env}, *others]}}


def _resource_template(name: str, manifest: Object) -> Object:
    """Return a template that creates an object, and waits for its end."""
    return {
        "name": name,
        "inputs": _inputs(TASK, NAME),
        "metadata": {"labels": {labels.MESH: "false"}, "annotations": {labels.MESH: "false"}},
        "resource": {
            "action": "create",
            "setOwnerReference": True,
            "manifest": json.dumps(manifest, indent=1),
            "successCondition": _SUCCESS_CONDITION,
            "failureCondition": _FAILURE_CONDITION,
        },
    }


def _condition_outputs() -> Object:
    """Return the outputs of a condition: whether `--when` holds, and the items of `--for-each`."""
    holds = {"path": str(layout.HOLDS_FILE), "default": "false"}
    items = {"path": str(layout.ITEMS_FILE), "default": "[]"}
    return {
        "parameters": [{"name": "holds", "valueFrom": holds}, {"name": _ITEMS, "valueFrom": items}]
    }


def _task(name: str, template: Object, key: str, **fields: str) -> Object:
    """Return a task that runs a template for the step or item `key`. Empty fields are left out."""
    return {
        "name": name,
        "template": template["name"],
        **{field: value for field, value in fields.items() if value},
        "arguments": _arguments({TASK: key, NAME: f"{_WORKFLOW_NAME}-{key}"}),
    }


def _input(name: str) -> str:
    """Return Argo's variable for an input of the template that it stands in."""
    return "{{inputs.parameters." + name + "}}"


def _output(task: str, name: str) -> str:
    """Return Argo's variable for an output of another task."""
    return "{{tasks." + task + ".outputs.parameters." + name + "}}"


def _inputs(*names: str) -> Object:
    return {"parameters": [{"name": name} for name in names]}


def _arguments(values: dict[str, str]) -> Object:
    return {"parameters": [{"name": name, "value": value} for name, value in values.items()]}


def _refusal(step: StepPlan, reason: str) -> Error:
    message = f"The step `{step.title}` {reason}."
    return Error("engine-unavailable", message, "`--engine direct` supports it.")
