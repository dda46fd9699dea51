"""The one fold from events to the state of a run. Every view draws a snapshot."""

from __future__ import annotations

import enum
import time
from dataclasses import dataclass, field, fields
from typing import Any

from ..errors import OUT_OF_TOUCH
from ..runtime.event_stream import Event
from .series import Series

_OF_FOLLOWING = ("not-fetched", *OUT_OF_TOUCH)  # obstacles to us, and not to the run


class Status(enum.StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    STOPPED = "Stopped"
    SKIPPED = "Skipped"
    PRUNED = "Pruned"

    # The same members, spelled as they print.
    Pending, Running, Succeeded, Failed = PENDING, RUNNING, SUCCEEDED, FAILED
    Stopped, Skipped, Pruned = STOPPED, SKIPPED, PRUNED

    @property
    def is_final(self) -> bool:
        return self not in (Status.PENDING, Status.RUNNING)

    @classmethod
    def of_outcome(cls, outcome: Event | None) -> Status:
        if outcome is None or outcome.get("stopped"):
            return cls.PRUNED if outcome and outcome.get("pruned") else cls.STOPPED
        return cls.FAILED if outcome["failure"] else cls.SUCCEEDED

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass
class Finding:
    code: str
    message: str
    hint: str


@dataclass
class Failure(Finding):
    replica: str = ""
    traceback: str = ""


@dataclass
class Artifact:
    name: str
    kind: str
    path: str  # within the run's folder; for TensorBoard, wherever the code writes
    replica: str
    time: float

    @property
    def is_elsewhere(self) -> bool:
        return self.kind == "tensorboard" and (self.path.startswith("/") or "://" in self.path)


@dataclass
class Progress:
    epoch: int
    epochs: int
    step: int | None
    steps: int | None
    fraction: float
    seconds_left: float | None


@dataclass
class Replica:
    name: str
    role: str
    index: int
    status: Status = Status.PENDING
    restarts: int = 0
    reason: str = ""
    node: str = ""
    gpus: list[str] = field(default_factory=list)
    devices: list[dict[str, Any]] = field(default_factory=list)  # see runtime.gpu_usage
    pids: list[int] = field(default_factory=list)
    metrics: dict[str, Series] = field(default_factory=dict, repr=False)

    @property
    def history(self) -> dict[str, list[float]]:
        return {name: series.values.tolist() for name, series in self.metrics.items()}


@dataclass
class Snapshot:
    name: str
    job: str
    kind: str
    engine: str
    created: float
    parameters: dict[str, Any]
    replicas: list[Replica]  # the first is the chief
    status: Status = Status.PENDING
    reason: str = ""  # why it waits
    started: float | None = None
    finished: float | None = None
    attempt: int = 0
    progress: Progress | None = None
    failure: Failure | None = None
    findings: list[Finding] = field(default_factory=list)
    blocking_findings: list[Finding] = field(default_factory=list)  # the findings that may yet pass
    artifacts: list[Artifact] = field(default_factory=list)
    shown: list[Event] = field(default_factory=list)  # the chief's prints and displays
    score: float | None = None  # of a trial whose code has ended

    @property
    def chief(self) -> Replica:
        return self.replicas[0]

    @property
    def elapsed(self) -> float:
        return max((self.finished or time.time()) - self.created, 0)

    def replica(self, name: str) -> Replica | None:
        return next((replica for replica in self.replicas if replica.name == name), None)

    def apply(self, event: Event) -> None:
        """Events of unknown types are passed over, so that later versions can add some."""
        source = self.replica(event.get("from", "")) or self.chief
        match event["type"]:
            case "waiting":
                self.reason = event["reason"]
            case "replica":
                self._update_replica(source, event)
            case "preparing":
                source.status, source.reason = Status.PENDING, event["reason"]
            case "gpus":
                source.devices = event["devices"]
            case "pod":
                self._update_pod(event)
            case "engine":
                self.engine = event["name"]
            case "obstacles":
                self._replace_blocking_findings(
                    [from_known_fields(Finding, f) for f in event["findings"]]
                )
            case "metrics":
                for name, (step, value) in event["points"].items():
                    number, series = float(value), source.metrics.get(name) or Series()
                    series.add(step, number, source.restarts)
                    source.metrics[name] = series
            case "retraction":
                series = source.metrics[event["metric"]]
                series.truncate(max(len(series.steps) - event["count"], 0))
                if not series.steps:
                    del source.metrics[event["metric"]]
            case "score":
                self.score = float(event["value"])
            case "progress":
                self.progress = from_known_fields(Progress, event)
            case "finding":
                self._add_finding(from_known_fields(Finding, event))
            case "artifact":
                self._add_artifact(from_known_fields(Artifact, {**event, "replica": source.name}))
            case "print" | "display" | "clear":
                self.shown.append(event)
            case "retry":
                self._retry(event)
            case "ended":
                self._end(event)

    def _update_replica(self, replica: Replica, event: Event) -> None:
        replica.status, replica.reason = Status(event["status"]), event["reason"]
        replica.restarts = event["attempt"]
        if replica.status is Status.RUNNING:
            replica.pids, replica.gpus = event["pids"], event["gpus"]
            replica.node = event["node"] or replica.node
            self._start(event)

    def _update_pod(self, event: Event) -> None:
        """What the cluster says of a replica, as far as the replica cannot say it."""
        if replica := self.replica(event["replica"]):
            replica.node = event["node"] or replica.node
            replica.restarts = event.get("restarts", replica.restarts)
            if "status" in event:
                replica.status, replica.reason = Status(event["status"]), event["reason"]
                if replica.status is not Status.PENDING:
                    self._start(event)

    def _start(self, event: Event) -> None:
        self.status, self.reason = Status.RUNNING, ""
        self.started = self.started or event["time"]

    def _replace_blocking_findings(self, blocking_findings: list[Finding]) -> None:
        self.findings = [
            f for f in self.findings if f not in self.blocking_findings
        ] + blocking_findings
        self.blocking_findings = blocking_findings

    def _add_finding(self, finding: Finding) -> None:
        if finding not in self.findings:  # every worker may notice the same thing
            self.findings.append(finding)

    def _add_artifact(self, artifact: Artifact) -> None:
        """Every worker runs the code, so of those with one name the chief's is kept."""
        for position, other in enumerate(self.artifacts):
            if other.name == artifact.name:
                if artifact.replica in (other.replica, self.chief.name):
                    self.artifacts[position] = artifact
                return
        self.artifacts.append(artifact)

    def _retry(self, event: Event) -> None:
        self.attempt = event["attempt"]
        for replica in self.replicas:
            if replica.restarts < self.attempt:
                replica.status, replica.reason = Status.PENDING, "Restarting"
        message = f"Restart {self.attempt} of all replicas: {event['failure']['message']}"
        self._add_finding(Finding("restarted", message, "The logs cover every attempt."))

    def _end(self, event: Event) -> None:
        self.status, self.finished, self.reason = Status(event["status"]), event["time"], ""
        is_past = self.status is Status.SUCCEEDED
        self._replace_blocking_findings(
            [f for f in self.blocking_findings if not (is_past or f.code in _OF_FOLLOWING)]
        )
        for replica in self.replicas:
            if not replica.status.is_final:
                replica.status, replica.reason = Status.STOPPED, ""
        if event.get("failure"):
            self.failure = failure = from_known_fields(Failure, event["failure"])
            self._replace_blocking_findings(
                [f for f in self.blocking_findings if f.message not in failure.message]
            )
            self._add_finding(Finding(failure.code, failure.message, failure.hint))
            if culprit := self.replica(failure.replica):
                culprit.status, culprit.reason = Status.FAILED, failure.message


def from_known_fields(kind: Any, data: dict[str, Any]) -> Any:
    """A dataclass from stored data, to which later versions may have added fields."""
    return kind(**{part.name: data[part.name] for part in fields(kind) if part.name in data})
