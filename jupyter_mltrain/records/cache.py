"""A saved snapshot, so that a long run opens without reading all its events again.

It is only a cache: one that is missing, of another version or damaged is ignored. It holds a line
of JSON and then the metrics' arrays, and no pickle, as looking at a run never runs its code.
"""

from __future__ import annotations

import json
import sys
from array import array
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..runtime import events
from ..runtime.events import Failure, Finding, Progress, Scaling, Speed, Split, Status, Usage
from ..runtime.files import write_atomically_from
from ..runtime.serialization import from_json, to_json
from .paged_array import PAGE, PagedArray
from .series import Series
from .snapshot import Artifact, Replica, Snapshot

_VERSION = f"7-{sys.byteorder}"  # raise the number when the fold changes


def save(path: Path, snapshot: Snapshot, offset: int) -> None:
    """Save a snapshot that stands for the first `offset` bytes of its run's events."""
    described = []
    arrays: list[Any] = []
    for replica in snapshot.replicas:
        for metric, series in replica.metrics.items():
            counts = (len(series.steps), len(series.times))
            facts = (series.attempt, series.counts_epochs, series.outline().tolist())
            described.append((replica.name, metric, *counts, *facts))
            arrays += [series.steps, series.values, series.times]
    header = {
        "form": _VERSION,
        "offset": offset,
        "snapshot": _without_metrics_to_json(snapshot),
        "series": described,
    }

    def parts() -> Iterator[bytes]:
        yield json.dumps(header).encode() + b"\n"
        for items in arrays:
            for start in range(0, len(items), PAGE):
                yield items[start : start + PAGE].tobytes()

    write_atomically_from(path, parts)


def page_out(snapshot: Snapshot, folder: Path) -> None:
    """Move long curves to files in this folder. They can then be added to and saved, not drawn."""
    for replica in snapshot.replicas:
        for series in replica.metrics.values():
            if isinstance(series.steps, array) and len(series.steps) > PAGE:
                for name in ("steps", "values", "times"):
                    setattr(series, name, PagedArray(getattr(series, name), folder))


def load(path: Path, events_file: Path) -> tuple[Snapshot, int] | None:
    """Return the saved snapshot and its offset, or None if there is none that can be used."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline())
            if header["form"] != _VERSION or header["offset"] > events_file.stat().st_size:
                return None
            snapshot = _snapshot_from_json(header["snapshot"])
            replicas = {replica.name: replica for replica in snapshot.replicas}
            for replica, metric, count, timed, attempt, counts_epochs, outline in header["series"]:
                series = Series(attempt=attempt, outline=outline)
                series.counts_epochs = counts_epochs
                series.steps.fromfile(file, count)
                series.values.fromfile(file, count)
                series.times.fromfile(file, timed)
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
