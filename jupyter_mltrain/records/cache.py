"""A saved snapshot, so that a long run opens without reading all its events again.

It is only a cache: one that is missing, of another version or damaged is ignored. It holds a line
of JSON and then the metrics' arrays, and no pickle, as looking at a run never runs its code.
"""

from __future__ import annotations

import contextlib
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..runtime import events
from ..runtime.events import Failure, Finding, Progress, Scaling, Speed, Split, Status, Usage
from ..runtime.files import write_atomically
from ..runtime.serialization import from_json, to_json
from .series import Series
from .snapshot import Artifact, Replica, Snapshot

_VERSION = f"6-{sys.byteorder}"  # raise the number when the fold changes


def save(path: Path, snapshot: Snapshot, offset: int) -> None:
    """Save a snapshot that stands for the first `offset` bytes of its run's events."""
    described = []
    arrays: list[Any] = []
    for replica in snapshot.replicas:
        for metric, series in replica.metrics.items():
            outline = series.outline().tolist()
            described.append((replica.name, metric, len(series.steps), series.attempt, outline))
            arrays += [series.steps, series.values]
    header = {
        "form": _VERSION,
        "offset": offset,
        "snapshot": _without_metrics_to_json(snapshot),
        "series": described,
    }
    with contextlib.ExitStack() as stack:  # an array cannot grow while it is viewed
        views = [stack.enter_context(memoryview(array)) for array in arrays]
        write_atomically(path, json.dumps(header).encode(), b"\n", *views)


def load(path: Path, events_file: Path) -> tuple[Snapshot, int] | None:
    """Return the saved snapshot and its offset, or None if there is none that can be used."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline())
            if header["form"] != _VERSION or header["offset"] > events_file.stat().st_size:
                return None
            snapshot = _snapshot_from_json(header["snapshot"])
            replicas = {replica.name: replica for replica in snapshot.replicas}
            for replica, metric, count, attempt, outline in header["series"]:
                series = Series(attempt=attempt, outline=outline)
                series.steps.fromfile(file, count)
                series.values.fromfile(file, count)
                replicas[replica].metrics[metric] = series
            return snapshot, header["offset"]
    except (OSError, EOFError, ValueError, TypeError, KeyError):
        return None


def _without_metrics_to_json(snapshot: Snapshot) -> dict[str, Any]:
    replicas = [replace(replica, metrics={}) for replica in snapshot.replicas]
    data: dict[str, Any] = to_json(replace(snapshot, replicas=replicas, shown=[]))
    data["shown"] = [events.to_json(event) for event in snapshot.shown]
    return data


def _replica_from_json(data: dict[str, Any]) -> Replica:
    typed: dict[str, Any] = {
        "status": Status(data["status"]),
        "speed": from_json(Speed, data["speed"]) if data["speed"] else None,
        "usage": from_json(Usage, data["usage"]) if data["usage"] else None,
    }
    return Replica(**data | typed)


def _snapshot_from_json(data: dict[str, Any]) -> Snapshot:
    typed: dict[str, Any] = {
        "status": Status(data["status"]),
        "replicas": [_replica_from_json(replica) for replica in data["replicas"]],
        "progress": from_json(Progress, data["progress"]) if data["progress"] else None,
        "split": Split(data["split"]) if data["split"] else None,
        "scaling": from_json(dict[str, Scaling], data["scaling"]),
        "failure": from_json(Failure, data["failure"]) if data["failure"] else None,
        "findings": from_json(list[Finding], data["findings"]),
        "blocking_findings": from_json(list[Finding], data["blocking_findings"]),
        "stall": from_json(Finding, data["stall"]) if data["stall"] else None,
        "artifacts": from_json(list[Artifact], data["artifacts"]),
        "shown": [events.from_json(event) for event in data["shown"]],
    }
    return Snapshot(**data | typed)
