"""Builds what the browser is sent from a snapshot."""

from __future__ import annotations

import itertools
import re
from typing import Any, TypeVar

from ..config.options import OPTIONS, Options
from ..records import logs, recovery
from ..records.folder import Record, RunFolder
from ..records.snapshot import Artifact, Replica, Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot, Trial
from ..runtime.spaces import Dimension, Range, value_of
from . import curves, pipeline_view, saved_trials, table, usage, wording
from .model import (
    ArtifactView,
    Curve,
    DimensionView,
    Failure,
    LogPage,
    ReplicaView,
    RunSummary,
    RunView,
    SearchView,
    TrialRow,
)

T = TypeVar("T")

LIVE_POINTS = 6000  # over all the curves of a run. The charts on the screen ask for more

_LIVE_TRIALS = 50
_FEWEST_CURVE_POINTS = 20
_TRIAL_CURVE_POINTS = 120
_LONGEST_TEXT = 300
_LONGEST_CELL = 100

# What a notebook saves of a run, to stay under 100 kB whatever the run did.
_SAVED_POINTS = 600
_SAVED_ITEMS = 20
_SAVED_CURVES = 8  # so many trials have their curves
_SAVED_FINDINGS = 10
_SAVED_TRACEBACKS = 3
_SAVED_TRACEBACK = 2000


def run_view(folder: RunFolder, record: Record, snapshot: Snapshot, points: int) -> RunView:
    """Return the view of a run, with about so many points in all its curves together."""
    log_tail = _log_tail(folder, snapshot)
    search = _search_view(snapshot, points) if isinstance(snapshot, SearchSnapshot) else None
    pipeline = None
    if isinstance(snapshot, PipelineSnapshot):
        pipeline = (pipeline_view.whole if points == LIVE_POINTS else pipeline_view.saved)(snapshot)
    failures = [Failure.of(failure) for failure in wording.failures(snapshot)]
    replicas = [] if search or pipeline else snapshot.replicas  # its trials or steps have them
    return RunView(
        name=snapshot.name,
        job=snapshot.job,
        kind=snapshot.kind,
        engine=snapshot.engine,
        status=snapshot.status,
        reason=snapshot.reason,
        created=snapshot.created,
        started=snapshot.started,
        finished=snapshot.finished,
        elapsed=snapshot.elapsed,
        parameters=_all_as_typed(snapshot.parameters),
        options=_shown_options(record, is_pipeline=pipeline is not None),
        notebook=record.notebook,
        notebook_parameters=_all_as_typed(record.notebook_parameters),
        cloned_from=record.cloned_from,
        replicas=[_replica_view(folder, replica) for replica in replicas],
        split=wording.split(snapshot),
        progress=snapshot.progress,
        curves=curves.of_run(snapshot, points) if points == LIVE_POINTS else curves.saved(snapshot),
        findings=wording.findings(snapshot),
        failure=failures[0] if snapshot.failure else None,
        other_failures=failures[1:] if snapshot.failure else failures,
        artifacts=[_artifact_view(artifact) for artifact in snapshot.artifacts],
        log_tail=log_tail,
        search=search,
        trial_of=folder.parent.name if folder.parent else None,
        pipeline=pipeline,
        description=record.description,
        schedule=record.schedule,
        resumed_from=record.resumed_from,
        can_resume=recovery.can_resume(folder, record, snapshot),
    )


def saved_view(folder: RunFolder, record: Record, snapshot: Snapshot) -> RunView:
    """Return the small view that goes into a notebook, for when no server knows the run."""
    view = run_view(folder, record, snapshot, _SAVED_POINTS)
    parameters = _first_items(view.parameters, 2 * _SAVED_ITEMS)
    view.parameters = {name: text[:_LONGEST_TEXT] for name, text in parameters.items()}
    view.metrics_left_out = len(curves.metrics(snapshot)) - len(view.curves)
    view.findings = wording.findings(snapshot, _SAVED_FINDINGS)
    view.artifacts_left_out = len(view.artifacts[_SAVED_ITEMS:])
    view.artifacts = view.artifacts[:_SAVED_ITEMS]
    del view.other_failures[_SAVED_FINDINGS:]
    for place, failure in enumerate(filter(None, [view.failure, *view.other_failures])):
        has_room = place < _SAVED_TRACEBACKS
        failure.traceback = failure.traceback[-_SAVED_TRACEBACK:] if has_room else ""
    return view


def summary(record: Record, snapshot: Snapshot, *, is_own: bool) -> RunSummary:
    """Return a run as a list shows it."""
    if isinstance(snapshot, (SearchSnapshot, PipelineSnapshot)):
        fraction: float | None = snapshot.fraction
    else:
        fraction = snapshot.progress.fraction if snapshot.progress else None
    return RunSummary(
        name=snapshot.name,
        job=snapshot.job,
        status=snapshot.status,
        created=snapshot.created,
        finished=snapshot.finished,
        fraction=fraction,
        headline=_headline(snapshot),
        notebook=record.notebook,
        engine=snapshot.engine,
        is_own=is_own,
    )


def remote_summary(snapshot: Snapshot) -> RunSummary:
    """Return, as a list shows it, a run that is only on a cluster."""
    return RunSummary(
        name=snapshot.name,
        job=snapshot.job,
        status=snapshot.status,
        created=snapshot.created,
        finished=snapshot.finished,
        fraction=None,
        headline="",
        notebook=None,
        engine=snapshot.engine,
        is_own=False,
    )


def as_typed(value: Any) -> str:
    """Return a value as one would type it after `--set name=`."""
    return value if isinstance(value, str) else repr(value)


def _all_as_typed(values: dict[str, Any]) -> dict[str, str]:
    return {name: as_typed(value) for name, value in values.items()}


def _first_items(values: dict[str, T], count: int) -> dict[str, T]:
    return dict(itertools.islice(values.items(), count))


def _headline(snapshot: Snapshot) -> str:
    """Return why a run has failed or waits, or else how well it does."""
    if snapshot.failure:
        return wording.cause(snapshot.failure.message)
    if snapshot.blocking_findings and not snapshot.status.is_final:
        return snapshot.blocking_findings[0].message
    if snapshot.reason:
        return snapshot.reason
    numbers = [f"{name} {value}" for name, value in wording.headline(snapshot).items()]
    parts = numbers[-1:]
    if isinstance(snapshot, SearchSnapshot):
        parts.insert(0, wording.trials_done(snapshot))
    if isinstance(snapshot, PipelineSnapshot):
        parts.insert(0, wording.steps_done(snapshot))
    return " · ".join(parts)


def _shown_options(record: Record, *, is_pipeline: bool) -> dict[str, str]:
    """Return, by flag, the options that are not at their defaults, and a job's `--workers`."""
    defaults = Options()
    shown = {}
    for name, value in record.options.items():
        if name not in OPTIONS:
            continue
        is_always_shown = name == "workers" and not is_pipeline
        if is_always_shown or value != getattr(defaults, name):
            shown[OPTIONS[name].flag] = _option_as_typed(value)
    return shown


def _option_as_typed(value: Any) -> str:
    """Return an option's value as it follows its flag, and not as Python's dict or list."""
    if isinstance(value, dict):
        return ", ".join(f"{name}={as_typed(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_option_as_typed, value))
    return as_typed(value)


def _log_tail(folder: RunFolder, snapshot: Snapshot) -> LogPage:
    replica = wording.replica_to_show(snapshot).name
    lines, start = logs.page(folder.log_file(replica), wording.LOG_LINES)
    return LogPage(replica, [line[:_LONGEST_TEXT] for line in lines], start, matches=None)


def _artifact_view(artifact: Artifact) -> ArtifactView:
    count = len(artifact.steps) if artifact.steps else None
    return ArtifactView(artifact.name, artifact.kind, artifact.replica, artifact.time, count)


def _replica_view(folder: RunFolder, replica: Replica) -> ReplicaView:
    return ReplicaView(
        name=replica.name,
        role=replica.role,
        status=replica.status,
        restarts=replica.restarts,
        reason=replica.reason,
        node=replica.node,
        gpus=replica.gpus,
        devices=wording.devices(replica),
        speed=wording.speed(replica),
        shares=replica.speed.shares if replica.speed else None,
        log_bytes=logs.size(folder.log_file(replica.name)),
        gauges=usage.gauges(replica),
    )


# Searches.


def trial_curves(trial: Trial, limit: int = _TRIAL_CURVE_POINTS) -> list[Curve]:
    """Return the curves that a search keeps of a trial, each with about `limit` points."""
    return [
        curves.of_trial(name, series, limit)
        for name, series in trial.curves.items()
        if series.values
    ]


def trial_rows(state: SearchSnapshot, trials: list[Trial]) -> list[TrialRow]:
    """Return the rows of a table, each with what the filter sees of its trial."""
    columns = table.columns(state, table.other_metrics(state, trials))
    rows = []
    for trial in trials:
        searchable = table.searchable(columns, trial, _LONGEST_TEXT)
        row = trial_row(trial)
        row.fields = dict(searchable.fields)
        row.text = searchable.text
        rows.append(row)
    return rows


def trial_row(trial: Trial) -> TrialRow:
    """Return a trial as it is shown outside the table, where no filter needs to see it."""
    return TrialRow(
        key=trial.key,
        number=trial.number,
        status=trial.status,
        value=trial.value,
        params={name: _as_cell(text) for name, text in trial.params.items()},
        reason=wording.cause(trial.reason)[:_LONGEST_TEXT],
        seconds=table.seconds(trial),
        revision=trial.revision,
        fields={},
        text="",
    )


def _search_view(state: SearchSnapshot, points: int) -> SearchView:
    if points == LIVE_POINTS:
        trials = table.leading(state, _LIVE_TRIALS)
        rows = trial_rows(state, trials)
        curve_points = _TRIAL_CURVE_POINTS
    else:
        trials = table.leading(state, _SAVED_CURVES)
        rows = saved_trials.rows(state, trial_row)
        curve_points = _FEWEST_CURVE_POINTS
    return SearchView(
        metric=state.search.objective.metric,
        maximizes=state.search.objective.maximizes,
        dimensions=[_dimension_view(name, each) for name, each in state.search.space.items()],
        progress=wording.search_progress(state),
        fraction=state.fraction,
        count=len(state.trials),
        best=trial_row(state.best) if state.best else None,
        best_code=_assignments(state, state.best) if state.best else "",
        importance=state.importance,
        rows=rows,
        curves={trial.key: trial_curves(trial, curve_points) for trial in trials},
        revision=state.revision,
    )


def _dimension_view(name: str, dimension: Dimension) -> DimensionView:
    if isinstance(dimension, Range):
        return DimensionView(name, [dimension.low, dimension.high], dimension.log, choices=[])
    choices = [_as_cell(text) for text in dimension.choices[:_LIVE_TRIALS]]
    has_text = any(text.startswith(("'", '"')) for text in dimension.choices)  # each is a `repr`
    return DimensionView(name, bounds=[], log=False, choices=choices, has_text=has_text)


def _as_cell(text: str) -> str:
    return as_typed(value_of(text))[:_LONGEST_CELL]


def _assignments(state: SearchSnapshot, trial: Trial) -> str:
    """Return code that assigns a trial's parameters."""
    lines = []
    for name, text in trial.params.items():
        target = (state.search.targets or {}).get(name, "")
        if re.fullmatch(r"\w+(\.\w+|\['[\w-]+'\])+", target):  # anyone may have stored it
            lines.append(f"{target} = {value_of(text)!r}")
        elif not state.search.is_foreign and re.fullmatch(r"\w+(\.[\w-]+)+", name):
            lines.append(f"# {name} = {value_of(text)!r}")  # no assignment would set it
        else:
            variable = re.sub(r"\W|^(?=\d)", "_", name)  # Katib's parameters can have any names
            lines.append(f"{variable} = {value_of(text)!r}")
    return "\n".join(lines)
