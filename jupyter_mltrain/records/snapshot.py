"""The one fold from events to the state of a run. Every view draws a snapshot.

Stored pickles hold `Artifact` and `Replica` with the names of their attributes.
"""

from __future__ import annotations

import bisect
import time
from dataclasses import dataclass, field
from typing import Any

from ..errors import OUT_OF_TOUCH
from ..runtime import events
from ..runtime.events import Event, Failure, Finding, Progress, Scaling, Speed, Split, Status
from .series import Series

# These hold up the following of a run, and not the run itself.
_CODES_ABOUT_FOLLOWING = ("not-fetched", *OUT_OF_TOUCH)


@dataclass
class Artifact:
    """A file or a folder that a run has saved for people to look at."""

    name: str
    kind: str
    path: str  # within the run's folder; for TensorBoard, wherever the code writes
    replica: str
    time: float
    steps: list[int] | None = None  # of a series of images, in order. `path` is that of the last

    def path_at(self, step: int) -> str:
        """Return the path of the image of one of its `steps`."""
        stem, _, suffix = self.path.rsplit(".", 2)
        return f"{stem}.{step}.{suffix}"

    @property
    def is_elsewhere(self) -> bool:
        """Whether it is outside the run's folder."""
        return self.kind == "tensorboard" and (self.path.startswith("/") or "://" in self.path)


@dataclass
class Replica:
    """The state of one replica of a job."""

    name: str
    role: str
    index: int
    status: Status = Status.PENDING
    restarts: int = 0
    reason: str = ""
    node: str = ""
    gpus: list[str] = field(default_factory=list)
    devices: list[dict[str, Any]] = field(default_factory=list)  # see events.GpuUsageMeasured
    pids: list[int] = field(default_factory=list)
    metrics: dict[str, Series] = field(default_factory=dict, repr=False)
    speed: Speed | None = None
    usage: events.Usage | None = None

    @property
    def history(self) -> dict[str, list[float]]:
        """The values of each of its metrics."""
        return {name: series.values.tolist() for name, series in self.metrics.items()}


@dataclass
class Snapshot:
    """The state of a run after the events that have been applied to it."""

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
    split: Split | None = None  # of the latest training on several workers
    split_reason: str = ""
    scaling: dict[str, Scaling] = field(default_factory=dict)  # by replica
    failure: Failure | None = None
    findings: list[Finding] = field(default_factory=list)
    blocking_findings: list[Finding] = field(default_factory=list)  # the findings that may yet pass
    stall: Finding | None = None  # the blocking finding that the job itself has reported
    artifacts: list[Artifact] = field(default_factory=list)
    shown: list[Event] = field(default_factory=list)  # the chief's prints and displays
    score: float | None = None  # of a trial whose code has ended

    @property
    def chief(self) -> Replica:
        return self.replicas[0]

    @property
    def elapsed(self) -> float:
        """The seconds from its creation to its end, or to now."""
        return max((self.finished or time.time()) - self.created, 0)

    def replica(self, name: str) -> Replica | None:
        """Return the replica of that name, if there is one."""
        return next((replica for replica in self.replicas if replica.name == name), None)

    def apply(self, event: Event) -> None:
        """Bring the state up to date with one event. Some kinds of event change nothing."""
        source = self.replica(event.source) or self.chief
        match event:
            case events.MetricsLogged():  # first, as most events are of this kind
                _add_metrics(source, event)
            case events.MetricsRetracted():
                _retract_metric(source, event)
            case events.ProgressMade():
                self.progress = event.progress
            case events.SpeedMeasured():
                source.speed = event.speed
            case events.SplitChosen():
                self.split = event.way
                self.split_reason = event.reason
            case events.ScalingJudged():
                self._note_scaling(source, event.scaling)
            case events.Printed() | events.Displayed() | events.OutputCleared():
                self.shown.append(event)
            case events.Waiting():
                self.reason = event.reason
            case events.ReplicaChanged():
                self._update_replica(source, event)
            case events.ReplicaPreparing():
                source.status = Status.PENDING
                source.reason = event.reason
            case events.GpuUsageMeasured():
                source.devices = event.devices
            case events.UsageMeasured():
                source.usage = event.usage
            case events.StallChanged():
                self._replace_stall(event.finding)
            case events.PodChanged():
                self._update_pod(event)
            case events.EngineChosen():
                self.engine = event.name
            case events.BlockingFindingsChanged():
                stalls = [self.stall] if self.stall else []
                self._replace_blocking_findings([*event.findings, *stalls])
            case events.Scored():
                self.score = float(event.value)
            case events.FindingAdded():
                self._add_finding(event.finding)
            case events.FindingWithdrawn():
                self.findings = [each for each in self.findings if each != event.finding]
            case events.ArtifactSaved():
                steps = None if event.step is None else [event.step]
                self._add_artifact(
                    Artifact(event.name, event.kind, event.path, source.name, event.time, steps)
                )
            case events.Retrying():
                self._retry(event)
            case events.RunEnded():
                self._end(event)

    def _update_replica(self, replica: Replica, event: events.ReplicaChanged) -> None:
        replica.status = event.status
        replica.reason = event.reason
        replica.restarts = event.attempt
        if replica.status is Status.RUNNING:
            replica.pids = event.pids
            replica.gpus = event.gpus
            replica.node = event.node or replica.node
            self._start(event.time)

    def _update_pod(self, event: events.PodChanged) -> None:
        """Note what the cluster says of a replica, as far as the replica cannot say it."""
        replica = self.replica(event.replica)
        if replica is None:
            return
        replica.node = event.node or replica.node
        if event.restarts is not None:
            replica.restarts = event.restarts
        if event.status is not None:
            replica.status = event.status
            replica.reason = event.reason
            if replica.status is not Status.PENDING:
                self._start(event.time)

    def _start(self, started: float) -> None:
        self.status = Status.RUNNING
        self.reason = ""
        self.started = self.started or started

    def _replace_blocking_findings(self, blocking: list[Finding]) -> None:
        lasting = [finding for finding in self.findings if finding not in self.blocking_findings]
        self.findings = lasting + blocking
        self.blocking_findings = blocking

    def _replace_stall(self, stall: Finding | None) -> None:
        others = [finding for finding in self.blocking_findings if finding != self.stall]
        self.stall = stall
        self._replace_blocking_findings([*others, stall] if stall else others)

    def _add_finding(self, finding: Finding) -> None:
        if finding not in self.findings:  # every worker may notice the same thing
            self.findings.append(finding)

    def _note_scaling(self, replica: Replica, scaling: Scaling) -> None:
        """Add the finding of the replica that waits least, once all that train have judged.

        The others wait for that one, so they would blame the exchange whatever holds it up.
        """
        self.scaling[replica.name] = scaling
        if any(each.speed and each.name not in self.scaling for each in self.replicas):
            return
        finding = min(self.scaling.values(), key=lambda each: each.exchange).finding
        if finding and all(other.code != finding.code for other in self.findings):
            self.findings.append(finding)

    def _add_artifact(self, artifact: Artifact) -> None:
        """Add an artifact. Every worker runs the code, so the chief's wins where names clash."""
        for position, other in enumerate(self.artifacts):
            if other.name == artifact.name:
                if artifact.steps and other.steps and artifact.replica == other.replica:
                    _add_image(other, other.steps, artifact.steps[0], artifact.time)
                elif artifact.replica in (other.replica, self.chief.name):
                    self.artifacts[position] = artifact
                return
        self.artifacts.append(artifact)

    def _retry(self, event: events.Retrying) -> None:
        self.attempt = event.attempt
        self._replace_stall(None)
        for replica in self.replicas:
            if replica.restarts < self.attempt:
                replica.status = Status.PENDING
                replica.reason = "Restarting"
        message = f"Restart {self.attempt} of all replicas: {event.failure.message}"
        self._add_finding(Finding("restarted", message, "The logs cover every attempt."))

    def _end(self, event: events.RunEnded) -> None:
        self.status = event.status
        self.finished = event.time
        self.reason = ""
        if self.status is Status.SUCCEEDED:
            still_true = []
        else:
            still_true = [f for f in self.blocking_findings if f.code not in _CODES_ABOUT_FOLLOWING]
        self._replace_blocking_findings(still_true)
        for replica in self.replicas:
            if not replica.status.is_final:
                replica.status = Status.STOPPED
                replica.reason = ""
        if event.failure:
            self._fail(event.failure)

    def _fail(self, failure: Failure) -> None:
        self.failure = failure
        not_quoted = [finding for finding in self.blocking_findings if not failure.quotes(finding)]
        self._replace_blocking_findings(not_quoted)
        self._add_finding(failure.as_finding())
        if culprit := self.replica(failure.replica):
            culprit.status = Status.FAILED
            culprit.reason = failure.message


def _add_image(images: Artifact, steps: list[int], step: int, time: float) -> None:
    place = bisect.bisect_left(steps, step)
    if steps[place : place + 1] != [step]:
        steps.insert(place, step)
    images.path = images.path_at(steps[-1])
    images.time = time


def _add_metrics(replica: Replica, event: events.MetricsLogged) -> None:
    # The run that this one resumes counts as the attempt before its first.
    attempt = -1 if event.is_inherited else replica.restarts
    for name, (step, value) in event.points.items():
        series = replica.metrics.get(name) or Series()
        series.add(step, float(value), attempt, event.time)
        series.counts_epochs = event.by_fit and not event.is_inherited
        replica.metrics[name] = series  # only once it has a point, as `add` can refuse one


def _retract_metric(replica: Replica, event: events.MetricsRetracted) -> None:
    series = replica.metrics[event.metric]
    series.truncate(max(len(series.steps) - event.count, 0))
    if not series.steps:
        del replica.metrics[event.metric]
