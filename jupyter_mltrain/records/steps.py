"""The state of a pipeline: a node for each step, so that no view has to open their folders."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..runtime import events
from ..runtime.events import UNSET, Event, Failure, Status
from .plans import StepPlan
from .series import Series
from .snapshot import Snapshot
from .trials import SearchSnapshot

# The kinds of node, as they are stored.
PLAIN = "step"
JOB = "job"  # it has several replicas
SEARCH = "search"
EACH = "each"  # it has `--for-each`, and a node for each item
CONDITION = "gate"


@dataclass
class Node:
    """A step, or its condition, or one of its items. `events.NodeChanged` has the same fields."""

    key: str  # its run's name is the pipeline's, a dash and this
    title: str
    kind: str = PLAIN
    after: list[str] = field(default_factory=list)
    parent: str | None = None  # the step whose item or condition it is
    status: Status = Status.PENDING
    reason: str = ""  # why it waits, has failed or was skipped, or how far it has got
    started: float | None = None
    finished: float | None = None
    has_run: bool = False  # whether it has a folder
    is_cached: bool = False
    cache: str = ""  # why it was reused, or was not
    origin: str = ""  # the run that did its work
    best: str | None = None  # the key of a search's best trial
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)  # its imports, functions and classes
    deleted: list[str] = field(default_factory=list)  # the variables that it has deleted
    metrics: dict[str, float] = field(default_factory=dict)  # the last value of each
    failure: Failure | None = None

    def changed(self, **now: Any) -> list[Event]:
        """Return the event that gives the node these values, or no event if it has them."""
        changes = {name: value for name, value in now.items() if value != getattr(self, name)}
        return [events.NodeChanged(self.key, **changes)] if changes else []


def kind_of(step: StepPlan) -> str:
    """Return the kind of node of a step, or with `--for-each` that of each of its items."""
    plan = step.work.plan
    if plan.search:
        return SEARCH
    return JOB if len(plan.replicas) > 1 else PLAIN


def upstream(keys: Iterable[str], steps: Mapping[str, StepPlan]) -> list[StepPlan]:
    """Return those of `steps` that have these keys, and all that they wait for, in order."""
    wanted = set(keys)
    if not wanted:
        return []
    for step in reversed(list(steps.values())):
        if step.key in wanted:
            wanted.update(step.after)
    return [steps[key] for key in steps if key in wanted]


def last_metrics(run: Snapshot) -> dict[str, float]:
    """Return the last value of each metric of a run's chief. A search has its best trial's."""
    if not isinstance(run, SearchSnapshot):
        return {name: series.values[-1] for name, series in run.chief.metrics.items()}
    if run.best is None or run.best.value is None:
        return {}
    return run.best.metrics | {run.search.objective.metric: run.best.value}


def first_nodes(steps: list[StepPlan]) -> dict[str, Node]:
    """Return the nodes that a pipeline has before its first event, by key."""
    nodes = {}
    for step in steps:
        kind = EACH if step.item else kind_of(step)
        nodes[step.key] = Node(step.key, step.title, kind, step.after)
    return nodes


@dataclass(kw_only=True)
class PipelineSnapshot(Snapshot):
    """The state of a pipeline. Its chief's metrics have a point for each step that logs them."""

    nodes: dict[str, Node]
    conditions: dict[str, str] = field(default_factory=dict)  # the `--when` of a step, by key

    @property
    def steps(self) -> list[Node]:
        """The nodes that are neither conditions nor items."""
        return [node for node in self.nodes.values() if not node.parent]

    @property
    def ended_count(self) -> int:
        return sum(node.status.is_final for node in self.steps)

    @property
    def fraction(self) -> float:
        """The share of its steps that have ended."""
        return self.ended_count / max(len(self.steps), 1)

    def items_of(self, step: Node) -> list[Node]:
        """Return the items of a step with `--for-each`, in order."""
        if step.kind != EACH:
            return []
        items: list[Node] = []
        while item := self.nodes.get(f"{step.key}-{len(items) + 1}"):
            items.append(item)
        return items

    def runs_of(self, step: Node) -> list[Node]:
        """Return the items of a step with `--for-each`, or else the step itself."""
        return self.items_of(step) if step.kind == EACH else [step]

    def label_of(self, node: Node) -> str:
        """Return what messages call a node."""
        if not node.parent:
            return node.title
        title = self.nodes[node.parent].title
        return title if node.kind == CONDITION else f"{title} ({node.title})"

    def apply(self, event: Event) -> None:
        match event:
            case events.NodeChanged():
                self._update_node(event)
            case events.NodeRemoved():
                self.nodes.pop(event.key, None)
            case _:
                super().apply(event)

    def _update_node(self, event: events.NodeChanged) -> None:
        node = self.nodes.get(event.key)
        if node is None:
            if event.title is UNSET:
                raise KeyError(event.key)
            node = self.nodes[event.key] = Node(event.key, event.title)
        vars(node).update(event.changes())
        if node.started and not self.started:
            self._start(node.started)
        if event.metrics is not UNSET:
            self._join_metrics()

    def _join_metrics(self) -> None:
        joined: dict[str, Series] = {}
        for node in (node for step in self.steps for node in self.runs_of(step)):
            for name, value in node.metrics.items():
                series = joined.setdefault(name, Series())
                series.add(len(series.steps) + 1, value, attempt=0)
        self.chief.metrics = joined

    def _end(self, event: events.RunEnded) -> None:
        super()._end(event)
        if not self.started and self.status is Status.SUCCEEDED:
            self.started = self.created
        for node in self.nodes.values():
            if not node.status.is_final:
                node.status = Status.STOPPED
                node.reason = ""
                node.finished = self.finished if node.started else None
