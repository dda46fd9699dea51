"""What the lists know of each run. That of an ended run is stored, so that long lists are quick."""

from __future__ import annotations

import contextlib
import json
import math
import os
from dataclasses import dataclass
from typing import Any

from ..config.pipeline import PIPELINE
from ..errors import Error
from ..records import disk, steps, tags
from ..records.folder import EventReader, Record, RunFolder
from ..records.home import Home
from ..records.snapshot import Snapshot
from ..records.steps import Node, PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime import spaces
from ..runtime.events import Status
from ..runtime.files import write_atomically
from . import browser, data, text, wording
from .model import RunSummary

_VERSION = 2  # raise it when a row changes, and every stored one is made again


@dataclass
class RunRow:
    """One run of a list."""

    summary: RunSummary  # what the panel shows
    described: dict[str, Any]  # what `--json` prints, but for the tags and the size
    started: float | None
    replicas: int | None
    main_metrics: str

    def as_json(self) -> dict[str, Any]:
        return self.described | {"tags": self.summary.tags, "size": self.summary.size}


def of(home: Home, folder: RunFolder, record: Record, snapshot: Snapshot) -> RunRow:
    """Return the row of a run in the home folder."""
    summary = summary_of(home, folder, record, snapshot)
    summary.size = disk.run_size(home, folder)
    row = _row(summary, snapshot)
    metrics = last_metrics(folder, snapshot)
    row.described |= {
        "description": record.description,
        "parameters": parameters(snapshot),
        "metrics": metrics,
    }
    last = next(reversed(metrics), None)
    if record.is_pipeline and last and last not in wording.headline(snapshot):
        row.main_metrics = f"{last}={wording.number(metrics[last])} {row.main_metrics}"
    return row


def summary_of(home: Home, folder: RunFolder, record: Record, snapshot: Snapshot) -> RunSummary:
    """Return what the panel shows of a run, but for its size, which is slow to measure."""
    summary = browser.summary(record, snapshot, is_own=not home.adopted_here(record))
    summary.tags = tags.of(folder, record)
    summary.description = record.description
    summary.schedule = record.schedule
    return summary


def of_damaged(summary: RunSummary) -> RunRow:
    """Return the row of a run that cannot be read."""
    described: dict[str, Any] = {"kind": "", "description": None, "parameters": {}, "metrics": {}}
    return RunRow(summary, described | {"failure": {"message": summary.headline}}, None, None, "")


def of_remote(snapshot: Snapshot) -> RunRow:
    """Return the row of a run that is only on a cluster."""
    return _row(browser.remote_summary(snapshot), snapshot)


def _row(summary: RunSummary, snapshot: Snapshot) -> RunRow:
    replicas = None if snapshot.kind == PIPELINE else len(snapshot.replicas)
    described = data.summary(snapshot) | {"description": None}
    return RunRow(summary, described, snapshot.started, replicas, text.main_metrics(snapshot))


def save(folder: RunFolder, row: RunRow, record_size: int) -> None:
    """Store the row of an ended run. It stands for the record only while that has this size."""
    stored = vars(row) | {"summary": vars(row.summary), "form": [_VERSION, record_size]}
    write_atomically(folder.summary_file, json.dumps(stored, default=repr).encode())


def load(home: Home, name: str) -> RunRow | None:
    """Return the stored row of a run, or None if it has none that can be used."""
    folder = f"{home.runs}/{name}"  # with thousands of runs, `Path` takes most of the time
    try:
        with open(f"{folder}/summary.json", "rb", buffering=0) as file:  # noqa: PTH123
            stored = json.loads(file.read().decode())
        if stored.pop("form") != [_VERSION, os.stat(f"{folder}/run.json").st_size]:  # noqa: PTH116
            return None
        row = RunRow(**stored | {"summary": RunSummary(**stored["summary"])})
        row.summary.status = Status(row.summary.status)
        row.summary.name = row.described["name"] = name
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None
    changed_tags = tags.read_changed(folder)
    if changed_tags is not None:
        row.summary.tags = changed_tags
    return row


def parameters(snapshot: Snapshot) -> dict[str, Any]:
    """Return a run's parameters. A search also has those of its best trial."""
    if isinstance(snapshot, SearchSnapshot) and snapshot.best:
        return snapshot.parameters | spaces.values_of(snapshot.best.params)
    return snapshot.parameters


def last_metrics(folder: RunFolder, snapshot: Snapshot) -> dict[str, float]:
    """Return the last value of each metric. A pipeline has those of its steps.

    Where steps share a name, the later one has it, and each also has it as `step.name`.
    """
    if not isinstance(snapshot, PipelineSnapshot):
        return steps.last_metrics(snapshot)
    by_step = {node.title: _metrics_of_step(folder, node) for node in snapshot.steps}
    latest = {name: value for own in by_step.values() for name, value in own.items()}
    shared: dict[str, float] = {}
    for name in latest:
        titles = [title for title, own in by_step.items() if name in own]
        if len(titles) > 1:
            shared |= {f"{title}.{name}": by_step[title][name] for title in titles}
    return shared | steps.last_metrics(snapshot) | latest


def _metrics_of_step(pipeline: RunFolder, node: Node) -> dict[str, float]:
    """Return what a step has logged, and the decimal numbers that it has assigned."""
    if not node.has_run:
        return {}
    folder = pipeline.step(node.key)
    try:
        snapshot = EventReader(folder, folder.read_record()).refresh()
    except Error:  # a damaged step must not hide its pipeline
        return {}
    metrics = {}
    for name, shown in node.outputs.items():
        with contextlib.suppress(ValueError):
            value = float(shown)
            is_decimal = "." in shown or "e" in shown or not math.isfinite(value)
            if is_decimal and name not in parameters(snapshot):
                metrics[name] = value
    return metrics | steps.last_metrics(snapshot)
