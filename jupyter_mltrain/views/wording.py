"""Holds the phrases that every view shares, and their choices of what to show."""

from __future__ import annotations

import collections
import math
import re
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..records.series import Series
from ..records.snapshot import Replica, Snapshot
from ..records.steps import EACH, Node, PipelineSnapshot
from ..records.trials import SearchSnapshot, Trial
from ..runtime import units
from ..runtime.events import Failure, Finding, Progress, Split, Status
from ..runtime.spaces import value_of
from . import metric_names, names, usage

LOG_LINES = 8
MOST_LISTED = 20
_STEP_ROWS = 30
_NOT_STARTED = "Not started"
_LONGEST_PARAMETER = 60
_LONGEST_NOTE = 30
_FAILED_PART = re.compile(r"^(The step `.*?`|[^:]*Trial \d+ \(.*?\)) failed: ")
_RAISING_REPLICA = re.compile(r"\b[a-z]+-\d+ raised ")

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
_SPLITS = {
    Split.BATCH: "Each worker runs the step on its own rows of the batch",
    Split.CALL: "The step sees the whole batch, and the workers share the model's calls",
    Split.NONE: "Every worker computes the whole batch",
}


# Values.


def status(value: Status) -> str:
    return f"{ICONS[value]} {value}"


def duration(seconds: float) -> str:
    """Return a time such as "45s", "2m 05s" or "1h 30m"."""
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    if minutes:
        return f"{minutes}m {whole_seconds:02}s"
    return f"{whole_seconds}s"


def number(value: float) -> str:
    return units.number(value)


def rate(per_second: float, noun: str) -> str:
    """Return a phrase such as "1,234 rows/s" or "0.25 steps/s"."""
    amount = f"{per_second:,.0f}" if per_second >= 10 else f"{per_second:.2g}"
    return f"{amount} {noun}/s"


def counted(count: int, noun: str) -> str:
    """Return a phrase such as "1 trial" or "1,200 trials"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def shortened(text: str, length: int) -> str:
    """Return the text as one line of at most this length."""
    line = " ".join(text.split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def listed(items: list[str], most: int = MOST_LISTED) -> str:
    """Join the first items with commas, and say how many more there are."""
    text = ", ".join(item[:100] for item in items[:most])
    if len(items) > most:
        text += f" and {len(items) - most} more"
    return text


def quoted(names: list[str], most: int = MOST_LISTED) -> str:
    """Join the first names with commas, each marked as code."""
    return listed([f"`{name[:90]}`" for name in names], most)


def dotted(parts: list[str]) -> str:
    """Join the parts that are not empty, with a dot between them."""
    return " · ".join(part for part in parts if part)


# Any run.


def parameters(values: dict[str, Any]) -> str:
    return listed([f"{name}={value!r:.60}" for name, value in values.items()])


def artifacts(snapshot: Snapshot) -> str:
    return listed([artifact.name for artifact in snapshot.artifacts])


def headline(snapshot: Snapshot) -> dict[str, str]:
    """Return the numbers that stand for a run in a list, by metric."""
    if not isinstance(snapshot, SearchSnapshot):
        curves = main_curves(snapshot)
        if isinstance(snapshot, PipelineSnapshot):  # its last step that logs says how it went
            curves |= _last_steps_metric(snapshot, besides=curves)
        return {name: number(series.values[-1]) for name, series in curves.items()}
    if not snapshot.best:
        return {}
    return {snapshot.search.objective.metric: number(snapshot.best.value or 0)}


def activity(run: Snapshot) -> str:
    """Return what a trial or a step is doing, or why it has failed, for its row or its node."""
    if run.status.is_final:
        return run.failure.message if run.failure else ""
    if run.blocking_findings:
        return run.blocking_findings[0].message
    if isinstance(run, SearchSnapshot):
        return trials_done(run)
    return epoch(run.progress) if run.progress else run.reason


def is_fatal(snapshot: Snapshot, finding: Finding) -> bool:
    """Tell whether the finding is one with which the run, or one of its steps, has failed."""
    return any(finding.message == failure.message for failure in failures(snapshot))


def failures(snapshot: Snapshot) -> list[Failure]:
    """Return the failure of a run, and then those of its other steps that have failed."""
    own = [snapshot.failure] if snapshot.failure else []
    if not isinstance(snapshot, PipelineSnapshot):
        return own
    of_steps = [
        replace(node.failure, message=step_failure(node))
        for node in sorted(snapshot.steps, key=lambda node: node.finished or 0)
        if node.failure and node.status is Status.FAILED
    ]
    return own + [each for each in of_steps if not (own and own[0].quotes(each))]


def findings(snapshot: Snapshot, most: int | None = None) -> list[Finding]:
    """Return the errors, and then the other findings. Of too many of those, the latest are kept."""
    errors = {failure.message: failure.as_finding() for failure in failures(snapshot)}
    others = [finding for finding in snapshot.findings if finding.message not in errors]
    errors |= {each.message: each for each in snapshot.findings if each.message in errors}
    if most is not None:
        others = others[max(len(errors) + len(others) - most, 0) :]
    return [*errors.values(), *others][:most]


def cause(message: str) -> str:
    """Return a failure's message without where it happened, for a row that has little room."""
    return _RAISING_REPLICA.sub("", _FAILED_PART.sub("", message), count=1)


# Jobs.


def epoch(at: Progress) -> str:
    return f"Epoch {at.epoch}/{at.epochs}"


def progress(snapshot: Snapshot) -> str:
    """Return how far a job's training has got, or else why the job waits."""
    at = snapshot.progress
    if at is None:
        return snapshot.reason
    parts = [epoch(at)]
    if not snapshot.status.is_final:
        if at.step is not None:
            parts.append(f"step {at.step}/{at.steps or '?'}")
        if at.seconds_left is not None and at.fraction < 1:
            parts.append(f"{duration(at.seconds_left)} left")
    return dotted(parts)


def devices(replica: Replica) -> str:
    """Return a phrase such as "2 x NVIDIA A100, 87% busy, 61.2/80 GiB"."""
    if not replica.devices:
        return ""
    count = len(replica.devices)
    models = " and ".join(dict.fromkeys(device["model"] for device in replica.devices))
    parts = [f"{count} x {models}" if count > 1 else models]
    if replica.status is Status.RUNNING:
        percent = [device["percent"] for device in replica.devices]
        used = [device["used"] for device in replica.devices]
        total = [device["total"] for device in replica.devices]
        if None not in percent:
            parts.append(f"{sum(percent) / count:.0f}% busy")
        if None not in used and None not in total:
            parts.append(f"{sum(used) / 1024:.1f}/{sum(total) / 1024:.0f} GiB")
    return ", ".join(parts)


def replica_details(replica: Replica) -> str:
    """Return a replica's GPUs, CPU and memory, its restarts and the reason for its status."""
    parts = []
    if replica.devices:
        parts.append(devices(replica))
    elif replica.gpus:
        parts.append(f"GPU {', '.join(replica.gpus)}")
    parts.append(usage.text(replica))
    if replica.restarts:
        parts.append(counted(replica.restarts, "restart"))
    if replica.status is not Status.FAILED:  # a finding has that reason in full
        parts.append(replica.reason)
    return dotted(parts)


def speed(replica: Replica) -> str:
    """Return a replica's rows a second, or its steps where the rows are not known."""
    measured = replica.speed
    if measured is None:
        return ""
    if measured.rows_per_second is None:
        return rate(measured.steps_per_second, "steps")
    return rate(measured.rows_per_second, "rows")


def speed_and_shares(replica: Replica) -> str:
    """Return a phrase such as "1,234 rows/s · input 5%, compute 80%, exchange 15%"."""
    shares = vars(replica.speed.shares) if replica.speed and replica.speed.shares else {}
    parts = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
    return dotted([speed(replica), parts])


def split(snapshot: Snapshot) -> str:
    """Return a sentence on how the workers share a step and why, or "" if they share none."""
    if snapshot.split is None:
        return ""
    because = f", because {snapshot.split_reason}" if snapshot.split_reason else ""
    return f"{_SPLITS[snapshot.split]}{because}."


def replica_to_show(snapshot: Snapshot) -> Replica:
    """Return the replica whose log says most: the one that has failed, or else the chief."""
    culprit = snapshot.replica(snapshot.failure.replica) if snapshot.failure else None
    return culprit or snapshot.chief


def main_curves(snapshot: Snapshot) -> dict[str, Series]:
    """Return the loss of training and of validation, or else the first metric and its twin."""
    metrics = snapshot.chief.metrics
    return {name: metrics[name] for name in metric_names.main(metrics)}


def latest_metrics(snapshot: Snapshot) -> dict[str, str]:
    """Return the last values of the chief's first metrics, with the main ones in front."""
    metrics = main_curves(snapshot) | snapshot.chief.metrics
    return {name: number(metrics[name].values[-1]) for name in list(metrics)[:MOST_LISTED]}


def finite_points(series: Series, limit: int) -> list[tuple[int, float]]:
    """Return about `limit` points of a curve, less those that cannot be drawn."""
    return [(step, value) for step, value in series.thinned(limit) if math.isfinite(value)]


# Searches.


def parameter(text: str) -> str:
    """Return a short form of one of a trial's parameters, from its `repr`."""
    return shortened(_whole_parameter(text), _LONGEST_PARAMETER)


def parameter_values(texts: Iterable[str], length: int = 30) -> dict[str, str]:
    """Return, by `repr`, short forms of a parameter's values that keep what differs."""
    whole = {text: _whole_parameter(text) for text in texts}
    short = names.shortened(whole.values(), length)
    return {text: short[value] for text, value in whole.items()}


def _whole_parameter(text: str) -> str:
    value = value_of(text)
    return number(value) if isinstance(value, float) else str(value)[:300]


def point(trial: Trial) -> str:
    return listed([f"{name}={parameter(text)}" for name, text in trial.params.items()])


def trial_failure(trial: Trial) -> str:
    message = trial.failure.message if trial.failure else None
    return f"Trial {trial.number} ({point(trial)}) failed: {message}"


def trials_done(state: SearchSnapshot) -> str:
    return f"{state.ended_count:,} of {counted(state.planned, 'trial')}"


def more_trials(state: SearchSnapshot, count: int) -> str:
    return f"`mltrain trials {state.name}` lists {count:,} more."


def search_progress(state: SearchSnapshot) -> str:
    """Return how many trials have each status, and what the search is after."""
    counts = [f"{state.counts[each]:,} {each.lower()}" for each in Status if state.counts[each]]
    aim = f"{state.search.algorithm}, to {state.search.objective}"
    return dotted([trials_done(state), ", ".join(counts), aim, state.reason])


def best(state: SearchSnapshot) -> str:
    """Return the value, number and parameters of the best trial, or "" while there is none."""
    trial = state.best
    if trial is None:
        return ""
    metric = state.search.objective.metric
    return f"{metric} {number(trial.value or 0)} in trial {trial.number}: {point(trial)}"


def importance(state: SearchSnapshot) -> str:
    return listed([f"{name} {share:.0%}" for name, share in state.importance.items()])


def curve_metric(trials: list[Trial]) -> str | None:
    """Return the first metric of which some trial has more than one value."""
    for trial in trials:
        for name, series in trial.curves.items():
            if len(series.values) > 1:
                return name
    return None


# Pipelines.


def step_counts(state: PipelineSnapshot) -> dict[str, int]:
    """Return how many steps have run or been reused, were skipped, and ended without starting."""
    states = collections.Counter(node_state(node) for node in state.steps)
    skipped = states[Status.SKIPPED]
    unstarted = states[_NOT_STARTED]
    return {
        "ran": state.ended_count - skipped - unstarted,
        "skipped": skipped,
        "not started": unstarted,
    }


def steps_done(state: PipelineSnapshot) -> str:
    """Return a phrase such as "2 of 4 steps, 1 skipped, 1 not started"."""
    counts = step_counts(state)
    others = [f"{counts[word]:,} {word}" for word in ("skipped", "not started") if counts[word]]
    return ", ".join([_steps_run(state), *others])


def _steps_run(state: PipelineSnapshot) -> str:
    return f"{step_counts(state)['ran']:,} of {counted(len(state.steps), 'step')}"


def _last_steps_metric(state: PipelineSnapshot, besides: dict[str, Series]) -> dict[str, Series]:
    """Return the first metric of the last step that has any, unless it has one of `besides`."""
    nodes = [node for step in state.steps for node in state.runs_of(step) if node.metrics]
    if not nodes or not besides.keys().isdisjoint(nodes[-1].metrics):
        return {}
    name = next(iter(nodes[-1].metrics))
    return {name: state.chief.metrics[name]}


def latest_metrics_line(snapshot: Snapshot) -> str:
    """Return a phrase such as "loss 0.12, auc 0.93"."""
    return ", ".join(f"{name} {value}" for name, value in latest_metrics(snapshot).items())


def pipeline_progress(state: PipelineSnapshot) -> str:
    """Return how many steps are in each state."""
    counts = collections.Counter(node_state(node).lower() for node in state.steps)
    by_state = ", ".join(f"{count:,} {word}" for word, count in counts.items())
    return dotted([_steps_run(state), by_state, state.reason])


def step_rows(state: PipelineSnapshot) -> list[tuple[str, ...]]:
    """Return a heading and a row for each step. Of very many, failed and running ones are kept."""
    steps = state.steps
    shown = urgent_steps(state, _STEP_ROWS)
    titles = names.shortened((node.title for node in shown), 40)
    rows = [_step_row(state, node, titles[node.title]) for node in shown]
    if len(steps) > len(rows):
        rows.append((f"{len(steps) - len(rows):,} more", "", "", "", ""))
    return [("Step", "Status", "Time", "After", "Why"), *rows]


def urgent_steps(state: PipelineSnapshot, most: int) -> list[Node]:
    """Return at most so many steps, in order: those that have failed or run, and the first."""
    steps = state.steps
    urgent = (Status.FAILED, Status.RUNNING)
    urgent_first = sorted(steps, key=lambda node: node.status not in urgent)
    shown = {node.key for node in urgent_first[:most]}
    return [node for node in steps if node.key in shown]


def step_failure(node: Node) -> str:
    return f"The step `{node.title}` failed: {node.reason}"


def _step_row(state: PipelineSnapshot, node: Node, title: str) -> tuple[str, ...]:
    taken = ""
    if node.started and not node.is_cached:
        taken = duration((node.finished or time.time()) - node.started)
    return (
        title,
        f"{ICONS[node.status]} {node_state(node)}",
        taken,
        listed(titles_before(state, node), 3),
        shortened(cause(node.reason) or node.cache, 110),
    )


def titles_before(state: PipelineSnapshot, node: Node) -> list[str]:
    """Return the titles of the steps that a node comes after."""
    return [state.nodes[key].title for key in node.after if key in state.nodes]


def node_state(node: Node) -> str:
    if node.status is Status.STOPPED and not node.started:
        return _NOT_STARTED
    return "Cached" if node.is_cached else node.status


def node_note(state: PipelineSnapshot, node: Node) -> str:
    """Return the line under a node's title in a graph."""
    taken = ""
    if node.started and node.finished and not node.is_cached:
        taken = duration(node.finished - node.started)
    if items := state.items_of(node):
        return dotted([_items_done(node, items), taken])
    if node.kind == EACH and node.status is Status.SUCCEEDED:
        return "No items"
    if node.status is Status.RUNNING and node.reason:
        return shortened(node.reason, _LONGEST_NOTE)
    if node.key in state.conditions and not node.started:
        return shortened(f"{node_state(node)} · if {state.conditions[node.key]}", _LONGEST_NOTE)
    return dotted([node_state(node), taken])


def _items_done(step: Node, items: list[Node]) -> str:
    """Return a phrase such as "1 of 3 failed", or "2 of 5 done, 1 failed" while items are left."""
    counts = collections.Counter(item.status for item in items)
    if step.status.is_final:
        # A pipeline that is stopped does not sum up the items, so one may have failed.
        status = Status.FAILED if counts[Status.FAILED] else step.status
        word = "cached" if step.is_cached else status.lower()
        return f"{counts[status]:,} of {len(items):,} {word}"
    done = f"{sum(item.status.is_final for item in items):,} of {len(items):,} done"
    return f"{done}, {counts[Status.FAILED]:,} failed" if counts[Status.FAILED] else done
