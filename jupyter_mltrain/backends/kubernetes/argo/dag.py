"""Links the nodes of anyone's Workflow, and adds those that Argo has not reached yet.

A task that has not been reached has no node in the status, so it is taken from the spec.
"""

from __future__ import annotations

import contextlib
import graphlib
import heapq
from collections.abc import Iterator
from typing import NamedTuple

from ..client.resources import Object
from . import status

_MAY_NOT_RUN_ONCE = frozenset({"withItems", "withParam", "withSequence", "when"})  # a task's keys
_OPERATORS_TO_SPACES = str.maketrans("&|!()", "     ")
_MOST_NODES = 3000
_MOST_DEPTH = 6


class _Task(NamedTuple):
    """A task of a DAG, or a step of a list of steps."""

    name: str  # of its node
    spec: Object
    after: list[str]  # the names of the nodes that it waits for


class WorkflowDag:
    """All nodes of a Workflow by name, with Argo's helper nodes, and the parents of each."""

    def __init__(self, workflow: Object) -> None:
        spec = workflow.get("status", {}).get("storedWorkflowTemplateSpec") or workflow["spec"]
        nodes_by_id = status.nodes_of(workflow) or {}
        self.templates = {template["name"]: template for template in spec.get("templates", ())}
        self.nodes = {node["name"]: node for node in nodes_by_id.values()}
        self.parents: dict[str, list[str]] = {name: [] for name in self.nodes}
        for node in nodes_by_id.values():
            for child_id in node.get("children") or ():
                if child := nodes_by_id.get(child_id):
                    self.parents[child["name"]].append(node["name"])
        root = workflow["metadata"]["name"]
        self._add_unreached_nodes(root, spec.get("entrypoint"))
        self._link_exit_handler(root)

    def names_in_order(self) -> list[str]:
        """Return the names with parents first, and otherwise sorted, for a stable order."""
        sorter = _sorter(self.parents)
        ordered = []
        ready = sorted(sorter.get_ready())  # a heap
        while ready:
            name = heapq.heappop(ready)
            ordered.append(name)
            sorter.done(name)
            for child in sorter.get_ready():
                heapq.heappush(ready, child)
        behind_a_cycle = self.nodes.keys() - set(ordered)
        return ordered + sorted(behind_a_cycle)

    def _add_unreached_nodes(self, root: str, entrypoint: str | None) -> None:
        if root not in self.nodes and entrypoint in self.templates:
            self._add_node(root, {"name": root, "template": entrypoint}, [], depth=0)
        for name, node in list(self.nodes.items()):
            if "phase" in node and node["type"] in ("DAG", "Steps"):
                self._add_missing_tasks(name, depth=0)

    def _link_exit_handler(self, root: str) -> None:
        """Put the exit handler after all else. For Argo, it is a root of its own."""
        handler = f"{root}.onExit"
        if handler in self.nodes:
            last_nodes = self._last_nodes_in(root)
            self.parents[handler] = [name for name in last_nodes if not name.startswith(handler)]

    def _add_missing_tasks(self, group: str, depth: int) -> None:
        """Add a node for each task of a DAG or a list of steps that has none."""
        tasks = {task.name: task for task in self._tasks_of(group)}
        missing = [name for name in tasks if name not in self.nodes]
        missing_before = {
            name: [other for other in tasks[name].after if other in missing] for name in missing
        }
        sorter = _sorter(missing_before)
        while len(self.nodes) <= _MOST_NODES and (ready := sorter.get_ready()):
            for name in ready:
                earlier = [other for other in tasks[name].after if other in tasks]
                parents = [last for other in earlier for last in self._last_nodes_in(other)]
                self._add_node(name, tasks[name].spec, parents or [group], depth)
            sorter.done(*ready)

    def _add_node(self, name: str, task: Object, parents: list[str], depth: int) -> None:
        """Add a task's node. A group that is sure to run once gets nodes for its own tasks too."""
        template = self.templates.get(task.get("template", ""), {})
        is_group = "dag" in template or "steps" in template
        runs_once = _MAY_NOT_RUN_ONCE.isdisjoint(task)
        is_expanded = is_group and runs_once and depth < _MOST_DEPTH
        self.nodes[name] = {
            "name": name,
            "displayName": task["name"],
            "type": "DAG" if is_expanded else "Pod",
            "templateName": task.get("template"),
        }
        self.parents[name] = parents
        if is_expanded:
            self._add_missing_tasks(name, depth + 1)

    def _tasks_of(self, group: str) -> Iterator[_Task]:
        """Yield the tasks of the DAG or the list of steps that has this node."""
        template = self.templates.get(self.nodes[group].get("templateName", ""), {})
        for task in template.get("dag", {}).get("tasks", ()):
            after = [f"{group}.{other}" for other in _dependencies_of(task)]
            yield _Task(f"{group}.{task['name']}", task, after)
        previous: list[str] = []
        for number, parallel_steps in enumerate(template.get("steps", ())):
            step_group = f"{group}[{number}]"
            if step_group in self.nodes:
                # It stands for its steps, as a loop among them has no node of its own.
                tasks = [_Task(step_group, {}, [])]
            else:
                tasks = [
                    _Task(f"{step_group}.{step['name']}", step, previous) for step in parallel_steps
                ]
            yield from tasks
            previous = [task.name for task in tasks]

    def _last_nodes_in(self, task: str) -> list[str]:
        """Return the last nodes within a task, from which Argo hangs whatever follows it."""
        prefixes = (f"{task}.", f"{task}(", f"{task}[")
        inside = {name for name in self.nodes if name == task or name.startswith(prefixes)}
        inside -= {name for name in inside if name.startswith(f"{task}.onExit")}
        with_children = {parent for name in inside for parent in self.parents[name]}
        return sorted(inside - with_children)


def _dependencies_of(task: Object) -> list[str]:
    """Return the names in a task's `dependencies`, or in an expression like `a.Failed || b`."""
    terms = task.get("depends", "").translate(_OPERATORS_TO_SPACES).split()
    return task.get("dependencies") or [term.partition(".")[0] for term in terms]


def _sorter(parents: dict[str, list[str]]) -> graphlib.TopologicalSorter[str]:
    """Return a prepared sorter. What is in or behind a cycle never gets ready."""
    sorter = graphlib.TopologicalSorter(parents)
    with contextlib.suppress(graphlib.CycleError):  # anyone can write a Workflow
        sorter.prepare()
    return sorter
