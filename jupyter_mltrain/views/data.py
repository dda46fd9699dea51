"""A run as JSON, for `--json`."""

from __future__ import annotations

import datetime
import json
from dataclasses import asdict
from typing import Any

from ..records.snapshot import Snapshot
from ..records.steps import Node, PipelineSnapshot
from ..records.trials import SearchSnapshot, Trial
from ..runtime import serialization, spaces
from .model import Failure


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
        "failure": asdict(Failure.of(snapshot.failure)) if snapshot.failure else None,
        **({"search": _search(snapshot)} if isinstance(snapshot, SearchSnapshot) else {}),
        **({"steps": _steps(snapshot)} if isinstance(snapshot, PipelineSnapshot) else {}),
    }


def trial(state: SearchSnapshot, row: Trial) -> dict[str, Any]:
    return {
        "name": state.name_of(row),
        **{name: getattr(row, name) for name in ("number", "status", "value", "reason", "metrics")},
        "params": spaces.values_of(row.params),
        "started": _moment(row.started),
        "finished": _moment(row.finished),
    }


def _steps(state: PipelineSnapshot) -> list[dict[str, Any]]:
    def described(node: Node) -> dict[str, Any]:
        return {
            "name": node.title,
            "run": f"{state.name}-{node.key}" if node.has_run else None,
            "after": [state.nodes[key].title for key in node.after if key in state.nodes],
            **{name: getattr(node, name) for name in ("status", "reason", "inputs", "outputs")},
            "cached": node.is_cached,
            "cache_reason": node.cache,
            "started": _moment(node.started),
            "finished": _moment(node.finished),
            "items": list(map(described, state.items_of(node))),
        }

    return list(map(described, state.steps))


def _search(state: SearchSnapshot) -> dict[str, Any]:
    return {
        "objective": vars(state.search.objective),
        "algorithm": state.search.algorithm,
        "space": {name: str(dimension) for name, dimension in state.search.space.items()},
        "planned": state.planned,
        "counts": dict(+state.counts),
        "best": state.best and trial(state, state.best),
        "importance": state.importance,
    }


def details(snapshot: Snapshot) -> dict[str, Any]:
    return {
        **summary(snapshot),
        "progress": snapshot.progress and asdict(snapshot.progress),
        "replicas": [
            {name: value for name, value in vars(replica).items() if name != "metrics"}
            for replica in snapshot.replicas
            if type(snapshot) is Snapshot  # or else its parts have them
        ],
        "history": snapshot.chief.history,
        "findings": [asdict(finding) for finding in snapshot.findings],
        "artifacts": [asdict(artifact) for artifact in snapshot.artifacts],
    }


def scrap(name: str, snapshot: Snapshot) -> dict[str, Any]:
    """A cell's output that scrapbook reads as data. A search's metrics are its best trial's."""
    best = snapshot.best if isinstance(snapshot, SearchSnapshot) else None
    told = json.loads(dumps(summary(snapshot) | ({"metrics": best.metrics} if best else {})))
    payload = {"name": name, "data": told, "encoder": "json", "version": 1}
    return {"application/scrapbook.scrap.json+json": payload}


def dumps(data: Any) -> str:
    return json.dumps(_finite(data), indent=2, allow_nan=False, default=repr)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    return serialization.json_number(value) if isinstance(value, float) else value


def _moment(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="milliseconds")
