"""Findings about what has passed between steps in ways that the graph could not know of."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..records.plans import StepPlan
from ..records.steps import PipelineSnapshot
from ..runtime.events import Finding, Status
from ..views import wording
from .inputs import InputResolver


def several_branches(steps: list[StepPlan], state: PipelineSnapshot) -> Iterator[Finding]:
    """Yield a finding for each name that more than one side of an either/or has assigned."""
    for step in steps:
        for name, keys in step.joins.items():
            branches = [node for node in state.steps if node.key in keys]
            titles = [node.title for node in branches if node.status is Status.SUCCEEDED]
            if len(titles) > 1:
                message = (
                    f"Each of {wording.quoted(titles)} has assigned `{name}`. As in a notebook, "
                    "the last one counts."
                )
                hint = "If only one of them is to run, change their `--when`."
                yield Finding("several-branches", message, hint)


def changed_in_place(steps: list[StepPlan], state: PipelineSnapshot) -> Iterator[Finding]:
    """Yield a finding for each step that has read a value which another changed in place."""
    for writer in steps:
        changed = state.nodes[writer.key].outputs.keys() - writer.assigns - set(writer.consults)
        if not changed:
            continue
        for reader in _independent_of(writer, steps):
            if names := changed.intersection(reader.reads):
                message = (
                    f"`{writer.title}` changed `{min(names)}`, but `{reader.title}` got the value "
                    "from before that change."
                )
                yield Finding("changed-in-place", message, _hint(writer, reader))


def shared_files(
    steps: list[StepPlan], state: PipelineSnapshot, input_resolver: InputResolver
) -> Iterator[Finding]:
    """Yield a finding for each step that has used a file without waiting for its writer."""

    def paths_of(step: StepPlan, kind: str) -> set[str]:
        nodes = state.runs_of(state.nodes[step.key])
        ended = (node for node in nodes if node.has_run and node.status is Status.SUCCEEDED)
        return {path for node in ended for path in input_resolver.manifest(node).get(kind, ())}

    for writer in steps:
        written = paths_of(writer, "written")
        if not written:
            continue
        for reader in _independent_of(writer, steps):
            folders = paths_of(reader, "folders")
            listed = {path for path in written if str(Path(path).parent) in folders}
            if paths := listed | (written & paths_of(reader, "files")):
                message = (
                    f"`{reader.title}` uses {min(paths)}, which `{writer.title}` writes meanwhile."
                )
                yield Finding("shared-file", message, _hint(writer, reader))


def _hint(writer: StepPlan, reader: StepPlan) -> str:
    return f"If it should wait for that, give `{reader.title}` `--after {writer.title}`."


def _independent_of(earlier: StepPlan, steps: list[StepPlan]) -> Iterator[StepPlan]:
    """Yield the steps that are declared below this one, and do not depend on it."""
    dependent = {earlier.key}
    for step in steps[steps.index(earlier) + 1 :]:
        if dependent.intersection(step.after):
            dependent.add(step.key)
        else:
            yield step
