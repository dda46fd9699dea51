"""The state of a pipeline: a node for each step, so that no view has to open their folders."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from ..config.pipeline import StepPlan
from ..runtime import event_stream
from .snapshot import Failure, Snapshot, Status, from_known_fields

PLAIN, JOB, SEARCH, EACH, CONDITION = "step", "job", "search", "each", "gate"


@dataclass
class Node:
    key: str  # its run's name is the pipeline's, a dash and this
    title: str
    kind: str = PLAIN
    after: list[str] = field(default_factory=list)
    parent: str | None = None  # the step whose item or gate it is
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
    failure: Failure | None = None

    def changed(self, **now: Any) -> list[event_stream.Event]:
        """The event that makes it so, if it is not."""
        changes = {name: value for name, value in now.items() if value != getattr(self, name)}
        if changes.get("failure"):
            changes["failure"] = dataclasses.asdict(changes["failure"])
        return [event_stream.event("node", key=self.key, **changes)] if changes else []


def kind_of(step: StepPlan) -> str:
    """Of the step, or of each of its items."""
    plan = step.work.plan
    return SEARCH if plan.get("search") else JOB if plan["replicas"][1:] else PLAIN


def first_nodes(steps: list[StepPlan]) -> dict[str, Node]:
    return {s.key: Node(s.key, s.title, EACH if s.item else kind_of(s), s.after) for s in steps}


@dataclass(kw_only=True)
class PipelineSnapshot(Snapshot):
    nodes: dict[str, Node]

    @property
    def steps(self) -> list[Node]:
        return [node for node in self.nodes.values() if not node.parent]

    @property
    def ended_count(self) -> int:
        return sum(node.status.is_final for node in self.steps)

    @property
    def fraction(self) -> float:
        return self.ended_count / max(len(self.steps), 1)

    def items_of(self, step: Node) -> list[Node]:
        found: list[Node] = []
        while step.kind == EACH and (item := self.nodes.get(f"{step.key}-{len(found) + 1}")):
            found.append(item)
        return found

    def label_of(self, node: Node) -> str:
        if not node.parent:
            return node.title
        title = self.nodes[node.parent].title
        return title if node.kind == CONDITION else f"{title} ({node.title})"

    def apply(self, event: event_stream.Event) -> None:
        match event["type"]:
            case "node":
                self._update(event)
            case "node-gone":
                self.nodes.pop(event["key"], None)
            case _:
                super().apply(event)

    def _update(self, event: event_stream.Event) -> None:
        known = self.nodes.get(event["key"]) or Node(event["key"], event["title"])
        changes = {name: value for name, value in event.items() if name in vars(known)}
        changes["status"] = Status(changes.get("status", known.status))
        if changes.get("failure"):
            changes["failure"] = from_known_fields(Failure, changes["failure"])
        vars(known).update(changes)
        self.nodes[known.key] = known
        if known.started and not self.started:
            self._start(event | {"time": known.started})

    def _end(self, event: event_stream.Event) -> None:
        super()._end(event)
        self.started = self.started or (self.created if self.status is Status.SUCCEEDED else None)
        for node in self.nodes.values():
            if not node.status.is_final:
                node.status, node.reason = Status.STOPPED, ""
                node.finished = node.started and self.finished
