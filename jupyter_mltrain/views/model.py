"""What the browser is sent. `labextension/src/model.ts` is generated from this file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..runtime import events
from ..runtime.events import Finding, Progress, Status


@dataclass
class Failure:
    """The documented fields of a failure. The others are for the runtime alone."""

    code: str
    message: str
    hint: str
    replica: str
    traceback: str

    @staticmethod
    def of(failure: events.Failure) -> Failure:
        return Failure(
            failure.code, failure.message, failure.hint, failure.replica, failure.traceback
        )


@dataclass
class Curve:
    name: str
    steps: list[int]
    values: list[float | None]  # None where it was NaN or infinite
    count: int  # before thinning
    last: str


@dataclass
class ReplicaView:
    name: str
    role: str
    status: Status
    restarts: int
    reason: str
    node: str
    gpus: list[str]
    devices: str  # their model, use and memory
    log_bytes: int


@dataclass
class ArtifactView:
    name: str
    kind: str
    replica: str
    time: float


@dataclass
class LogPage:
    replica: str
    lines: list[str]
    start: int  # the byte at which it begins: pass it as `before` for the page above
    matches: int | None  # in the whole log, for a search


@dataclass
class RunSummary:
    name: str
    job: str
    status: Status | None  # None when the run is damaged
    created: float
    finished: float | None
    fraction: float | None
    headline: str  # its main metric, or why it waits, failed or cannot be read
    notebook: str | None
    engine: str = "local"
    is_own: bool = True  # whether this home folder started it


@dataclass
class TrialRow:
    key: str  # its name is the search's, a dash and this
    number: int
    status: Status
    value: float | None
    params: dict[str, str]
    reason: str
    seconds: float | None
    revision: int


@dataclass
class TrialPage:
    rows: list[TrialRow]
    revision: int  # pass it as `since` for the rows that change from now on


@dataclass
class DimensionView:
    name: str
    bounds: list[float]  # empty for a list
    log: bool
    choices: list[str]


@dataclass
class SearchView:
    metric: str
    maximizes: bool
    dimensions: list[DimensionView]
    progress: str
    fraction: float
    count: int  # of trials so far
    best: TrialRow | None
    best_code: str  # assigns the best trial's parameters
    importance: dict[str, float]
    rows: list[TrialRow]  # those that are going, and the best. The route `trials` has all
    curves: dict[str, list[Curve]]  # by the key of a row
    revision: int


@dataclass
class NodeDetails:
    after: list[str]  # titles
    reason: str
    cache: str
    started: float | None
    finished: float | None
    inputs: dict[str, str]
    outputs: dict[str, str]


@dataclass
class NodeView:
    key: str  # its run's name is the pipeline's, a dash and this
    title: str
    kind: str  # "step", "job", "search", "each", or "gate" for what works out a condition or a list
    status: Status
    note: str  # the line under its title
    place: list[int]  # its top left corner. Items and gates have none
    is_cached: bool
    has_run: bool
    parent: str | None
    details: NodeDetails | None  # left out where a saved view would grow too large


@dataclass
class ArrowView:
    start: str
    end: str
    path: str  # as SVG
    tip: list[int]


@dataclass
class PipelineView:
    progress: str
    fraction: float
    nodes: list[NodeView]
    arrows: list[ArrowView]
    size: list[int]
    node_size: list[int]


@dataclass
class ScheduleView:
    name: str  # its job's
    cron: str
    timezone: str
    engine: str  # "argo" or "server"
    is_paused: bool
    next: str  # on that zone's clock. Empty while it is paused
    missed: int
    note: str  # about the last runs that were missed


@dataclass
class RunView:
    name: str
    job: str
    kind: str
    engine: str
    status: Status
    reason: str
    created: float
    started: float | None
    finished: float | None
    elapsed: float
    parameters: dict[str, str]
    options: dict[str, str]
    notebook: str | None
    notebook_parameters: dict[str, str]
    cloned_from: str | None
    replicas: list[ReplicaView]
    progress: Progress | None
    curves: list[Curve]
    findings: list[Finding]
    failure: Failure | None
    artifacts: list[ArtifactView]
    log_tail: LogPage
    search: SearchView | None
    trial_of: str | None  # the search, or the pipeline, that it is a part of
    pipeline: PipelineView | None
    description: str | None
    schedule: str | None


@dataclass
class ArtifactContent:
    kind: str
    size: int
    filename: str
    data: Any  # by kind: parsed JSON, HTML, a data URL, or None when it is not shown in the page


@dataclass
class Problem:
    code: str
    message: str
    hint: str


@dataclass
class NotebookForm:
    name: str
    parameters: dict[str, str]  # empty text where the notebook works the value out
    targets: list[str]


@dataclass
class DoctorFinding:
    severity: str  # "error", "warning", "note", or "ok" for a part of the set-up that works
    code: str
    message: str
    hint: str
    evidence: str
    fixable: bool


@dataclass
class DoctorReport:
    subject: str
    ok: bool
    summary: str
    findings: list[DoctorFinding]
    fixed: str | None  # the corrected spec


@dataclass
class Push:
    """One message of the websocket."""

    views: dict[str, RunView]  # by the name that was asked for
    problems: dict[str, Problem]
    summaries: list[RunSummary]  # those that are new or have changed
    removed: list[str]
    is_whole_list: bool
