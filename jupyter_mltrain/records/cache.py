"""A saved snapshot, so that a long run opens without reading all its events again.

It is only a cache: one that is missing, stale in form or damaged is ignored. It holds a line of
JSON and then the metrics' arrays, and no pickle, as looking at a run never runs its code.
"""

from __future__ import annotations

import contextlib
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..runtime.files import write_atomically
from .series import Series
from .snapshot import Artifact, Failure, Finding, Progress, Replica, Snapshot, Status

_FORM = f"3-{sys.byteorder}"  # raise the number when the fold changes


def save(path: Path, snapshot: Snapshot, offset: int) -> None:
    """`offset` is how many bytes of events the snapshot stands for."""
    bare = replace(snapshot, replicas=[replace(r, metrics={}) for r in snapshot.replicas], shown=[])
    every = [(r.name, name, s) for r in snapshot.replicas for name, s in r.metrics.items()]
    header = {
        "form": _FORM,
        "offset": offset,
        "snapshot": asdict(bare) | {"shown": snapshot.shown},
        "series": [
            (replica, name, len(s.steps), s.attempt, s.outline().tolist())
            for replica, name, s in every
        ],
    }
    with contextlib.ExitStack() as views:  # an array cannot grow while it is viewed
        arrays = (part for _, _, series in every for part in (series.steps, series.values))
        parts = [views.enter_context(memoryview(part)) for part in arrays]
        write_atomically(path, json.dumps(header).encode(), b"\n", *parts)


def load(path: Path, events_file: Path) -> tuple[Snapshot, int] | None:
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline())
            if header["form"] != _FORM or header["offset"] > events_file.stat().st_size:
                return None
            snapshot = _revive(Snapshot(**header["snapshot"]))
            metrics = {replica.name: replica.metrics for replica in snapshot.replicas}
            for replica, name, count, attempt, outline in header["series"]:
                series = metrics[replica][name] = Series(attempt=attempt, outline=outline)
                series.steps.fromfile(file, count)
                series.values.fromfile(file, count)
            return snapshot, header["offset"]
    except (OSError, EOFError, ValueError, TypeError, KeyError):
        return None


def _revive(raw: Any) -> Snapshot:
    """Give the parts that JSON left as dicts their types back."""
    snapshot: Snapshot = replace(
        raw,
        status=Status(raw.status),
        replicas=[Replica(**{**r, "status": Status(r["status"])}) for r in raw.replicas],
        progress=raw.progress and Progress(**raw.progress),
        failure=raw.failure and Failure(**raw.failure),
        findings=[Finding(**finding) for finding in raw.findings],
        blocking_findings=[Finding(**finding) for finding in raw.blocking_findings],
        artifacts=[Artifact(**artifact) for artifact in raw.artifacts],
    )
    return snapshot
