"""A run as plain text."""

from __future__ import annotations

import datetime

from ..store.series import Series
from ..store.snapshot import Snapshot
from . import wording

LIST_HEADING = ("NAME", "STATUS", "CREATED", "TIME", "ENGINE", "REPLICAS", "METRICS")

_BARS = "▁▂▃▄▅▆▇█"
_BAR_WIDTH = 24


def render(snapshot: Snapshot, log_tail: list[str]) -> str:
    elapsed = wording.duration(snapshot.elapsed)
    lines = [f"{snapshot.name}  {wording.status(snapshot.status)}  {elapsed}  ({snapshot.engine})"]
    width = max(len(replica.name) for replica in snapshot.replicas)
    for replica in snapshot.replicas:
        status, details = wording.status(replica.status), wording.replica_details(replica)
        lines.append(f"  {replica.name:{width}}  {status}  {details}".rstrip())
    if snapshot.progress:
        filled = round(snapshot.progress.fraction * _BAR_WIDTH)
        lines.append(f"  {'━' * filled}{'┄' * (_BAR_WIDTH - filled)}  {wording.progress(snapshot)}")
    elif snapshot.reason:
        lines.append(f"  {snapshot.reason}")
    curves, latest = wording.main_curves(snapshot), wording.latest_metrics(snapshot)
    width = max(map(len, latest), default=0)
    for name, value in latest.items():
        spark = _sparkline(curves[name]) if name in curves else ""
        lines.append(f"  {name:{width}}  {value:9} {spark}".rstrip())
    if snapshot.parameters:
        lines.append(f"  Parameters: {wording.parameters(snapshot.parameters)}")
    if snapshot.artifacts:
        lines.append(f"  Artifacts: {wording.listed([a.name for a in snapshot.artifacts])}")
    for finding in snapshot.findings[-wording.MOST_LISTED :]:
        lines += [f"  ! {finding.message} [{finding.code}]", f"    {finding.hint}"]
    if log_tail:
        lines.append(f"  Log of {wording.most_telling_replica(snapshot).name}:")
        lines += [f"  │ {line}" for line in log_tail]
    return "\n".join(lines)


def list_row(snapshot: Snapshot) -> tuple[str, ...]:
    curves = wording.main_curves(snapshot).items()
    return (
        snapshot.name,
        wording.status(snapshot.status),
        f"{datetime.datetime.fromtimestamp(snapshot.created):%Y-%m-%d %H:%M}",
        wording.duration(snapshot.elapsed),
        snapshot.engine,
        str(len(snapshot.replicas)),
        " ".join(f"{name}={wording.number(series.values[-1])}" for name, series in curves),
    )


def _sparkline(series: Series) -> str:
    values = [value for _, value in wording.finite_points(series, 40)]
    if not values:
        return ""
    low, span = min(values), (max(values) - min(values)) or 1
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in values)
