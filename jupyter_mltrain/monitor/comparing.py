"""Says what stands for a job, a search or a pipeline when it is compared with others."""

from __future__ import annotations

from ..records import tags
from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..views import run_page, run_rows, run_table
from ..views.model import ComparedRun
from .live import LiveRun

_MOST_PARTS = 6  # of one pipeline, whose steps may have thousands of items


def compared(run: LiveRun) -> ComparedRun:
    """Return a run's values as the table of runs has them, and where its curves are."""
    with run.lock:
        snapshot = run.snapshot()
        return ComparedRun(
            parameters=run_page.as_texts(run_table.with_fields(run_rows.parameters(snapshot))),
            metrics=run_page.as_texts(run_rows.last_metrics(run.folder, snapshot)),
            tags=tags.of(run.folder, run.record),
            parts=_parts(snapshot),
        )


def _parts(run: Snapshot) -> dict[str, str]:
    """Return a search's best trial, a pipeline's last steps with metrics, or else the run."""
    if isinstance(run, SearchSnapshot):
        return {run.name_of(run.best): f"best trial ({run.best.number})"} if run.best else {}
    if not isinstance(run, PipelineSnapshot):
        return {run.name: ""}
    nodes = [node for step in run.steps for node in run.runs_of(step) if node.has_run]
    parts = {}
    for node in [node for node in nodes if node.metrics][-_MOST_PARTS:]:
        name = f"{run.name}-{node.key}"
        parts[f"{name}-{node.best}" if node.best else name] = run.label_of(node)
    return parts
