"""How values get from one step of a pipeline to another, without being read on the way.

A step's outputs are a manifest of pickled groups. A step input names the groups of one value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Optional

Manifest = dict[str, Any]  # see execution.outputs
Group = dict[str, Any]  # see values.pack
# {"name", "step", "gathers", "summary", "parts"}, with a list of groups in each part. One that
# gathers has a part for each item of a `--for-each`, and any other has one part. With
# "is_deleted", that step has deleted the name, and the part is empty.
StepInput = dict[str, Any]
# By name, the steps that may have it, the latest first: {"step", "gathers", "is_mate"}. With
# "is_mate", the name is not read, and comes only if it shares an object with one that is. With
# "is_carried", the step's items pass the value on, and the last has it. With "may_be_skipped", the
# reader runs even if that step does not.
Feeds = dict[str, list[dict[str, Any]]]
# Returns a step's manifest, or those of its items, or None if it has not run.
Results = Callable[[str], Optional[list[Manifest]]]


def resolve(feeds: Feeds, results: Results) -> list[StepInput]:
    """Return a step's inputs. A name that no earlier step has left keeps the notebook's value."""
    found = (from_latest_step(name, sources, results) for name, sources in feeds.items())
    candidates = [step_input for step_input in found if step_input]
    read_groups = []
    for step_input in candidates:
        if not step_input["is_mate"]:
            read_groups += _groups_with_step(step_input)

    def is_needed(step_input: StepInput) -> bool:
        if not step_input["is_mate"]:
            return True
        return any(group in read_groups for group in _groups_with_step(step_input))

    return [step_input for step_input in candidates if is_needed(step_input)]


def from_latest_step(
    name: str, sources: list[dict[str, Any]], results: Results
) -> StepInput | None:
    """Return the input from the first of the sources that has left the name."""
    for source in sources:
        manifests = results(source["step"])
        if manifests is None:
            continue
        if source["gathers"]:
            parts = [needed_for([name], manifest) for manifest in manifests]
            return {"name": name, **source, "summary": "", "parts": parts}
        for manifest in reversed(manifests):
            found = {"name": name, **source}
            if name in manifest["names"]:
                summary = manifest["summaries"].get(name, "")
                return {**found, "summary": summary, "parts": [needed_for([name], manifest)]}
            if name in manifest["deleted"]:
                return {**found, "summary": "deleted", "parts": [[]], "is_deleted": True}
    return None


def _groups_with_step(step_input: StepInput) -> list[tuple[str, Group]]:
    return [(step_input["step"], group) for group in groups_in([step_input])]


def of_item(step: str, answer: Mapping[str, Any], number: int) -> StepInput:
    """Return an item of a `--for-each`, counted from 1, from the answer of the step's condition."""
    item = answer["items"][number - 1]
    return {
        "name": answer["name"],
        "step": step,
        "gathers": False,
        "summary": item["summary"],
        "parts": [item["groups"]],
    }


def deleted_names(step_inputs: list[StepInput]) -> list[str]:
    """Return the names that earlier steps have deleted."""
    return [step_input["name"] for step_input in step_inputs if step_input.get("is_deleted")]


def groups_in(step_inputs: list[StepInput]) -> Iterator[Group]:
    """Yield every group of these inputs."""
    for step_input in step_inputs:
        for part in step_input["parts"]:
            yield from part


def digests_of(group: Group) -> list[str]:
    """Return the digests of a group's blobs."""
    return [group["pickle"], *group["buffers"]]


def unpack(step_inputs: list[StepInput], load: Callable[[Group], dict[str, Any]]) -> dict[str, Any]:
    """Return the inputs' values. Each group is loaded once, so shared objects stay shared."""
    loaded: dict[tuple[Any, ...], dict[str, Any]] = {}
    values = {}
    for step_input in step_inputs:
        if step_input.get("is_deleted"):
            continue
        parts = []
        for position, groups in enumerate(step_input["parts"]):
            found: dict[str, Any] = {}
            for group in groups:
                key = (step_input["step"], position, *digests_of(group))
                if key not in loaded:
                    loaded[key] = load(group)
                found.update(loaded[key])
            parts.append(found.get(step_input["name"]))
        values[step_input["name"]] = parts if step_input["gathers"] else parts[0]
    return values


def needed_for(names: list[str], manifest: Manifest) -> list[Group]:
    """Return the groups of these names, and those of whatever their functions read."""
    groups = manifest["groups"]
    position_of = {name: index for index, group in enumerate(groups) for name in group["names"]}
    chosen = set()
    pending = [name for name in names if name in manifest["names"]]
    while pending:
        position = position_of.get(pending.pop())
        if position is not None and position not in chosen:
            chosen.add(position)
            pending += groups[position]["reads"]
    return [groups[position] for position in sorted(chosen)]
