"""Draws a run as plain text."""

from __future__ import annotations

from ..records.series import Series
from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot, Trial
from . import table, wording

_SPARKS = "▁▂▃▄▅▆▇█"
_BAR_WIDTH = 24
_LISTED_TRIALS = 10


def render(snapshot: Snapshot, log_tail: list[str]) -> str:
    """Return the text of a run, with these lines of its log."""
    elapsed = wording.duration(snapshot.elapsed)
    heading = f"{snapshot.name}  {wording.status(snapshot.status)}  {elapsed}  ({snapshot.engine})"
    if isinstance(snapshot, PipelineSnapshot):
        lines = _pipeline_lines(snapshot)
    elif isinstance(snapshot, SearchSnapshot):
        lines = _search_lines(snapshot)
    else:
        lines = _job_lines(snapshot)
    if snapshot.parameters:
        lines.append(f"Parameters: {wording.parameters(snapshot.parameters)}")
    if snapshot.artifacts:
        lines.append(f"Artifacts: {wording.artifacts(snapshot)}")
    for finding in wording.findings(snapshot, wording.MOST_LISTED):
        lines += [f"! {finding.message} [{finding.code}]", f"  {finding.hint}"]
    if log_tail:
        lines.append(f"Log of {wording.replica_to_show(snapshot).name}:")
        lines += [f"│ {line}" for line in log_tail]
    return "\n  ".join([heading, *lines])


def main_metrics(snapshot: Snapshot) -> str:
    """Return the numbers that stand for a run in a list, as in "loss=0.25 trials=6/8"."""
    numbers = wording.headline(snapshot)
    if isinstance(snapshot, SearchSnapshot):
        numbers["trials"] = f"{snapshot.ended_count}/{snapshot.planned}"
    if isinstance(snapshot, PipelineSnapshot):
        counts = wording.step_counts(snapshot)
        numbers["steps"] = f"{counts.pop('ran')}/{len(snapshot.steps)}"
        numbers |= {word.replace(" ", "-"): str(count) for word, count in counts.items() if count}
    return " ".join(f"{name}={value}" for name, value in numbers.items())


def aligned(rows: list[tuple[str, ...]]) -> list[str]:
    """Return a line for each row, padded so that the columns line up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _job_lines(snapshot: Snapshot) -> list[str]:
    lines = []
    width = max(len(replica.name) for replica in snapshot.replicas)
    for replica in snapshot.replicas:
        status = wording.status(replica.status)
        speed = wording.speed_and_shares(replica)
        details = wording.dotted([wording.replica_details(replica), speed])
        lines.append(f"{replica.name:{width}}  {status}  {details}".rstrip())
    if snapshot.split:
        lines.append(wording.split(snapshot))
    if snapshot.progress:
        lines.append(f"{_progress_bar(snapshot.progress.fraction)}  {wording.progress(snapshot)}")
    elif snapshot.reason:
        lines.append(snapshot.reason)
    curves = wording.main_curves(snapshot)
    latest = wording.latest_metrics(snapshot)
    width = max(map(len, latest), default=0)
    for name, value in latest.items():
        sparkline = _sparkline(curves[name]) if name in curves else ""
        lines.append(f"{name:{width}}  {value:9} {sparkline}".rstrip())
    return lines


def _pipeline_lines(state: PipelineSnapshot) -> list[str]:
    progress = f"{_progress_bar(state.fraction)}  {wording.pipeline_progress(state)}"
    lines = [progress, *aligned(wording.step_rows(state))]
    if state.chief.metrics:
        lines.append(f"Metrics: {wording.latest_metrics_line(state)}")
    return lines


def _search_lines(state: SearchSnapshot) -> list[str]:
    lines = [f"{_progress_bar(state.fraction)}  {wording.search_progress(state)}"]
    if state.best:
        lines.append(f"Best: {wording.best(state)}")
    listed = table.leading(state, _LISTED_TRIALS)
    if listed:
        lines += aligned(_trial_rows(state, listed))
    unlisted = len(state.trials) - len(listed)
    if unlisted:
        lines.append(wording.more_trials(state, unlisted))
    if state.importance:
        lines.append(f"Importance: {wording.importance(state)}")
    return lines


def _trial_rows(state: SearchSnapshot, trials: list[Trial]) -> list[tuple[str, ...]]:
    """Return the table of these trials, with any curves as sparklines before its last column."""
    rows = table.as_text(state, trials)
    metric = wording.curve_metric(trials)
    if not metric:
        return rows
    column = [f"{metric} by step"]
    column += [_sparkline(trial.curves.get(metric, Series()), width=16) for trial in trials]
    return [(*row[:-1], cell, row[-1]) for row, cell in zip(rows, column, strict=True)]


def _progress_bar(fraction: float) -> str:
    return ("━" * round(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "┄")


def _sparkline(series: Series, width: int = 40) -> str:
    # The difference of two halves cannot overflow.
    values = [value / 2 for _, value in wording.finite_points(series, width)]
    if not values:
        return ""
    low = min(values)
    span = (max(values) - low) or 1
    return "".join(_SPARKS[round((value - low) / span * (len(_SPARKS) - 1))] for value in values)
