"""A run as JSON, for `--json`."""

from __future__ import annotations

import datetime
import json
from dataclasses import asdict
from typing import Any

from ..runtime import wire
from ..store.snapshot import Snapshot


def summary(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "name": snapshot.name,
        "job": snapshot.job,
        "kind": snapshot.kind,
        "engine": snapshot.engine,
        "status": snapshot.status,
        "reason": snapshot.reason,
        **{name: _moment(getattr(snapshot, name)) for name in ("created", "started", "finished")},
        "parameters": snapshot.parameters,
        "metrics": {name: series.values[-1] for name, series in snapshot.chief.metrics.items()},
        "failure": snapshot.failure and asdict(snapshot.failure),
    }


def details(snapshot: Snapshot) -> dict[str, Any]:
    return {
        **summary(snapshot),
        "progress": snapshot.progress and asdict(snapshot.progress),
        "replicas": [
            {name: value for name, value in vars(replica).items() if name != "metrics"}
            for replica in snapshot.replicas
        ],
        "history": snapshot.chief.history,
        "findings": [asdict(finding) for finding in snapshot.findings],
        "artifacts": [asdict(artifact) for artifact in snapshot.artifacts],
    }


def dumps(data: Any) -> str:
    return json.dumps(_finite(data), indent=2, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    return wire.number(value) if isinstance(value, float) else value


def _moment(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="milliseconds")
