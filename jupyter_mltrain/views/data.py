"""Describes a run as JSON, for `--json`."""

from __future__ import annotations

import datetime
import json
from dataclasses import asdict
from typing import Any

from ..records.plans import Plan
from ..records.snapshot import Artifact, Replica, Snapshot
from ..records.steps import Node, PipelineSnapshot, last_metrics
from ..records.trials import SearchSnapshot, Trial
from ..runtime import serialization, spaces
from . import wording
from .model import Failure


def summary(snapshot: Snapshot) -> dict[str, Any]:
    """Return what a list says of a run."""
    described = {
        "name": snapshot.name,
        "job": snapshot.job,
        "kind": snapshot.kind,
        "engine": snapshot.engine,
        "status": snapshot.status,
        "reason": snapshot.reason,
        "created": timestamp(snapshot.created),
        "started": timestamp(snapshot.started),
        "finished": timestamp(snapshot.finished),
        "parameters": snapshot.parameters,
        "metrics": last_metrics(snapshot),
        "failure": asdict(Failure.of(snapshot.failure)) if snapshot.failure else None,
    }
    if isinstance(snapshot, SearchSnapshot):
        return described | {"search": _search(snapshot)}
    if isinstance(snapshot, PipelineSnapshot):
        return described | {"steps": [_step(snapshot, node) for node in snapshot.steps]}
    return described


def details(snapshot: Snapshot) -> dict[str, Any]:
    """Return all that `mltrain show` says of a run."""
    has_parts = isinstance(snapshot, (SearchSnapshot, PipelineSnapshot))
    replicas = [] if has_parts else snapshot.replicas  # its trials or steps have them
    return {
        **summary(snapshot),
        "progress": asdict(snapshot.progress) if snapshot.progress else None,
        "split": snapshot.split,
        "split_reason": snapshot.split_reason,
        "replicas": [_replica(replica) for replica in replicas],
        "history": snapshot.chief.history,
        "findings": [asdict(finding) for finding in snapshot.findings],
        "artifacts": [_artifact(artifact) for artifact in snapshot.artifacts],
    }


def plan(planned: Plan, snapshot: Snapshot) -> dict[str, Any]:
    """Return the outline of a plan, with the way of splitting that the run has taken."""
    outline = planned.outline() | {"engine": snapshot.engine}
    if "split" in outline and snapshot.status.is_final:
        outline["split"] = None  # in case it has ended before any training
    if snapshot.split:
        outline |= {"split": snapshot.split.value, "split_reason": snapshot.split_reason}
    return outline


def trial(state: SearchSnapshot, row: Trial) -> dict[str, Any]:
    """Return what `mltrain trials` says of a trial."""
    return {
        "name": state.name_of(row),
        "number": row.number,
        "status": row.status,
        "value": row.value,
        "reason": row.reason,
        "metrics": row.metrics,
        "params": spaces.values_of(row.params),
        "started": timestamp(row.started),
        "finished": timestamp(row.finished),
    }


def scrap(name: str, snapshot: Snapshot) -> dict[str, Any]:
    """Return an output that scrapbook reads as data. A search's metrics are its best trial's."""
    plain = json.loads(dumps(summary(snapshot)))
    payload = {"name": name, "data": plain, "encoder": "json", "version": 1}
    return {"application/scrapbook.scrap.json+json": payload}


def dumps(data: Any) -> str:
    """Return strict JSON, in which NaN, infinity and objects of other types are text."""
    return json.dumps(_with_json_numbers(data), indent=2, allow_nan=False, default=repr)


def dumps_rows(rows: list[dict[str, Any]]) -> str:
    """Return a list as `dumps` does, but with a line for each row, which is far quicker."""
    encoder = json.JSONEncoder(allow_nan=False, default=repr)
    lines = []
    for row in rows:
        try:
            lines.append(encoder.encode(row))
        except ValueError:
            lines.append(encoder.encode(_with_json_numbers(row)))
    return "[\n" + ",\n".join(lines) + "\n]" if lines else "[]"


def timestamp(seconds: float | None) -> str | None:
    """Return a Unix time in the form of ISO 8601, in UTC."""
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="milliseconds")


def _artifact(artifact: Artifact) -> dict[str, Any]:
    """Return an artifact's fields. Only a series of images has `steps`."""
    return {name: value for name, value in asdict(artifact).items() if value is not None}


def _replica(replica: Replica) -> dict[str, Any]:
    described = {name: value for name, value in vars(replica).items() if name != "metrics"}
    measured = {"speed": replica.speed, "usage": replica.usage}
    return described | {name: asdict(each) if each else None for name, each in measured.items()}


def _step(state: PipelineSnapshot, node: Node) -> dict[str, Any]:
    return {
        "name": node.title,
        "run": f"{state.name}-{node.key}" if node.has_run else None,
        "after": wording.titles_before(state, node),
        "status": node.status,
        "reason": node.reason,
        "inputs": node.inputs,
        "outputs": node.outputs,
        "metrics": node.metrics,
        "cached": node.is_cached,
        "cache_reason": node.cache,
        "started": timestamp(node.started),
        "finished": timestamp(node.finished),
        "items": [_step(state, item) for item in state.items_of(node)],
    }


def _search(state: SearchSnapshot) -> dict[str, Any]:
    return {
        "objective": vars(state.search.objective),
        "algorithm": state.search.algorithm,
        "space": {name: str(dimension) for name, dimension in state.search.space.items()},
        "planned": state.planned,
        "counts": {status: count for status, count in state.counts.items() if count > 0},
        "best": trial(state, state.best) if state.best else None,
        "importance": state.importance,
    }


def _with_json_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_json_numbers(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_with_json_numbers(item) for item in value]
    if isinstance(value, float):
        return serialization.json_number(value)
    return value
