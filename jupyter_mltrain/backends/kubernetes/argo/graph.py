"""Anyone's Workflow as the graph that its author had in mind, without the helper nodes.

A task that has not been reached has no node, so those are taken from the spec.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ....records.steps import Node
from ....runtime.events import Failure, Status
from ....runtime.masking import Masker
from ....runtime.values.blobs import digest_of
from ..client.resources import Object
from ..monitoring import diagnosis
from . import status

NODE_NAME = "workflows.argoproj.io/node-name"

_KFP = "pipelines.kubeflow.org/"
_GROUPS = ("DAG", "Steps", "StepGroup", "TaskGroup")
_KFP_DRIVERS = ("system-dag-driver", "system-container-driver")
_KFP_EXECUTOR = "system-container-impl"
_LOOPS = ("withItems", "withParam", "withSequence")
_MOST_NODES, _DEEPEST, _LONGEST_VALUE = 3000, 6, 300


def key_of(name: str) -> str:
    return f"n{digest_of(name.encode())[:8]}"


def step_of(node_name: str) -> str:
    """Without the number of an attempt, as in `train(1)`."""
    stem, bracket, rest = node_name.rpartition("(")
    return stem if bracket and rest[:-1].isdigit() else node_name


def title_of(workflow: Object) -> str:
    """Kubeflow Pipelines has a name of its own for a run."""
    metadata = workflow["metadata"]
    return str(metadata.get("annotations", {}).get(f"{_KFP}run_name") or metadata["name"])


def read(workflow: Object, pods: list[Object]) -> dict[str, Node]:
    """`origin` is Argo's name for the node, if that has, or has had, a pod."""
    return _Reading(workflow, pods).nodes()


class _Reading:
    def __init__(self, workflow: Object, pods: list[Object]) -> None:
        self._workflow, whole = workflow, workflow.get("status", {})
        self._spec = whole.get("storedWorkflowTemplateSpec") or workflow["spec"]
        self._templates = {t["name"]: t for t in self._spec.get("templates", ())}
        named = ((pod["metadata"].get("annotations", {}).get(NODE_NAME), pod) for pod in pods)
        self._pods = {step_of(name): pod for name, pod in named if name}
        known = status.nodes_of(workflow) or {}
        self._nodes = {node["name"]: node for node in known.values()}
        self._parents: dict[str, list[str]] = {name: [] for name in self._nodes}
        for node in known.values():
            for child in filter(known.get, node.get("children") or ()):
                self._parents[known[child]["name"]].append(node["name"])
        self._add_unreached()

    def nodes(self) -> dict[str, Node]:
        found, nearest = {}, dict[str, list[str]]()
        for name in self._in_order():
            before = [*dict.fromkeys(n for p in self._parents[name] for n in nearest.get(p, ()))]
            nearest[name] = before if self._is_hidden(name) else [key_of(name)]
            if not self._is_hidden(name):
                found[key_of(name)] = self._node(name, before)
        return found

    def _in_order(self) -> list[str]:
        """Parents first, and otherwise by name, which stays the same as nodes come."""
        done: dict[str, None] = {}
        pending, entered = sorted(self._nodes, reverse=True), set()
        while pending:
            waiting = [p for p in self._parents[pending[-1]] if p not in entered]
            entered.add(pending[-1])
            if waiting:
                pending += waiting
            else:
                done.setdefault(pending.pop())
        return list(done)

    def _add_unreached(self) -> None:
        root = self._workflow["metadata"]["name"]
        if root not in self._nodes and self._spec.get("entrypoint") in self._templates:
            self._add(root, {"name": root, "template": self._spec["entrypoint"]}, [], 0)
        for name, node in list(self._nodes.items()):
            if "phase" in node and node["type"] in ("DAG", "Steps"):
                self._expand(name, 0)
        if (handler := f"{root}.onExit") in self._nodes:  # it is a root of its own
            self._parents[handler] = [n for n in self._ends(root) if not n.startswith(handler)]

    def _expand(self, name: str, depth: int) -> None:
        tasks = {own: (task, after) for own, task, after in self._tasks(name)}
        while missing := [own for own in tasks if own not in self._nodes]:
            ready = [own for own in missing if not set(tasks[own][1]) & set(missing)]
            if not ready or len(self._nodes) > _MOST_NODES:
                return
            for own in ready:
                task, after = tasks[own]
                ends = [end for other in after if other in tasks for end in self._ends(other)]
                self._add(own, task, ends or [name], depth)

    def _add(self, name: str, task: Object, parents: list[str], depth: int) -> None:
        template = self._templates.get(task.get("template", ""), {})
        is_sure = depth < _DEEPEST and not task.keys() & {*_LOOPS, "when"}
        kind = "DAG" if template.keys() & {"dag", "steps"} and is_sure else "Pod"
        facts = {"displayName": task["name"], "type": kind, "templateName": task.get("template")}
        self._nodes[name], self._parents[name] = {"name": name, **facts}, parents
        if kind == "DAG":
            self._expand(name, depth + 1)

    def _tasks(self, name: str) -> Iterator[tuple[str, Object, list[str]]]:
        """The names that the nodes of a DAG or of steps have, each with those that it waits for."""
        template = self._templates.get(self._nodes[name].get("templateName", ""), {})
        for task in template.get("dag", {}).get("tasks", ()):
            words = task.get("depends", "").translate(str.maketrans("&|!()", "     ")).split()
            after = task.get("dependencies") or [word.partition(".")[0] for word in words]
            yield f"{name}.{task['name']}", task, [f"{name}.{other}" for other in after]
        before: list[str] = []
        for number, group in enumerate(template.get("steps", ())):
            own = [f"{name}[{number}].{step['name']}" for step in group]
            if f"{name}[{number}]" not in self._nodes:
                yield from ((each, step, before) for each, step in zip(own, group, strict=True))
            else:  # a loop among them has no node of its own
                own = [f"{name}[{number}]"]
                yield own[0], {}, []
            before = own

    def _ends(self, name: str) -> list[str]:
        """The last nodes within a task, from which Argo hangs whatever follows it."""
        inside = {
            n
            for n in self._nodes
            if n == name or n.startswith((f"{name}.", f"{name}(", f"{name}["))
        }
        inside -= {n for n in inside if n.startswith(f"{name}.onExit")}
        return sorted(inside - {parent for each in inside for parent in self._parents[each]})

    def _is_hidden(self, name: str) -> bool:
        node, whole = self._nodes[name], self._nodes.get(step_of(name), {})
        if node["type"] == "Retry":  # it stands for its attempts, unless those are groups
            return self._nodes.get(f"{name}(0)", {}).get("type") in _GROUPS
        is_attempt = whole.get("type") == "Retry"
        is_helper = node["type"] == "Container" or node.get("templateName") in _KFP_DRIVERS
        return node["type"] in _GROUPS or is_attempt or is_helper

    def _node(self, name: str, after: list[str]) -> Node:
        raw = self._nodes[name]
        state, reason = status.status_of(self._workflow, raw), raw.get("message", "")
        node = Node(key_of(name), self._title(name), after=after, status=state, reason=reason[:600])
        node.inputs, node.outputs = _shown(raw, "inputs"), _shown(raw, "outputs")
        is_executor = raw.get("templateName", "").endswith(_KFP_EXECUTOR)
        if is_executor:  # its parameters are plumbing, and the real ones are in Kubeflow's database
            node.inputs = {}
        if raw.get("memoizationStatus", {}).get("hit") or (
            is_executor and raw.get("phase") == "Skipped"
        ):
            node.status, node.reason, node.is_cached = Status.SUCCEEDED, "", True
            node.cache = "Reused from an earlier run."
        elif state is not Status.SKIPPED and ("phase" in raw or name in self._pods):
            node.started, node.finished = (
                status.time_of(raw, f"{e}At") for e in ("started", "finished")
            )
            node.origin = name if raw["type"] in ("Pod", "Retry") else ""
            self._freshen(node, self._pods.get(name))
        elif "phase" not in raw and status.status_of(self._workflow).is_final:
            node.status, node.reason = Status.SKIPPED, "It was never reached."
        if node.status is Status.FAILED:
            node.failure = status.failure_of(raw, "It")
        return node

    def _freshen(self, node: Node, pod: Object | None) -> None:
        """Argo looks at its pods only every ten seconds."""
        if pod is None or node.status.is_final:
            return
        main = diagnosis.main_container(pod, "main")
        now = diagnosis.container_status(pod, main)["state"]
        if now.keys() & {"running", "terminated"}:
            node.status, node.reason = Status.RUNNING, ""
        elif problem := diagnosis.why_waiting(pod, main, []):
            node.status, node.reason = Status.PENDING, f"It {problem.what}."
            node.failure = Failure(problem.code, node.reason, problem.hint)

    def _title(self, name: str) -> str:
        node = self._nodes[name]
        template = node.get("templateName") or ""
        if template.endswith(_KFP_EXECUTOR):
            return str(self._nodes.get(name.rpartition(".")[0], node)["displayName"])
        notes = self._templates.get(template, {}).get("metadata", {}).get("annotations", {})
        return str(notes.get(f"{_KFP}task_display_name") or node.get("displayName", name))[:200]


def _shown(node: Object, side: str) -> dict[str, str]:
    values = status.parameters(node, side)
    with contextlib.suppress(KeyError):
        values["result"] = node[side]["result"]
    values |= {each["name"]: "an artifact" for each in node.get(side, {}).get("artifacts") or ()}
    mask = Masker.of(values)
    return {name: mask.named(name, value)[:_LONGEST_VALUE] for name, value in values.items()}
