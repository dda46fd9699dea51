"""The handles on a pipeline and on its steps."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import RunFailed
from ..monitor import step_metrics, step_stopping
from ..monitor.live import LiveRun, run_failed, seconds_of
from ..monitor.step_outputs import StepOutputs
from ..records import steps
from ..records.snapshot import Artifact, Replica
from ..runtime.events import Finding, Status
from ..views import figure, wording
from .experiment import Experiment
from .run import Run


class Step(Run):
    """One step of a pipeline.

    It is a `Run`, but until it has started, it has only a name, a status and a reason.
    """

    def __init__(self, pipeline: LiveRun, key: str) -> None:
        self._pipeline = pipeline
        self._key = key

    @functools.cached_property
    def _live(self) -> LiveRun:  # type: ignore[override]
        return self._pipeline.step(self._key)

    @property
    def _node(self) -> steps.Node:
        """What the pipeline has recorded of this step."""
        return self._pipeline.steps().nodes[self._key]

    @property
    def name(self) -> str:
        return f"{self._pipeline.name}-{self._key}"

    @property
    def kind(self) -> str:
        return self._live.record.kind if self._node.has_run else "step"

    @property
    def status(self) -> Status:
        return self._node.status

    @property
    def reason(self) -> str:
        """Why it waits, has failed or was skipped."""
        return self._node.reason

    @property
    def cached(self) -> bool:
        """Whether the result of an earlier run was reused."""
        return self._node.is_cached

    @property
    def cache_reason(self) -> str:
        """Why an earlier result was reused, or why it was not."""
        return self._node.cache

    @property
    def items(self) -> list[Step]:
        """With `--for-each`, the run of each item."""
        with self._pipeline.lock:
            nodes = self._pipeline.steps().items_of(self._node)
        return [step_of(self._pipeline, node.key) for node in nodes]

    @property
    def outputs(self) -> Mapping[str, Any]:
        return StepOutputs(self._pipeline, [self._node], self.name)

    @property
    def history(self) -> dict[str, list[float]]:
        """Its metrics. With `--for-each`, the values of the items follow each other."""
        return _history(self._pipeline, [self._node])

    @property
    def artifacts(self) -> list[Artifact]:
        own = super().artifacts if self._node.has_run else []
        return [*own, *(artifact for item in self.items for artifact in item.artifacts)]

    @property
    def findings(self) -> list[Finding]:
        own = super().findings if self._node.has_run else []
        return [*own, *(finding for item in self.items for finding in item.findings)]

    def logs(self, replica: str | None = None) -> str:
        """Return the step's log, or those of its items."""
        if self._node.has_run:
            return super().logs(replica)
        return self._pipeline.log_reader(self._node.title).read_new(to_the_end=True)

    def wait(self, timeout: float | str | None = None) -> Run:
        """Return the step once it has succeeded, or else raise `RunFailed`."""
        self._pipeline.follow_until(lambda: self.status.is_final, seconds_of(timeout))
        if failure := self._node.failure:
            raise run_failed(self.name, self.reason, failure)
        if self.status is not Status.SUCCEEDED:
            message = f"{self.name} was {self.status.lower()}."
            hint = self.reason or "Run the pipeline again."
            raise RunFailed("run-stopped", message, hint, self.name)
        return self

    def stop(self) -> None:
        """End this step. The steps that depend on it are skipped, and the others go on."""
        step_stopping.stop(self._pipeline, self._key)

    @property
    def folder(self) -> Path:
        return self._pipeline.folder.step(self._key).path

    def __repr__(self) -> str:
        return f"<Step {self.name}: {wording.node_state(self._node)}>"

    def _ipython_display_(self) -> None:
        if self._node.has_run:
            super()._ipython_display_()
        else:
            print(f"{self!r} {self.reason}".strip())


class SearchStep(Step, Experiment):
    """A step that is a search."""


def step_of(pipeline: LiveRun, key: str) -> Step:
    """Return the handle of the class that fits a step."""
    if pipeline.steps().nodes[key].kind == steps.SEARCH:
        return SearchStep(pipeline, key)
    return Step(pipeline, key)


def _history(pipeline: LiveRun, nodes: list[steps.Node]) -> dict[str, list[float]]:
    curves = step_metrics.curves(pipeline, nodes)
    return {name: series.values.tolist() for name, series in curves.items()}


class Pipeline(Run):
    """One run of a pipeline.

    It is a `Run` whose `outputs`, `history`, `artifacts` and `logs` are those of all its steps.
    """

    @property
    def steps(self) -> dict[str, Step]:
        """The steps, by name. Each comes after those that it waits for."""
        with self._live.lock:
            found: dict[str, Step] = {}
            for node in self._live.steps().steps:
                # A Workflow that something else made may repeat a name.
                title = f"{node.title} ({node.key})" if node.title in found else node.title
                found[title] = step_of(self._live, node.key)
            return found

    @property
    def outputs(self) -> StepOutputs:
        """The outputs of the steps that have succeeded so far."""
        with self._live.lock:
            return StepOutputs(self._live, self._live.steps().steps, self.name)

    @property
    def history(self) -> dict[str, list[float]]:
        """The steps' metrics. Where several log one, their values follow each other."""
        return _history(self._live, self._live.steps().steps)

    @property
    def artifacts(self) -> list[Artifact]:
        return [artifact for step in self.steps.values() for artifact in step.artifacts]

    @property
    def replicas(self) -> list[Replica]:
        return []

    def plot(self, *metrics: str) -> Any:
        """Return a plotly figure of the named metrics, or by default of the graph of steps."""
        with self._live.lock:
            if metrics:
                return figure.curves(step_metrics.with_curves(self._live), metrics)
            return figure.of_pipeline(self._live.steps())

    def _handle_of_clone(self, live: LiveRun) -> Run:
        return Pipeline(live)
