"""Builds what the browser is sent from a snapshot."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import replace
from typing import Any

from ..config.options import OPTIONS, Options
from ..records import logs
from ..records.folder import Record, RunFolder
from ..records.series import Series
from ..records.snapshot import Snapshot
from ..records.steps import Node, PipelineSnapshot
from ..records.trials import SearchSnapshot, Trial
from ..runtime.spaces import Dimension, Range, value_of
from . import layout, table, wording
from .model import (
    ArrowView,
    ArtifactView,
    Curve,
    DimensionView,
    Failure,
    LogPage,
    NodeDetails,
    NodeView,
    PipelineView,
    ReplicaView,
    RunSummary,
    RunView,
    SearchView,
    TrialRow,
)

LIVE_POINTS = 12_000  # over all the curves of a run

_POINTS_IN_A_CURVE, _POINTS_IN_A_TRIAL = 1500, 120
_LIVE_TRIALS, _SAVED_TRIALS = 50, 30
_SAVED_NODES, _NODE_VALUES = 30, 50
# What a notebook saves of a run, to stay under 100 kB whatever the run did.
_SAVED_POINTS, _SAVED_ITEMS, _SAVED_TEXT = 600, 20, 300


def run_view(folder: RunFolder, record: Record, snapshot: Snapshot, points: int) -> RunView:
    telling = wording.most_telling_replica(snapshot).name
    tail, start = logs.page(folder.log_file(telling), wording.LOG_LINES)
    defaults, is_search = Options(), isinstance(snapshot, SearchSnapshot)
    graph = _pipeline_view(snapshot, points) if isinstance(snapshot, PipelineSnapshot) else None
    return RunView(
        **{name: getattr(snapshot, name) for name in _AS_IN_SNAPSHOT},
        parameters={name: as_typed(value) for name, value in snapshot.parameters.items()},
        options={
            OPTIONS[name].flag: as_typed(value)
            for name, value in record.options.items()
            if name in OPTIONS
            and (value != getattr(defaults, name) or (name == "workers" and not graph))
        },
        notebook=record.notebook,
        notebook_parameters={name: as_typed(v) for name, v in record.notebook_parameters.items()},
        cloned_from=record.cloned_from,
        replicas=[
            ReplicaView(
                *(r.name, r.role, r.status, r.restarts, r.reason, r.node, r.gpus),
                devices=wording.devices(r),
                log_bytes=logs.size(folder.log_file(r.name)),
            )
            for r in snapshot.replicas
            if not (is_search or graph)  # its parts have them
        ],
        curves=curves(snapshot, points),
        findings=list(snapshot.findings),
        failure=Failure.of(snapshot.failure) if snapshot.failure else None,
        artifacts=[ArtifactView(a.name, a.kind, a.replica, a.time) for a in snapshot.artifacts],
        log_tail=LogPage(telling, [line[:_SAVED_TEXT] for line in tail], start, None),
        search=_search_view(snapshot, points) if isinstance(snapshot, SearchSnapshot) else None,
        trial_of=folder.parent.name if folder.parent else None,
        pipeline=graph,
        description=record.description,
        schedule=record.schedule,
    )


_AS_IN_SNAPSHOT = (
    *("name", "job", "kind", "engine", "status", "reason", "progress"),
    *("created", "started", "finished", "elapsed"),
)


def saved_view(folder: RunFolder, record: Record, snapshot: Snapshot) -> RunView:
    """The view that goes into a notebook, for when no server knows the run."""
    view = run_view(folder, record, _with_few_metrics(snapshot), _SAVED_POINTS)
    parameters = list(view.parameters.items())[: 2 * _SAVED_ITEMS]
    return replace(
        view,
        parameters={name: text[:_SAVED_TEXT] for name, text in parameters},
        curves=[replace(curve, values=list(map(_short, curve.values))) for curve in view.curves],
        findings=view.findings[-_SAVED_ITEMS:],
        artifacts=view.artifacts[:_SAVED_ITEMS],
        failure=view.failure and replace(view.failure, traceback=view.failure.traceback[-2000:]),
    )


def _search_view(state: SearchSnapshot, points: int) -> SearchView:
    is_live = points == LIVE_POINTS
    shown = table.leading(state, _LIVE_TRIALS if is_live else _SAVED_TRIALS)
    limit = _POINTS_IN_A_TRIAL if is_live else points // _SAVED_TRIALS
    best = state.best.params if state.best else {}
    return SearchView(
        metric=state.search.objective.metric,
        maximizes=state.search.objective.maximizes,
        dimensions=[_dimension(*item) for item in state.search.space.items()],
        progress=wording.search_progress(state),
        fraction=state.fraction,
        count=len(state.trials),
        best=trial_row(state.best) if state.best else None,
        best_code="\n".join(f"{_identifier(n)} = {value_of(text)!r}" for n, text in best.items()),
        importance=state.importance,
        rows=list(map(trial_row, shown)),
        curves={trial.key: trial_curves(trial, limit) for trial in shown},
        revision=state.revision,
    )


def _pipeline_view(state: PipelineSnapshot, points: int) -> PipelineView:
    drawn, is_live = layout.of(state), points == LIVE_POINTS
    is_whole = is_live or len(state.nodes) <= _SAVED_NODES
    nodes = [
        NodeView(
            *(node.key, node.title, node.kind, node.status, wording.node_note(node)),
            list(drawn.places.get(node.key, ())),
            *(node.is_cached, node.has_run, node.parent),
            _details(state, node) if is_whole else None,
        )
        for node in (state.nodes.values() if is_whole else state.steps)
    ]
    arrows = [ArrowView(*ends, layout.path(p), list(p[-1])) for ends, p in drawn.arrows.items()]
    sizes = ([drawn.width, drawn.height], [layout.WIDTH, layout.HEIGHT])
    return PipelineView(wording.pipeline_progress(state), state.fraction, nodes, arrows, *sizes)


def _details(state: PipelineSnapshot, node: Node) -> NodeDetails:
    after = [state.nodes[key].title for key in node.after if key in state.nodes]
    values = (
        dict(itertools.islice(own.items(), _NODE_VALUES)) for own in (node.inputs, node.outputs)
    )
    return NodeDetails(after, node.reason, node.cache, node.started, node.finished, *values)


def trial_row(trial: Trial) -> TrialRow:
    params = {name: _as_cell(text) for name, text in trial.params.items()}
    facts = (trial.key, trial.number, trial.status, trial.value, params)
    return TrialRow(*facts, trial.reason[:_SAVED_TEXT], table.seconds(trial), trial.revision)


def trial_curves(trial: Trial, limit: int = _POINTS_IN_A_TRIAL) -> list[Curve]:
    found = [_curve(name, s, limit, None) for name, s in trial.curves.items() if s.values]
    return [replace(curve, values=list(map(_short, curve.values))) for curve in found]


def _dimension(name: str, dimension: Dimension) -> DimensionView:
    if isinstance(dimension, Range):
        return DimensionView(name, [dimension.low, dimension.high], dimension.log, [])
    return DimensionView(name, [], False, list(map(_as_cell, dimension.choices[:_LIVE_TRIALS])))


def _as_cell(text: str) -> str:
    return as_typed(value_of(text))[:100]


def _identifier(name: str) -> str:
    """Katib's parameters can have any names."""
    return re.sub(r"\W|^(?=\d)", "_", name)


def _short(value: float | None) -> float | None:
    return value and float(f"{value:.6g}")


def _with_few_metrics(snapshot: Snapshot) -> Snapshot:
    metrics = wording.main_curves(snapshot) | snapshot.chief.metrics
    chief = replace(snapshot.chief, metrics=dict(list(metrics.items())[:_SAVED_ITEMS]))
    return replace(
        snapshot, replicas=[chief, *(replace(r, metrics={}) for r in snapshot.replicas[1:])]
    )


def curves(
    snapshot: Snapshot, points: int, between: tuple[float, float] | None = None
) -> list[Curve]:
    """The chief's, then those that only another replica has, or that an evaluator reports."""
    chosen = wording.main_curves(snapshot) | snapshot.chief.metrics
    for replica in snapshot.replicas[1:]:
        for name, series in replica.metrics.items():
            if replica.role == "evaluator" or name not in snapshot.chief.metrics:
                chosen[f"{name} ({replica.name})"] = series
    limit = min(max(points // max(len(chosen), 1), 20), _POINTS_IN_A_CURVE)
    return [_curve(name, series, limit, between) for name, series in chosen.items()]


def _curve(name: str, series: Series, limit: int, between: tuple[float, float] | None) -> Curve:
    points = series.thinned(limit, between)
    values = [value if math.isfinite(value) else None for _, value in points]
    steps = [step for step, _ in points]
    return Curve(name, steps, values, len(series.values), wording.number(series.values[-1]))


def summary(record: Record, snapshot: Snapshot, *, is_own: bool) -> RunSummary:
    headline = [" ".join(pair) for pair in wording.headline(snapshot).items()][-1:]
    fraction = snapshot.progress.fraction if snapshot.progress else None
    if isinstance(snapshot, SearchSnapshot):
        headline, fraction = [wording.trials_done(snapshot), *headline], snapshot.fraction
    if isinstance(snapshot, PipelineSnapshot):
        headline, fraction = [wording.steps_done(snapshot)], snapshot.fraction
    blocking_findings = [] if snapshot.status.is_final else snapshot.blocking_findings
    trouble = snapshot.failure or next(iter(blocking_findings), None)
    return RunSummary(
        snapshot.name,
        snapshot.job,
        snapshot.status,
        snapshot.created,
        snapshot.finished,
        fraction,
        trouble.message if trouble else snapshot.reason or " · ".join(headline),
        record.notebook,
        snapshot.engine,
        is_own,
    )


def as_typed(value: Any) -> str:
    """As one would type it after `--set name=`."""
    return value if isinstance(value, str) else repr(value)
