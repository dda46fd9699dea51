"""Phrases and choices that every view shares."""

from __future__ import annotations

import math
from typing import Any

from ..store.series import Series
from ..store.snapshot import Finding, Replica, Snapshot, Status

LOG_LINES, MOST_LISTED = 8, 20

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


def progress(snapshot: Snapshot) -> str:
    at = snapshot.progress
    if at is None:
        return snapshot.reason
    parts = [f"Epoch {at.epoch}/{at.epochs}"]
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


def listed(items: list[str]) -> str:
    more = f" and {len(items) - MOST_LISTED} more" if len(items) > MOST_LISTED else ""
    return ", ".join(item[:100] for item in items[:MOST_LISTED]) + more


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
