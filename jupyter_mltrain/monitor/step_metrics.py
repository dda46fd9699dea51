"""The metrics of a pipeline's steps, joined as one cell with all their code would log them."""

from __future__ import annotations

from dataclasses import replace

from ..records.series import Series
from ..records.snapshot import Snapshot
from ..records.steps import Node, PipelineSnapshot
from .live import LiveRun


def curves(pipeline: LiveRun, steps: list[Node]) -> dict[str, Series]:
    """Return every point of these steps' metrics. A search has those of its best trial."""
    with pipeline.lock:
        state = pipeline.steps()
        keys = [node.key for step in steps for node in state.runs_of(step) if node.has_run]
    joined: dict[str, Series] = {}
    for key in keys:
        chief = pipeline.step(key).representative_run().snapshot().chief
        for name, series in chief.metrics.items():
            whole = joined.setdefault(name, Series())
            start = whole.steps[-1] + 1 - series.steps[0] if whole.steps else 0
            if not whole.steps or (whole.has_times and whole.times[-1:] <= series.times[:1]):
                whole.times.extend(series.times)  # items that ran side by side have no one order
            whole.steps.extend(start + step for step in series.steps)
            whole.values.extend(series.values)
    return joined


def with_curves(run: LiveRun) -> Snapshot:
    """Return a run's snapshot. That of a pipeline has every point, and not just the last ones."""
    state = run.snapshot()
    if not isinstance(state, PipelineSnapshot):
        return state
    return replace(state, replicas=[replace(state.chief, metrics=curves(run, state.steps))])
