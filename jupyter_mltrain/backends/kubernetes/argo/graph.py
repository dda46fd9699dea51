"""Reads anyone's Workflow as the steps that its author had in mind, without the helper nodes."""

from __future__ import annotations

import contextlib

from ....records.steps import Node
from ....runtime.events import Failure, Status
from ....runtime.masking import Masker
from ....runtime.values.blobs import digest_of
from ..client.resources import Object
from ..monitoring import diagnosis
from . import status
from .dag import WorkflowDag

_NODE_NAME_ANNOTATION = "workflows.argoproj.io/node-name"
_GROUP_TYPES = ("DAG", "Steps", "StepGroup", "TaskGroup")
_LONGEST_VALUE = 300

# Kubeflow Pipelines (KFP) compiles to a Workflow.
_KFP_RUN_NAME = "pipelines.kubeflow.org/run_name"
_KFP_TASK_NAME = "pipelines.kubeflow.org/task_display_name"
_KFP_DRIVERS = ("system-dag-driver", "system-container-driver")
_KFP_EXECUTOR = "system-container-impl"


def read(workflow: Object, pods: list[Object]) -> dict[str, Node]:
    """Return a Workflow's steps by key, each after those that it waits for.

    A step's `origin` is Argo's name for its node, if that has, or has had, a pod.
    """
    return _StepReader(workflow, pods).steps()


def title_of(workflow: Object) -> str:
    """Return the name that Kubeflow Pipelines has for the run, or else the Workflow's."""
    metadata = workflow["metadata"]
    return str(metadata.get("annotations", {}).get(_KFP_RUN_NAME) or metadata["name"])


def key_of(node_name: str) -> str:
    """Return our key for a node of Argo's."""
    return f"n{digest_of(node_name.encode())[:8]}"


def node_name_of(pod: Object) -> str:
    """Return the name of the node that stands for a pod's step, or "" if the pod names none."""
    return _without_attempt(pod["metadata"].get("annotations", {}).get(_NODE_NAME_ANNOTATION, ""))


def _without_attempt(node_name: str) -> str:
    """Return a node's name without the number of an attempt, as in `train(1)`."""
    stem, bracket, rest = node_name.rpartition("(")
    is_attempt = bool(bracket) and rest[:-1].isdigit()
    return stem if is_attempt else node_name


class _StepReader:
    """Turns Argo's nodes, with what their pods add, into the nodes of a pipeline."""

    def __init__(self, workflow: Object, pods: list[Object]) -> None:
        self._workflow = workflow
        self._dag = WorkflowDag(workflow)
        self._pods = {node_name_of(pod): pod for pod in pods}

    def steps(self) -> dict[str, Node]:
        steps = {}
        # By a node's name: its own key or, for a helper, the keys of the nearest steps before it.
        nearest_keys: dict[str, list[str]] = {}
        for name in self._dag.names_in_order():
            parents = self._dag.parents[name]
            keys_before = [key for parent in parents for key in nearest_keys.get(parent, ())]
            after = list(dict.fromkeys(keys_before))
            if self._is_helper(name):
                nearest_keys[name] = after
            else:
                step = self._step(name, after)
                steps[step.key] = step
                nearest_keys[name] = [step.key]
        return steps

    def _is_helper(self, name: str) -> bool:
        """Tell whether a node is not one of the author's steps."""
        nodes = self._dag.nodes
        node = nodes[name]
        if node["type"] == "Retry":  # it stands for its attempts, unless those are groups
            return nodes.get(f"{name}(0)", {}).get("type") in _GROUP_TYPES
        is_attempt = nodes.get(_without_attempt(name), {}).get("type") == "Retry"
        is_driver = node.get("templateName") in _KFP_DRIVERS
        return is_attempt or is_driver or node["type"] in (*_GROUP_TYPES, "Container")

    def _step(self, name: str, after: list[str]) -> Node:
        """Return the step that the node of this name stands for."""
        node = self._dag.nodes[name]
        step = Node(
            key=key_of(name),
            title=self._title(name),
            after=after,
            status=status.status_of(self._workflow, node),
            reason=node.get("message", "")[:600],
            inputs=_masked_values(node, "inputs"),
            outputs=_masked_values(node, "outputs"),
        )
        if _is_kfp_executor(node):
            step.inputs = {}  # they are plumbing, and the real ones are in Kubeflow's database
        is_reached = "phase" in node
        if _is_cached(node):
            step.status = Status.SUCCEEDED
            step.reason = ""
            step.is_cached = True
            step.cache = "Reused from an earlier run."
        elif step.status is not Status.SKIPPED and (is_reached or name in self._pods):
            step.started = status.time_of(node, "startedAt")
            step.finished = status.time_of(node, "finishedAt")
            step.origin = name if node["type"] in ("Pod", "Retry") else ""
            if name in self._pods and not step.status.is_final:
                _update_from_pod(step, self._pods[name])
        elif not is_reached and status.status_of(self._workflow).is_final:
            step.status = Status.SKIPPED
            step.reason = "It was never reached."
        if step.status is Status.FAILED:
            step.failure = status.failure_of(node, "It")
        return step

    def _title(self, name: str) -> str:
        node = self._dag.nodes[name]
        if _is_kfp_executor(node):  # the author's name is on the task that holds it
            task_name, _, _ = name.rpartition(".")
            return str(self._dag.nodes.get(task_name, node)["displayName"])
        template = self._dag.templates.get(node.get("templateName") or "", {})
        annotations = template.get("metadata", {}).get("annotations", {})
        return str(annotations.get(_KFP_TASK_NAME) or node.get("displayName", name))[:200]


def _is_kfp_executor(node: Object) -> bool:
    template_name: str = node.get("templateName") or ""
    return template_name.endswith(_KFP_EXECUTOR)


def _is_cached(node: Object) -> bool:
    """Tell whether Argo or Kubeflow Pipelines has reused an earlier result for a node."""
    if node.get("memoizationStatus", {}).get("hit"):
        return True
    return _is_kfp_executor(node) and node.get("phase") == "Skipped"


def _update_from_pod(step: Node, pod: Object) -> None:
    """Give a step the state of its pod, as Argo looks at its pods only every ten seconds."""
    container = diagnosis.main_container(pod, "main")
    state = diagnosis.container_status(pod, container)["state"]
    if "running" in state or "terminated" in state:
        step.status = Status.RUNNING
        step.reason = ""
    elif problem := diagnosis.why_waiting(pod, container, []):
        step.status = Status.PENDING
        step.reason = f"It {problem.what}."
        step.failure = Failure(problem.code, step.reason, problem.hint)


def _masked_values(node: Object, side: str) -> dict[str, str]:
    """Return a node's "inputs" or "outputs" for display, with secrets masked."""
    values = status.parameters(node, side)
    with contextlib.suppress(KeyError):
        values["result"] = node[side]["result"]
    for artifact in node.get(side, {}).get("artifacts") or ():
        values[artifact["name"]] = "an artifact"
    masker = Masker.of(values)
    return {name: masker.named(name, value)[:_LONGEST_VALUE] for name, value in values.items()}
