"""A run as plain text."""

from __future__ import annotations

import datetime

from ..config.pipeline import PIPELINE
from ..records.series import Series
from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from . import table, wording

LIST_HEADING = ("NAME", "STATUS", "CREATED", "TIME", "ENGINE", "REPLICAS", "METRICS")

_BARS = "▁▂▃▄▅▆▇█"
_BAR_WIDTH, _TRIALS = 24, 10


def render(snapshot: Snapshot, log_tail: list[str]) -> str:
    elapsed = wording.duration(snapshot.elapsed)
    head = f"{snapshot.name}  {wording.status(snapshot.status)}  {elapsed}  ({snapshot.engine})"
    if isinstance(snapshot, PipelineSnapshot):
        lines = [f"{_bar(snapshot.fraction)}  {wording.pipeline_progress(snapshot)}"]
        lines += aligned(wording.step_rows(snapshot))
    else:
        lines = _search(snapshot) if isinstance(snapshot, SearchSnapshot) else _job(snapshot)
    if snapshot.parameters:
        lines.append(f"Parameters: {wording.parameters(snapshot.parameters)}")
    if snapshot.artifacts:
        lines.append(f"Artifacts: {wording.listed([a.name for a in snapshot.artifacts])}")
    for finding in snapshot.findings[-wording.MOST_LISTED :]:
        lines += [f"! {finding.message} [{finding.code}]", f"  {finding.hint}"]
    if log_tail:
        lines.append(f"Log of {wording.most_telling_replica(snapshot).name}:")
        lines += [f"│ {line}" for line in log_tail]
    return "\n  ".join([head, *lines])


def aligned(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _job(snapshot: Snapshot) -> list[str]:
    lines, width = [], max(len(replica.name) for replica in snapshot.replicas)
    for replica in snapshot.replicas:
        status, details = wording.status(replica.status), wording.replica_details(replica)
        lines.append(f"{replica.name:{width}}  {status}  {details}".rstrip())
    if snapshot.progress:
        lines.append(f"{_bar(snapshot.progress.fraction)}  {wording.progress(snapshot)}")
    elif snapshot.reason:
        lines.append(snapshot.reason)
    curves, latest = wording.main_curves(snapshot), wording.latest_metrics(snapshot)
    width = max(map(len, latest), default=0)
    for name, value in latest.items():
        spark = _sparkline(curves[name]) if name in curves else ""
        lines.append(f"{name:{width}}  {value:9} {spark}".rstrip())
    return lines


def _search(state: SearchSnapshot) -> list[str]:
    lines = [f"{_bar(state.fraction)}  {wording.search_progress(state)}"]
    if state.best:
        lines.append(f"Best: {wording.best(state)}")
    if shown := table.leading(state, _TRIALS):
        metric, rows = wording.curve_metric(shown), table.as_text(state, shown)
        if metric:
            sparks = (_sparkline(trial.curves.get(metric, Series()), 16) for trial in shown)
            curves = zip(rows, [f"{metric} by step", *sparks], strict=True)
            rows = [(*row[:-1], curve, row[-1]) for row, curve in curves]
        lines += aligned(rows)
    if more := len(state.trials) - len(shown):
        lines.append(f"`mltrain trials {state.name}` lists {more:,} more.")
    if state.importance:
        shares = [f"{name} {share:.0%}" for name, share in state.importance.items()]
        lines.append(f"Importance: {wording.listed(shares)}")
    return lines


def _bar(fraction: float) -> str:
    return ("━" * round(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "┄")


def list_row(snapshot: Snapshot) -> tuple[str, ...]:
    numbers = wording.headline(snapshot)
    if isinstance(snapshot, SearchSnapshot):
        numbers["trials"] = f"{snapshot.ended_count}/{snapshot.planned}"
    if isinstance(snapshot, PipelineSnapshot):
        numbers["steps"] = f"{snapshot.ended_count}/{len(snapshot.steps)}"
    return (
        snapshot.name,
        wording.status(snapshot.status),
        f"{datetime.datetime.fromtimestamp(snapshot.created):%Y-%m-%d %H:%M}",
        wording.duration(snapshot.elapsed),
        snapshot.engine,
        "" if snapshot.kind == PIPELINE else str(len(snapshot.replicas)),
        " ".join(f"{name}={value}" for name, value in numbers.items()),
    )


def _sparkline(series: Series, width: int = 40) -> str:
    values = [value / 2 for _, value in wording.finite_points(series, width)]  # no span overflows
    if not values:
        return ""
    low, span = min(values), (max(values) - min(values)) or 1
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in values)
