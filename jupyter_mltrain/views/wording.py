"""Phrases and choices that every view shares."""

from __future__ import annotations

import collections
import math
import time
from typing import Any

from ..records.series import Series
from ..records.snapshot import Replica, Snapshot
from ..records.steps import Node, PipelineSnapshot
from ..records.trials import SearchSnapshot, Trial
from ..runtime.events import Finding, Progress, Status
from ..runtime.spaces import value_of

LOG_LINES, MOST_LISTED = 8, 20
_STEP_ROWS = 30

# A status is never told by colour alone.
ICONS = {
    Status.PENDING: "○",
    Status.RUNNING: "●",
    Status.SUCCEEDED: "✓",
    Status.FAILED: "✗",
    Status.STOPPED: "■",
    Status.SKIPPED: "↷",
    Status.PRUNED: "✂",
}


def status(value: Status) -> str:
    return f"{ICONS[value]} {value}"


def duration(seconds: float) -> str:
    minutes, whole = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {whole:02}s" if minutes else f"{whole}s"


def number(value: float) -> str:
    return f"{value:.4g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def epoch(at: Progress) -> str:
    return f"Epoch {at.epoch}/{at.epochs}"


def shortened(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def parameter(text: str) -> str:
    """One value of a trial, briefly."""
    value = value_of(text)
    return number(value) if isinstance(value, float) else shortened(str(value), 30)


def point(trial: Trial) -> str:
    return listed([f"{name}={parameter(text)}" for name, text in trial.params.items()])


def trial_failure(trial: Trial) -> str:
    cause = trial.failure and trial.failure.message
    return f"Trial {trial.number} ({point(trial)}) failed: {cause}"


def trials_done(state: SearchSnapshot) -> str:
    return f"{state.ended_count:,} of {counted(state.planned, 'trial')}"


def search_progress(state: SearchSnapshot) -> str:
    counts = [f"{state.counts[each]:,} {each.lower()}" for each in Status if state.counts[each]]
    aim = f"{state.search.algorithm}, to {state.search.objective}"
    return " · ".join(filter(None, [trials_done(state), ", ".join(counts), aim, state.reason]))


def best(state: SearchSnapshot) -> str:
    trial, metric = state.best, state.search.objective.metric
    if trial is None:
        return ""
    return f"{metric} {number(trial.value or 0)} in trial {trial.number}: {point(trial)}"


def doing(run: Snapshot) -> str:
    """For the row or the node of a run that is a part of another."""
    if run.status.is_final:
        return run.failure.message if run.failure else ""
    if run.blocking_findings:
        return run.blocking_findings[0].message
    if isinstance(run, SearchSnapshot):
        return trials_done(run)
    return epoch(run.progress) if run.progress else run.reason


def steps_done(state: PipelineSnapshot) -> str:
    return f"{state.ended_count:,} of {counted(len(state.steps), 'step')}"


def pipeline_progress(state: PipelineSnapshot) -> str:
    counts = collections.Counter(node_state(node).lower() for node in state.steps)
    parts = ", ".join(f"{count:,} {word}" for word, count in counts.items())
    return " · ".join(filter(None, [steps_done(state), parts, state.reason]))


def step_rows(state: PipelineSnapshot) -> list[tuple[str, ...]]:
    """A heading and a row for each step. Of very many, those that need attention."""
    steps = state.steps
    pressing = sorted(steps, key=lambda node: node.status not in (Status.FAILED, Status.RUNNING))
    shown = {node.key for node in pressing[:_STEP_ROWS]}
    rows = [
        (
            shortened(node.title, 40),
            f"{ICONS[node.status]} {node_state(node)}",
            duration((node.finished or time.time()) - node.started)
            if node.started and not node.is_cached
            else "",
            listed([state.nodes[key].title for key in node.after if key in state.nodes], 3),
            shortened(node.reason or node.cache, 110),
        )
        for node in steps
        if node.key in shown
    ]
    more = [(f"{len(steps) - len(rows):,} more", "", "", "", "")] * (len(steps) > len(rows))
    return [("Step", "Status", "Time", "After", "Why"), *rows, *more]


def node_state(node: Node) -> str:
    return "Cached" if node.is_cached else node.status


def node_note(node: Node) -> str:
    """The line under its title in a graph."""
    if node.status is Status.RUNNING and node.reason:
        return shortened(node.reason, 26)
    if node.started and node.finished and not node.is_cached:
        return f"{node.status} · {duration(node.finished - node.started)}"
    return node_state(node)


def headline(snapshot: Snapshot) -> dict[str, str]:
    """The numbers that stand for a run in a list."""
    if isinstance(snapshot, SearchSnapshot):
        trial, metric = snapshot.best, snapshot.search.objective.metric
        return {metric: number(trial.value or 0)} if trial else {}
    return {name: number(series.values[-1]) for name, series in main_curves(snapshot).items()}


def curve_metric(trials: list[Trial]) -> str | None:
    """The first metric of which some trial has more than one value."""
    curves = (curve for trial in trials for curve in trial.curves.items())
    return next((name for name, series in curves if len(series.values) > 1), None)


def progress(snapshot: Snapshot) -> str:
    at = snapshot.progress
    if at is None:
        return snapshot.reason
    parts = [epoch(at)]
    if not snapshot.status.is_final:
        if at.step is not None:
            parts.append(f"step {at.step}/{at.steps or '?'}")
        if at.seconds_left is not None and at.fraction < 1:
            parts.append(f"{duration(at.seconds_left)} left")
    return " · ".join(parts)


def devices(replica: Replica) -> str:
    """Such as "2 x NVIDIA A100, 87% busy, 61.2/80 GiB"."""
    if not replica.devices:
        return ""
    count, models = len(replica.devices), dict.fromkeys(d["model"] for d in replica.devices)
    parts = [f"{f'{count} x ' * (count > 1)}{' and '.join(models)}"]
    percent, used, total = (
        [d[key] for d in replica.devices] for key in ("percent", "used", "total")
    )
    if replica.status is Status.RUNNING and None not in percent:
        parts.append(f"{sum(percent) / count:.0f}% busy")
    if replica.status is Status.RUNNING and None not in (*used, *total):
        parts.append(f"{sum(used) / 1024:.1f}/{sum(total) / 1024:.0f} GiB")
    return ", ".join(parts)


def replica_details(replica: Replica) -> str:
    parts = [
        devices(replica) or (f"GPU {', '.join(replica.gpus)}" if replica.gpus else ""),
        f"{replica.restarts} restart{'s' * (replica.restarts > 1)}" if replica.restarts else "",
        replica.reason if replica.status is not Status.FAILED else "",  # a finding has it in full
    ]
    return " · ".join(filter(None, parts))


def parameters(values: dict[str, Any]) -> str:
    return listed([f"{name}={value!r:.60}" for name, value in values.items()])


def listed(items: list[str], most: int = MOST_LISTED) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(item[:100] for item in items[:most]) + more


def latest_metrics(snapshot: Snapshot) -> dict[str, str]:
    metrics = list((main_curves(snapshot) | snapshot.chief.metrics).items())[:MOST_LISTED]
    return {name: number(series.values[-1]) for name, series in metrics}


def main_curves(snapshot: Snapshot) -> dict[str, Series]:
    """`loss` and `val_loss`, or else the first metric that there is."""
    metrics = snapshot.chief.metrics
    names = [name for name in ("loss", "val_loss") if name in metrics] or list(metrics)[:1]
    return {name: metrics[name] for name in names}


def finite_points(series: Series, limit: int) -> list[tuple[int, float]]:
    return [point for point in series.thinned(limit) if math.isfinite(point[1])]


def most_telling_replica(snapshot: Snapshot) -> Replica:
    """Whose log to show."""
    return (snapshot.failure and snapshot.replica(snapshot.failure.replica)) or snapshot.chief


def is_fatal(snapshot: Snapshot, finding: Finding) -> bool:
    return snapshot.failure is not None and finding.message == snapshot.failure.message
