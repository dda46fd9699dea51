"""Finds the either/or branches of a pipeline, and the steps that join them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..errors import Error
from .graph import Graph, Read


@dataclass
class Needs:
    """Says which of the steps that one step waits for have to succeed."""

    needed: set[str] = field(default_factory=set)  # directly, or through others
    optional: list[str] = field(default_factory=list)  # it runs even if these are skipped
    joins: dict[str, list[str]] = field(default_factory=dict)  # by name; one of each list will do


def find_needs(
    graph: Graph, declared_after: Mapping[str, list[str]], conditions: Mapping[str, set[str]]
) -> dict[str, Needs]:
    """Return what each step needs, or raise if a name could come from either of two steps.

    `conditions` has the variables of each step's `--when`.
    """
    rivals = _rivals(graph, declared_after, conditions)
    branches = _Branches(graph, rivals, conditions)
    reads: dict[str, list[Read]] = {step: [] for step in graph.after}
    for read in graph.reads:
        branches.check(read)
        reads[read.reader].append(read)
    needs: dict[str, Needs] = {}
    for step in graph.order():
        own = needs[step] = Needs()
        awaited = graph.after[step]
        required = {other for other in awaited if not branches.conditions_of[other]}
        required.update(set(declared_after[step]) - rivals[step])
        for read in reads[step]:
            last = branches.last(writer for writer in read.writers if writer in awaited)
            if len(last) > 1:
                own.joins[read.name] = last
            else:
                required.update(last)
        own.needed = required.union(*(needs[other].needed for other in required))
        own.optional = [other for other in awaited if other not in own.needed]
    return needs


def _rivals(
    graph: Graph, declared_after: Mapping[str, list[str]], conditions: Mapping[str, set[str]]
) -> dict[str, set[str]]:
    """Return for each step those of its `--after` that are the other side of an either/or.

    Both test one variable and assign a name for one reader, so `--after` only orders them.
    """
    rivals: dict[str, set[str]] = {step: set() for step in graph.after}
    for step, tested in conditions.items():
        for other in declared_after[step]:
            readers = {read.reader for read in graph.reads if other in read.writers}
            is_joined = any({step, other} <= set(read.writers) for read in graph.reads)
            if is_joined and step not in readers and tested & conditions.get(other, set()):
                rivals[step].add(other)
    return rivals


class _Branches:
    """Knows which conditions each step runs under."""

    def __init__(
        self, graph: Graph, rivals: dict[str, set[str]], conditions: Mapping[str, set[str]]
    ) -> None:
        self._ancestors: dict[str, set[str]] = {}  # without rivals
        self.conditions_of: dict[str, set[str]] = {}  # the steps whose `--when` may skip it
        for step in graph.order():
            parents = graph.after[step].keys() - rivals[step]
            ancestors = parents.union(*(self._ancestors[parent] for parent in parents))
            self._ancestors[step] = ancestors
            self.conditions_of[step] = {step, *ancestors} & conditions.keys()

    def last(self, writers: Iterable[str]) -> list[str]:
        """Return those of a name's writers that none of the others comes after."""
        steps = list(writers)
        overwritten = {ancestor for step in steps for ancestor in self._ancestors[step]}
        return [step for step in steps if step not in overwritten]

    def check(self, read: Read) -> None:
        """Refuse a name that unordered steps assign, unless each has a condition of its own."""
        last = self.last(read.writers)
        if len(last) < 2:
            return
        shared = set.intersection(*(self.conditions_of[step] for step in last))
        if all(self.conditions_of[step] - shared for step in last):
            return
        first, second = last[:2]
        raise Error(
            "ambiguous-name",
            f"`{read.reader}` reads `{read.name}`, which both `{first}` and `{second}` assign, "
            "and neither of them waits for the other.",
            f"Rename it in one of them, or give `{second}` the option `--after {first}`. If only "
            "one of them is to run, give each a `--when`.",
        )
