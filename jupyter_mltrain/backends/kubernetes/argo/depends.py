"""Writes what a step waits for as the `depends` of an Argo task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ....records.plans import StepPlan
from ....records.steps import Node, upstream
from ....runtime.events import Status


def expression(step: StepPlan, steps: Mapping[str, StepPlan]) -> str:
    """Return the `depends` of a step. `steps` are those that Argo runs, by key."""
    # A bare name would let the dependants of a skipped step run.
    terms = [f"{key}.Succeeded" for key in step.after if key in steps and key not in step.optional]
    # A task is also omitted after a failure, so all that leads to a branch is asked as well.
    for other in upstream(step.optional, steps):
        for task, _ in other.works():
            terms.append(f"({task}.Succeeded || {task}.Skipped || {task}.Omitted)")
    for branches in step.joins.values():
        succeeded = [f"{key}.Succeeded" for key in branches if key in steps]
        terms.append(f"({' || '.join(succeeded)})")
    return " && ".join(dict.fromkeys(terms))


def without_met_joins(step: StepPlan, nodes: Mapping[str, Node]) -> StepPlan:
    """Return the step without those joins of which a branch has been reused."""
    joins = {
        name: branches
        for name, branches in step.joins.items()
        if all(nodes[key].status is not Status.SUCCEEDED for key in branches)
    }
    return replace(step, joins=joins)
