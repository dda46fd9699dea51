"""How values get from one step of a pipeline to another, without being read on the way.

A step's outputs are a manifest of pickled groups. A parcel names the groups that one value needs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Optional

Manifest = dict[str, Any]  # see outputs.py
Group = dict[str, Any]  # see values.pack
# {"name", "step", "gathers", "summary", "parts"}, with a list of groups in each part.
StepInput = dict[str, Any]
# By name, the steps that may have it, the latest first: {"step", "gathers", "is_mate"}. A
# mate is not read, and comes only if it shares an object with something that is.
Feeds = dict[str, list[dict[str, Any]]]
# A step's manifest, or those of its items. None if it has not run.
Results = Callable[[str], Optional[list[Manifest]]]


def resolve(feeds: Feeds, results: Results) -> list[StepInput]:
    """A name that no step has left keeps the notebook's value."""
    step_inputs = []
    for name, sources in feeds.items():
        for source in sources:
            manifests = results(source["step"])
            if manifests is None or not (source["gathers"] or name in manifests[0]["names"]):
                continue
            summary = "" if source["gathers"] else manifests[0]["summaries"].get(name, "")
            parts = [needed_for([name], manifest) for manifest in manifests]
            step_inputs.append({"name": name, **source, "summary": summary, "parts": parts})
            break
    read = [(p["step"], group) for p in step_inputs if not p["is_mate"] for group in groups_in([p])]
    return [
        p
        for p in step_inputs
        if any((p["step"], g) in read for g in groups_in([p])) or not p["is_mate"]
    ]


def of_item(step: str, answer: Mapping[str, Any], number: int) -> StepInput:
    """`answer` is that of the step's gate. Items count from 1."""
    item = answer["items"][number - 1]
    facts = {"name": answer["name"], "step": step, "gathers": False}
    return {**facts, "summary": item["summary"], "parts": [item["groups"]]}


def groups_in(step_inputs: list[StepInput]) -> Iterator[Group]:
    return (group for step_input in step_inputs for part in step_input["parts"] for group in part)


def digests_of(group: Group) -> list[str]:
    return [group["pickle"], *group["buffers"]]


def unpack(step_inputs: list[StepInput], load: Callable[[Group], dict[str, Any]]) -> dict[str, Any]:
    """A group is loaded once, so values that shared an object still do."""
    loaded: dict[tuple[Any, ...], dict[str, Any]] = {}
    values = {}
    for step_input in step_inputs:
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
    """Their own groups, and those of whatever their functions read."""
    groups = manifest["groups"]
    holder = {held: position for position, group in enumerate(groups) for held in group["names"]}
    chosen, pending = set(), [name for name in names if name in manifest["names"]]
    while pending:
        position = holder.get(pending.pop())
        if position is not None and position not in chosen:
            chosen.add(position)
            pending += groups[position]["reads"]
    return [groups[position] for position in sorted(chosen)]
