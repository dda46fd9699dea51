"""Findings about what has passed between steps in ways that the graph could not know of."""

from __future__ import annotations

from collections.abc import Iterator

from ..config.pipeline import StepPlan
from ..records.snapshot import Status
from ..records.steps import PipelineSnapshot
from ..runtime import event_stream
from .inputs import InputResolver


def on_changes(steps: list[StepPlan], state: PipelineSnapshot) -> Iterator[event_stream.Event]:
    for own in steps:
        surprises = state.nodes[own.key].outputs.keys() - own.assigns - set(own.consults)
        for step in _beside(own, steps) if surprises else ():
            for name in sorted(surprises.intersection(step.reads))[:1]:
                message = f"`{own.title}` changed `{name}`, and `{step.title}` got it as it was."
                yield _finding("changed-in-place", message, own, step)


def on_files(
    steps: list[StepPlan], state: PipelineSnapshot, input_resolver: InputResolver
) -> Iterator[event_stream.Event]:
    done = (node for node in state.steps if node.has_run and node.status is Status.SUCCEEDED)
    manifests = {node.key: input_resolver.manifest(node) for node in done}
    for own in steps:
        written = set(manifests.get(own.key, {}).get("written", ()))
        for step in _beside(own, steps) if written else ():
            used = manifests.get(step.key, {}).get("files", ())
            for path in sorted(written.intersection(used))[:1]:
                message = f"`{step.title}` uses {path}, which `{own.title}` writes meanwhile."
                yield _finding("shared-file", message, own, step)


def _finding(code: str, message: str, first: StepPlan, second: StepPlan) -> event_stream.Event:
    hint = f"If it should wait for that, give `{second.title}` `--after {first.title}`."
    return event_stream.event("finding", code=code, message=message, hint=hint)


def _beside(own: StepPlan, steps: list[StepPlan]) -> Iterator[StepPlan]:
    """Those that are declared below it, and do not depend on it."""
    later = {own.key}
    for step in steps[steps.index(own) + 1 :]:
        if later.intersection(step.after):
            later.add(step.key)
        else:
            yield step
