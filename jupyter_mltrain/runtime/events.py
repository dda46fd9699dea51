"""Every event that a run records or that its processes exchange, and the records in them.

An event is stored as one line of JSON, with its class's `tag` under the key "type". Tags and stored
keys are part of the format of a run's folder. To add an event, declare its class here.
"""

from __future__ import annotations

import contextlib
import enum
import json
import time as clock
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Final, Literal

from ..errors import Error
from . import serialization
from .serialization import INLINE, OMIT_DEFAULT, MalformedData, stored_as

Mask = Callable[[str], str]  # hides the secrets in a text

# Only these keys are masked: a password such as "worker" must not break the protocol.
_FREE_TEXT = ("message", "hint", "name", "traceback")
_ENCODER = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, default=serialization.stored_fields
)


# The records that events carry.


class Status(str, enum.Enum):
    """How far a run, a replica, a trial or a step has got."""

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

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Finding:
    """Something that the user should know about a run. docs/errors.md lists the codes."""

    code: str
    message: str
    hint: str

    @staticmethod
    def from_error(error: Error) -> Finding:
        return Finding(error.code, error.message, error.hint)


@dataclass(frozen=True)
class Failure(Finding):
    """Why a run, or a part of one, failed."""

    replica: str = ""  # the one that is to blame
    traceback: str = ""
    # A retry would fail in the same way.
    is_final: bool = field(default=False, metadata=stored_as("final") | OMIT_DEFAULT)
    # It may only follow from the failure of another replica.
    needs_peer: bool = field(default=False, metadata=OMIT_DEFAULT)
    # The replica has gone, and the runtime does not know why.
    is_unexplained: bool = False
    # The code raised `FileNotFoundError`.
    is_missing_file: bool = False
    # The module that the image lacks, and the image's version of Python.
    module: str | None = field(default=None, metadata=OMIT_DEFAULT)
    python: tuple[int, int] | None = field(default=None, metadata=OMIT_DEFAULT)

    @staticmethod
    def from_error(error: Error) -> Failure:
        return Failure(error.code, error.message, error.hint)

    @staticmethod
    def from_finding(finding: Finding) -> Failure:
        return Failure(finding.code, finding.message, finding.hint)

    @staticmethod
    def migrate(stored: dict[str, Any]) -> dict[str, Any]:
        """Add the two flags that the first release stored only as words of the message."""
        message = str(stored.get("message"))
        is_lost = stored.get("code") == "replica-lost"
        flags = {
            "is_unexplained": is_lost and message.endswith("disappeared."),
            "is_missing_file": "FileNotFoundError" in message,
        }
        return flags | stored

    def as_finding(self) -> Finding:
        return Finding(self.code, self.message, self.hint)

    def quotes(self, finding: Finding) -> bool:
        """Tell whether this repeats the finding, so that showing both would say it twice."""
        return finding.message in self.message

    def masked(self, mask: Mask) -> Failure:
        return replace(
            self, message=mask(self.message), hint=mask(self.hint), traceback=mask(self.traceback)
        )


@dataclass(frozen=True)
class Outcome:
    """How a run ends. With no arguments, it has succeeded."""

    failure: Failure | None = None
    finished: float | None = None  # when, if that was not just now
    score: float | None = field(default=None, metadata=OMIT_DEFAULT)  # of a trial in a pod
    stopped: bool = field(default=False, metadata=OMIT_DEFAULT)
    pruned: bool = field(default=False, metadata=OMIT_DEFAULT)  # counts only with `stopped`

    @property
    def status(self) -> Status:
        if self.stopped:
            return Status.PRUNED if self.pruned else Status.STOPPED
        return Status.FAILED if self.failure else Status.SUCCEEDED


@dataclass(frozen=True)
class Progress:
    """How far the chief's training has got."""

    epoch: int
    epochs: int
    step: float | None  # these two are whole, unless the code's `steps_per_epoch` is not
    steps: float | None
    fraction: float
    seconds_left: float | None


class Split(str, enum.Enum):
    """The way in which workers share a training step."""

    BATCH = "batch"  # each runs the step on its own rows
    CALL = "call"  # the step sees the whole batch, and the model's calls are split
    NONE = "none"  # each computes the whole batch

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Shares:
    """The parts of a training step's time, which add up to 1."""

    input: float
    compute: float
    exchange: float  # includes waiting for the slowest worker


@dataclass(frozen=True)
class Speed:
    """How fast a replica has trained of late. What has not been measured is None."""

    steps_per_second: float
    rows_per_second: float | None
    shares: Shares | None


@dataclass(frozen=True)
class Scaling:
    """What the steps of one replica say about whether more workers pay."""

    exchange: float  # its share of their time
    finding: Finding | None  # None if they pay


@dataclass(frozen=True)
class Usage:
    """The cores and the bytes of memory that a replica uses. A limit is None if it has none."""

    cores: float
    core_limit: float | None
    memory: int
    peak_memory: int
    memory_limit: int | None


class Awaited(enum.IntEnum):
    """What a worker waits for. The higher it is, the less likely the worker is to blame."""

    OTHER = 0  # something that is not another worker, as far as its stacks show
    STEP = 1  # a graph or a backward pass, which may need its input or the other workers
    PEERS = 2


@dataclass(frozen=True)
class Wait:
    """Where one worker of a replica has been for `--stall-after`."""

    name: str
    place: str  # words that can follow "waits"
    awaited: Awaited = Awaited.OTHER
    is_idle: bool = True  # or else its GPU is busy, as it also is while NCCL waits


class Unset(enum.Enum):
    """The type of `UNSET`, which stands for "no change" where None is a value."""

    UNSET = object()

    def __bool__(self) -> Literal[False]:
        return False


UNSET: Final = Unset.UNSET

_CLASSES: dict[str, list[type[Event]]] = {}  # by tag


@dataclass
class Event:
    """Something that happened.

    `time` and `source` are set by assignment. `==` ignores them, and `replace` resets them.
    """

    tag: ClassVar[str]
    time: float = field(default_factory=clock.time, init=False, compare=False)
    # The replica whose output carried it. The recorder sets this.
    source: str = field(
        default="", init=False, compare=False, metadata=stored_as("from") | OMIT_DEFAULT
    )

    def __init_subclass__(cls, tag: str) -> None:
        cls.tag = tag
        _CLASSES.setdefault(tag, []).append(cls)


# Stored in the log of any run.


@dataclass
class Waiting(Event, tag="waiting"):
    """The run waits, for this reason."""

    reason: str


@dataclass
class EngineChosen(Event, tag="engine"):
    """The run has this workload or orchestrator, which may not be the one in its plan."""

    name: str


@dataclass
class FindingAdded(Event, tag="finding"):
    """The run has a finding that stays."""

    finding: Finding = field(metadata=INLINE)


@dataclass
class FindingWithdrawn(Event, tag="finding-withdrawn"):
    """A finding that was added no longer holds."""

    finding: Finding = field(metadata=INLINE)


@dataclass
class BlockingFindingsChanged(Event, tag="obstacles"):
    """These findings hold the run up for now, in place of the last ones."""

    findings: list[Finding]


@dataclass
class OutcomeDecided(Event, tag="verdict"):
    """The run is to end with this outcome. Only the first such event counts."""

    outcome: Outcome = field(metadata=INLINE)


@dataclass
class RunEnded(Event, tag="ended"):
    """The run has ended and nothing of it is still running. This is the last event of a log."""

    status: Status
    failure: Failure | None = None


# Stored in the log of a job: its replicas.


@dataclass
class ProcessLaunched(Event, tag="launched"):
    """The local back end is starting the supervisor of a replica."""

    replica: str
    starts: int = field(metadata=stored_as("lives"))  # how often, counting this time
    forked: bool  # by the warm server
    boot: str  # identifies this boot of the machine, as process ids last no longer


@dataclass
class WorkloadLaunched(Event, tag="launched"):
    """The run's workload has been created as this kind. With None, it is being taken back."""

    engine: str | None


@dataclass
class PodChanged(Event, tag="pod"):
    """The cluster says this of a replica. A status or a count of None stays as it was."""

    replica: str
    node: str = ""
    status: Status | None = field(default=None, metadata=OMIT_DEFAULT)
    reason: str = ""  # counts only with a status
    restarts: int | None = field(default=None, metadata=OMIT_DEFAULT)


@dataclass
class ReplicaPreparing(Event, tag="preparing"):
    """A pod is doing this before it can start the code."""

    reason: str


@dataclass
class SupervisorStarted(Event, tag="supervisor"):
    """The supervisor of a replica runs as this process."""

    pid: int


@dataclass
class AttemptStarted(Event, tag="started"):
    """All replicas are ready, and start the code together."""

    attempt: int
    deadline: float | None


@dataclass
class ReplicaChanged(Event, tag="replica"):
    """A replica has a new status. The last three fields count only while it is running."""

    status: Status
    reason: str
    attempt: int
    pids: list[int] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)
    node: str = ""


@dataclass
class GpuUsageMeasured(Event, tag="gpus"):
    """Each GPU of a replica has this `model`, `percent` of load, and memory `used` of `total`."""

    devices: list[dict[str, Any]]


@dataclass
class UsageMeasured(Event, tag="usage"):
    """A replica uses so much CPU and memory."""

    usage: Usage = field(metadata=INLINE)


@dataclass
class StallChanged(Event, tag="stall"):
    """The job has stalled as this finding says. With None, it is working again."""

    finding: Finding | None


@dataclass
class Retrying(Event, tag="retry"):
    """All replicas start again, as this attempt, because of this failure."""

    attempt: int
    failure: Failure


@dataclass
class OutcomeStored(Event, tag="outcome"):
    """A pod has put the job's results and this outcome in the object store."""

    outcome: Outcome = field(metadata=INLINE)


@dataclass
class ReplicaLeft(Event, tag="left"):
    """A pod has said and stored all that it had."""


# Stored in the log of a job: what its code produces.


@dataclass
class MetricsLogged(Event, tag="metrics"):
    """Each of these metrics has a new step and value."""

    points: dict[str, tuple[int, float]]
    by_fit: bool = field(default=False, metadata=OMIT_DEFAULT)  # and not by the user's own code
    is_inherited: bool = field(default=False, metadata=OMIT_DEFAULT)  # from the run that it resumes
    # By a library that counts steps, where `fit` counts epochs.
    by_trainer: bool = field(default=False, metadata=OMIT_DEFAULT)


@dataclass
class MetricsRetracted(Event, tag="retraction"):
    """The last `count` points of a metric are taken back."""

    metric: str
    count: int


@dataclass
class Scored(Event, tag="score"):
    """The trial has this final value of its objective."""

    value: float


@dataclass
class ProgressMade(Event, tag="progress"):
    """The chief's training has got this far."""

    progress: Progress = field(metadata=INLINE)


@dataclass
class SplitChosen(Event, tag="split"):
    """The workers share training steps in this way from now on."""

    way: Split
    reason: str  # a clause that can follow "because", or empty


@dataclass
class SpeedMeasured(Event, tag="speed"):
    """A replica has trained at this speed since its last such event."""

    speed: Speed = field(metadata=INLINE)


@dataclass
class ScalingJudged(Event, tag="scaling"):
    """A replica has trained long enough to judge whether more workers pay."""

    scaling: Scaling = field(metadata=INLINE)


@dataclass
class ArtifactSaved(Event, tag="artifact"):
    """A replica has saved an artifact."""

    kind: str
    name: str
    path: str  # within the run's folder; for TensorBoard, wherever the code writes
    step: int | None = field(default=None, metadata=OMIT_DEFAULT)  # of one of a series of images

    @staticmethod
    def migrate(stored: dict[str, Any]) -> dict[str, Any]:
        """Make text of a name that the first release stored as the code gave it."""
        return stored | {"name": str(stored["name"])} if "name" in stored else stored


@dataclass
class FileSent(Event, tag="file"):
    """A pod sends a small file in its log. The recorder saves the content and drops it here."""

    path: str
    content: str | None = field(default=None, metadata=OMIT_DEFAULT)  # in base64


@dataclass
class Printed(Event, tag="print"):
    """The chief has printed this text."""

    text: str


@dataclass
class Displayed(Event, tag="display"):
    """The chief has displayed what this file of the run's folder holds."""

    path: str


@dataclass
class OutputCleared(Event, tag="clear"):
    """The chief has cleared the output of its cell."""


# Stored in the log of a search.


@dataclass
class TrialAdded(Event, tag="trial"):
    """The search has a new trial, at this point of its space."""

    key: str
    number: int
    params: dict[str, str]  # each value as its `repr`


@dataclass
class TrialChanged(Event, tag="trial-state"):
    """A trial has this state. Its metrics and failure count only once it has ended."""

    key: str
    status: Status
    value: float | None
    reason: str
    started: float | None
    finished: float | None
    metrics: dict[str, float]
    failure: Failure | None
    is_new: bool = field(default=True, metadata=OMIT_DEFAULT)  # and not from a resumed search


@dataclass
class TrialCurveChanged(Event, tag="trial-points"):
    """These points replace those of a trial's metric from the position `start` on."""

    key: str
    metric: str
    start: int
    steps: list[int]
    values: list[float]


@dataclass
class ImportanceEstimated(Event, tag="importance"):
    """Each parameter explains this share of the differences between the trials."""

    shares: dict[str, float]


# Stored in the log of a pipeline.


@dataclass
class NodeChanged(Event, tag="node"):
    """The fields that are set replace those of a pipeline's node. A new node needs a title."""

    key: str
    title: str | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    kind: str | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    after: list[str] | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    parent: str | Unset | None = field(default=UNSET, metadata=OMIT_DEFAULT)
    status: Status | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    reason: str | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    started: float | Unset | None = field(default=UNSET, metadata=OMIT_DEFAULT)
    finished: float | Unset | None = field(default=UNSET, metadata=OMIT_DEFAULT)
    has_run: bool | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    is_cached: bool | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    cache: str | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    origin: str | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    best: str | Unset | None = field(default=UNSET, metadata=OMIT_DEFAULT)
    inputs: dict[str, str] | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    outputs: dict[str, str] | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    definitions: list[str] | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    deleted: list[str] | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    metrics: dict[str, float] | Unset = field(default=UNSET, metadata=OMIT_DEFAULT)
    failure: Failure | Unset | None = field(default=UNSET, metadata=OMIT_DEFAULT)

    def changes(self) -> dict[str, Any]:
        """Return the node's fields that are set, by name."""
        values = {part.name: getattr(self, part.name) for part in fields(self) if part.init}
        return {name: value for name, value in values.items() if value is not UNSET}


@dataclass
class NodeRemoved(Event, tag="node-gone"):
    """A Workflow that something else made no longer has this node."""

    key: str


# Only between processes: from a worker to its supervisor.


@dataclass
class CodeFinished(Event, tag="result"):
    """One worker has run the code to its end, or to this failure."""

    failure: Failure | None
    numbers: dict[str, float]  # the variables of a trial, as its objective may be one


@dataclass
class ModelIdentified(Event, tag="model"):
    """A trial ends with the weights of this epoch, or with None of no epoch that it has seen."""

    epoch: int | None  # from 1, counted through every `fit`
    value: float | None  # the objective in that epoch
    epochs: int  # in all
    models: int  # how many have reported the objective


@dataclass
class WeightsSampled(Event, tag="weights"):
    """A worker has these sums of the weights that it trains. It is passed to the coordinator."""

    rank: int
    key: str  # the same for the same weights on every worker
    step: int | None  # None once the code has ended
    sums: list[float]
    margins: list[float]  # by how much rounding may make each sum differ
    is_edited: bool = False  # since the last step, as by loading a checkpoint
    is_freed: bool = False  # the code had let go of them before it ended


@dataclass
class InputSampled(Event, tag="input"):
    """A worker's first steps had inputs with this checksum. It is passed to the coordinator."""

    rank: int
    checksum: int


@dataclass
class StoringPartialOutputs(Event, tag="storing"):
    """The chief has heard that the job is ending, and will store what it has."""


@dataclass
class PartialOutputsStored(Event, tag="stored"):
    """The chief has halted its code and stored what it had."""


@dataclass
class Serving(Event, tag="serving"):
    """One worker serves the others from now on, so the job must not wait for it."""


# Only between processes: from a supervisor to the agent of its pod.


@dataclass
class SyncRequested(Event, tag="sync"):
    """The supervisor waits until the checkpoints have been moved, before a retry."""

    direction: str  # "out" to the object store, or "in" from it


@dataclass
class SupervisorExited(Event, tag="exited"):
    """The supervisor that a warm pod forked has ended with this exit status."""

    status: int


# Only between processes: from a spec's code to the recorder, which makes metrics of them.


@dataclass
class ScalarsRead(Event, tag="scalars"):
    """A TensorBoard event file has these scalars, in the record that ends at `offset`."""

    file: str
    step: int
    values: dict[str, str]  # each number as text
    offset: int = 0


@dataclass
class MetricsLineRead(Event, tag="collected"):
    """The file that Katib's collector reads has this new line."""

    line: str


# Orders between supervisors: from each of them to the chief's coordinator.


@dataclass
class Hello(Event, tag="hello"):
    """A replica is ready for this attempt."""

    password: str
    name: str
    attempt: int
    host: str | None
    addresses: list[str] = field(default_factory=list)  # all that its pod connects from


@dataclass
class ReplicaDone(Event, tag="done"):
    """Every process of a replica has finished the code, or is serving."""


@dataclass
class ReplicaLeaving(Event, tag="leaving"):
    """A replica has been told to leave, and stays until the chief has stored what it has."""


@dataclass
class ReplicaWaits(Event, tag="waits"):
    """A replica does no work, and these workers of it wait. With None, it is working again."""

    waits: list[Wait] | None


@dataclass
class ReplicaFailed(Event, tag="failed"):
    """A process of a replica has failed."""

    failure: Failure


# Orders between supervisors: from the chief's coordinator to each of them.


@dataclass
class StartAttempt(Event, tag="start"):
    """Start the code, with the other replicas at these hosts."""

    attempt: int
    hosts: dict[str, str]
    addresses: list[str] = field(default_factory=list)  # all that they connect from


@dataclass
class AbortAttempt(Event, tag="abort"):
    """End the code, and get ready for this later attempt."""

    attempt: int


@dataclass
class EndJob(Event, tag="end"):
    """End the code and leave."""

    succeeded: bool


# Events as JSON.


class MalformedEventWarning(RuntimeWarning):
    """An event that was just made cannot be used, which is a bug. Tests make this an error."""


def warn_malformed(problem: Exception) -> None:
    """Report a fresh event that cannot be read or folded. The run goes on without it."""
    message = f"Malformed event: {type(problem).__name__}: {problem}"
    warnings.warn(message, MalformedEventWarning, stacklevel=2)


def to_json(event: Event) -> dict[str, Any]:
    """Return an event as JSON data."""
    return {"type": event.tag, **serialization.to_json(event)}


def from_json(data: object) -> Event:
    """Build an event from JSON data, or raise `MalformedData`."""
    tag = data.get("type") if isinstance(data, dict) else None
    if not isinstance(tag, str) or tag not in _CLASSES:
        raise MalformedData("it has no known type")
    classes = _CLASSES[tag]
    for kind in classes[:-1]:  # "launched" stands for two classes, which share no key
        with contextlib.suppress(MalformedData):
            return serialization.from_json(kind, data)
    return serialization.from_json(classes[-1], data)


def prepare_readers() -> None:
    """Get ready to read every event, in a process whose forks would each have to."""
    for classes in _CLASSES.values():
        for kind in classes:
            serialization.prepare_reader(kind)


def json_line(event: Event, mask: Mask | None = None) -> bytes:
    """Return an event as one line of JSON, with `mask` applied to its free text."""
    data = {"type": event.tag, **serialization.stored_fields(event)}  # the encoder does the rest
    if mask:
        data |= {key: mask(data[key]) for key in _FREE_TEXT if key in data}
    try:
        text = _ENCODER.encode(data)
    except ValueError:  # it has NaN or infinity, which is too rare to look for every time
        lenient = json.dumps(serialization.to_json(data))
        text = _ENCODER.encode(json.loads(lenient, parse_constant=_as_text))
    return text.encode() + b"\n"


def parse_line(line: bytes, *, is_fresh: bool = False) -> Event | None:
    """Return the event on a line, or None if it is torn, malformed or of an unknown type.

    With `is_fresh`, the line comes from a process of the run, so a malformed one is reported.
    """
    try:
        data = json.loads(line.decode())
    except ValueError:  # its writer died halfway
        return None
    try:
        return from_json(data)
    except MalformedData as problem:
        if is_fresh:
            warn_malformed(problem)
        return None


def _as_text(constant: str) -> float | str:
    return serialization.json_number(float(constant))
