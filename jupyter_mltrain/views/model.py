"""Declares what the browser is sent. `labextension/src/model.ts` is generated from this file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..runtime import events
from ..runtime.events import Finding, Progress, Shares, Status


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
    """The points of one metric, thinned."""

    name: str
    steps: list[int]
    values: list[float | None]  # None where it was NaN or infinite
    count: int  # before thinning
    last: str
    # A view that an earlier release has saved has none of the rest.
    chart: str | None = None  # the name that it shares with its twins: "loss" for `val_loss`
    is_held_out: bool = False  # whether it is measured on validation or test data
    aligned_steps: list[int] | None = None  # where it is drawn, if its own steps count slower
    epochs: list[float] | None = None  # how many were done at each point
    epochs_counted_by: str | None = None  # a metric, if nothing but its points marks the epochs
    seconds: list[float] | None = None  # since the run started
    means: list[float | None] | None = None  # of the values that each point was thinned from


@dataclass
class Gauge:
    """How much CPU or memory a replica uses."""

    name: str
    text: str
    fraction: float | None  # of its limit, if it has one


@dataclass
class ReplicaView:
    """One replica of a job."""

    name: str
    role: str
    status: Status
    restarts: int
    reason: str
    node: str
    gpus: list[str]
    devices: str  # their model, use and memory
    speed: str  # its rows or steps a second
    shares: Shares | None
    log_bytes: int
    gauges: list[Gauge] | None = None  # a view that an earlier release has saved has none


@dataclass
class ArtifactView:
    """An artifact, without its content."""

    name: str
    kind: str
    replica: str
    time: float
    count: int | None = None  # of the steps, if it is a series of images


@dataclass
class ImageSeries:
    """The `data` of a series of images."""

    steps: list[int]  # those that can be asked for
    total: int
    images: dict[str, str]  # data URLs by step: the one that was asked for, or all in a report


@dataclass
class ProvenanceView:
    """What a run was made from. What it has no record of is empty."""

    code: str
    commit: str
    packages: dict[str, str]
    data: dict[str, str]  # short digests, with one row for a folder of many files
    gaps: list[str]  # what `data` may lack


@dataclass
class LogPage:
    """Some lines of a replica's log."""

    replica: str
    lines: list[str]
    start: int  # the byte at which it begins: pass it as `before` for the page above
    matches: int | None  # in the whole log, for a search


@dataclass
class RunSummary:
    """A run as a list shows it."""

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
    tags: list[str] = field(default_factory=list)
    size: int | None = None  # in bytes, with the inputs that it may share with other runs
    description: str | None = None
    schedule: str | None = None  # the one that started it


@dataclass
class RunColumn:
    """A parameter or a metric in the table of runs."""

    name: str  # as the filter knows it
    group: str  # "params" or "metrics"
    varies: bool  # among the runs that pass the filter and have it
    is_asked_for: bool  # the filter or the order names it
    has_text: bool  # so what looks like a number in it may be none


@dataclass
class RunTableRow:
    """One run in the table of runs."""

    summary: RunSummary
    kind: str
    seconds: float
    cells: dict[str, str]  # its parameters and metrics by column, with all their digits


@dataclass
class RunTablePage:
    """Some of the runs that pass a filter."""

    columns: list[RunColumn]
    rows: list[RunTableRow]
    start: int  # how many runs come before these rows
    count: int  # of the runs that pass
    total: int
    note: str  # why none passes


@dataclass
class ComparedRun:
    """What Compare shows of a run beyond its view."""

    parameters: dict[str, str]  # with the fields of each dict, and a search's best ones
    metrics: dict[str, str]
    tags: list[str]
    parts: dict[str, str]  # the runs that have its curves, by name, with a title for each


@dataclass
class TrialRow:
    """One trial of a search."""

    key: str  # its name is the search's, a dash and this
    number: int
    status: Status
    value: float | None
    params: dict[str, str]
    reason: str
    seconds: float | None
    revision: int
    # What the filter sees: see `trial_filter.Searchable`. Both are empty in `SearchView.best`.
    # A saved row has only its other metrics here, as its cells give the rest.
    fields: dict[str, str]
    text: str


@dataclass
class TrialPage:
    """The rows of a search that have changed since some revision."""

    rows: list[TrialRow]
    revision: int  # pass it as `since` for the rows that change from now on


@dataclass
class DimensionView:
    """The values that a search can give one parameter."""

    name: str
    bounds: list[float]  # empty for a list
    log: bool
    choices: list[str]
    has_text: bool = False  # so what looks like a number among its values may be none


@dataclass
class SearchView:
    """What the view of a search has beyond that of any run."""

    metric: str
    maximizes: bool
    dimensions: list[DimensionView]
    progress: str
    fraction: float
    count: int  # of trials so far
    best: TrialRow | None
    best_code: str  # assigns the best trial's parameters
    importance: dict[str, float]
    rows: list[TrialRow]  # those that are active, and the best. The route `trials` has all
    curves: dict[str, list[Curve]]  # by the key of a row
    revision: int


@dataclass
class NodeDetails:
    """What the side panel says of a node."""

    after: list[str]  # titles
    reason: str
    cache: str
    started: float | None
    finished: float | None
    inputs: dict[str, str]
    outputs: dict[str, str]


@dataclass
class NodeView:
    """A step of a pipeline, or one of its items or conditions."""

    key: str  # its run's name is the pipeline's, a dash and this
    title: str
    kind: str  # "step", "job", "search", "each", or "gate" for what works out a condition or a list
    status: Status
    note: str  # the line under its title
    place: list[int]  # its top left corner. Items and conditions have none
    is_cached: bool
    has_run: bool
    parent: str | None
    details: NodeDetails | None  # left out where a saved view would grow too large
    when: str | None = None  # its condition


@dataclass
class ArrowView:
    """An arrow between two steps."""

    start: str
    end: str
    path: str  # as SVG
    tip: list[int]


@dataclass
class PipelineView:
    """What the view of a pipeline has beyond that of any run."""

    progress: str
    fraction: float
    nodes: list[NodeView]
    arrows: list[ArrowView]
    size: list[int]
    node_size: list[int]
    left_out: int = 0  # the steps for which a saved view has no room
    arrows_left_out: int = 0  # between the steps that it has


@dataclass
class ScheduleView:
    """A schedule as a list shows it."""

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
    """All that is needed to draw a run."""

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
    split: str  # how the workers share a step, and why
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
    resumed_from: str | None = None
    can_resume: bool = False
    metrics_left_out: int = 0  # those for which a saved view has no room
    artifacts_left_out: int = 0  # likewise
    other_failures: list[Failure] = field(default_factory=list)  # of a pipeline's further steps


@dataclass
class ArtifactContent:
    """An artifact in the form that its viewer takes."""

    kind: str
    size: int
    filename: str
    data: Any  # by kind: parsed JSON, HTML, a data URL, or None when it is not shown in the page


@dataclass
class Problem:
    """An error with which a request was refused."""

    code: str
    message: str
    hint: str


@dataclass
class NotebookForm:
    """What the form of "Run this notebook…" starts with."""

    name: str
    parameters: dict[str, str]  # empty text where the notebook works the value out
    targets: list[str]


@dataclass
class DoctorFinding:
    """One thing that the doctor has found."""

    severity: str  # "error", "warning", "note", or "ok" for a part of the set-up that works
    code: str
    message: str
    hint: str
    evidence: str
    fixable: bool


@dataclass
class DoctorReport:
    """All that the doctor has found about one subject."""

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
