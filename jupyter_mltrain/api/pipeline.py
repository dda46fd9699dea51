"""The handles on a pipeline and on its steps."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import Error, RunFailed, did_you_mean
from ..monitor.live import LiveRun, seconds_of
from ..monitor.outputs import MissingOutput
from ..records import steps
from ..records.snapshot import Artifact, Replica
from ..runtime.events import Finding, Status
from ..views import figure, wording
from .experiment import Experiment
from .run import Run


class StepOutputs(Mapping[str, Any]):
    """Of some steps that have succeeded. Where several have a name, the last counts."""

    def __init__(self, pipeline: LiveRun, nodes: list[steps.Node], name: str) -> None:
        self._pipeline, self._name = pipeline, name
        succeeded = [node for node in nodes if node.status is Status.SUCCEEDED and node.origin]
        is_ours = not pipeline.record.plan.foreign
        self._owners = {name: node for node in succeeded if is_ours for name in node.outputs}
        self._outputs = functools.cache(lambda key: pipeline.step(key).outputs())

    def __iter__(self) -> Iterator[str]:
        return iter(self._owners)

    def __len__(self) -> int:
        return len(self._owners)

    def __contains__(self, name: object) -> bool:
        return name in self._owners

    def __repr__(self) -> str:
        return f"<outputs of {self._name}: {', '.join(self) or 'none'}>"

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            hint = f"{did_you_mean(str(name), self)}So far it has: {', '.join(self) or 'none'}."
            raise MissingOutput("no-such-output", f"{self._name} has no output `{name}`.", hint)
        node = self._owners[name]
        if node.kind != steps.EACH:
            return self._outputs(node.key)[name]
        items = [self._outputs(item.key) for item in self._pipeline.steps().items_of(node)]
        return [item.get(name) for item in items]

    def load_into(self, namespace: dict[str, Any]) -> tuple[dict[str, Any], list[Error]]:
        """Only the last value of each name is read. Also return what could not be."""
        values, problems = dict[str, Any](), list[Error]()
        for node in {node.key: node for node in self._owners.values()}.values():
            names = [name for name, owner in self._owners.items() if owner is node]
            parts = self._pipeline.steps().items_of(node) if node.kind == steps.EACH else [node]
            loaded = [
                self._pipeline.step(p.key).outputs().load_into(namespace, names) for p in parts
            ]
            problems += [problem for _, own in loaded for problem in own]
            gathered = {name: [own.get(name) for own, _ in loaded] for name in names}
            values |= gathered if node.kind == steps.EACH else loaded[0][0]
        return values, problems


class Step(Run):
    """One step of a pipeline. Until it has started, it has only a name, a status and a reason."""

    def __init__(self, pipeline: LiveRun, key: str) -> None:
        self._pipeline, self._key = pipeline, key

    @functools.cached_property
    def _live(self) -> LiveRun:  # type: ignore[override]
        return self._pipeline.step(self._key)

    @property
    def _node(self) -> steps.Node:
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
        return self._node.is_cached

    @property
    def cache_reason(self) -> str:
        """Why an earlier result was reused, or why it was not."""
        return self._node.cache

    @property
    def items(self) -> list[Step]:
        """With `--for-each`, the run of each item."""
        with self._pipeline.lock:
            found = self._pipeline.steps().items_of(self._node)
        return [step_of(self._pipeline, item.key) for item in found]

    @property
    def outputs(self) -> Mapping[str, Any]:
        return StepOutputs(self._pipeline, [self._node], self.name)

    @property
    def artifacts(self) -> list[Artifact]:
        own = super().artifacts if self._node.has_run else []
        return [*own, *(artifact for item in self.items for artifact in item.artifacts)]

    @property
    def findings(self) -> list[Finding]:
        own = super().findings if self._node.has_run else []
        return [*own, *(finding for item in self.items for finding in item.findings)]

    def logs(self, replica: str | None = None) -> str:
        return (
            super().logs(replica)
            if self._node.has_run
            else self._pipeline.log_reader(self._node.title).read_new(to_the_end=True)
        )

    def wait(self, timeout: float | str | None = None) -> Run:
        next(
            (None for _ in self._pipeline.follow(seconds_of(timeout)) if self.status.is_final), None
        )
        if failure := self._node.failure:
            message = f"{self.name} failed: {self.reason}"
            details = (self.name, failure.replica, failure.traceback)
            raise RunFailed(failure.code, message, failure.hint, *details)
        if self.status is not Status.SUCCEEDED:
            message = f"{self.name} was {self.status.lower()}."
            raise RunFailed(
                "run-stopped", message, self.reason or "Run the pipeline again.", self.name
            )
        return self

    def stop(self) -> None:
        """End this step, and so skip those that depend on it. The others go on."""
        if self.status.is_final:
            return
        if not self._node.has_run:
            message = f"{self.name} has not started, or is many runs."
            raise Error("cannot-stop", message, "Stop the whole pipeline, or one of its `items`.")
        super().stop()
        next((None for _ in self._pipeline.follow() if self.status.is_final), None)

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
    is_search = pipeline.steps().nodes[key].kind == steps.SEARCH
    return (SearchStep if is_search else Step)(pipeline, key)


class Pipeline(Run):
    """Its `outputs`, `artifacts` and `logs` are those of all its steps."""

    @property
    def steps(self) -> dict[str, Step]:
        """By name. Each comes after those that it waits for."""
        with self._live.lock:
            found: dict[str, Step] = {}
            for node in self._live.steps().steps:  # another's Workflow may repeat a name
                title = f"{node.title} ({node.key})" if node.title in found else node.title
                found[title] = step_of(self._live, node.key)
            return found

    @property
    def outputs(self) -> StepOutputs:
        """Those of the steps that have succeeded so far."""
        with self._live.lock:
            return StepOutputs(self._live, self._live.steps().steps, self.name)

    @property
    def artifacts(self) -> list[Artifact]:
        return [artifact for step in self.steps.values() for artifact in step.artifacts]

    @property
    def replicas(self) -> list[Replica]:
        return []

    def plot(self, *metrics: str) -> Any:
        """A plotly figure of the graph. Each step plots its own metrics."""
        with self._live.lock:
            return figure.of_pipeline(self._live.steps(), metrics)

    def _handle_of_clone(self, live: LiveRun) -> Run:
        return Pipeline(live)

    def __repr__(self) -> str:
        return super().__repr__().replace("<Run", "<Pipeline", 1)
