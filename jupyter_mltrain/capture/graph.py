"""Orders the steps of a pipeline by the names that they read and assign."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..config.pipeline import known_step
from ..errors import Error
from .interface import Interface


@dataclass
class Graph:
    """Steps are named by their titles."""

    after: dict[str, dict[str, str]]  # what each waits for, and why
    ancestors: dict[str, set[str]] = field(default_factory=dict)

    def order(self) -> list[str]:
        """As they were declared, except that each comes after all that it waits for."""
        position, done = {step: n for n, step in enumerate(self.after)}, dict[str, None]()
        for step in self.after:
            early = sorted(self.ancestors[step] - done.keys(), key=position.__getitem__)
            done |= dict.fromkeys(sorted([*early, step], key=lambda s: len(self.ancestors[s])))
        return list(done)

    def link(self, earlier: str, later: str, why: str) -> None:
        if earlier == later or later in self.ancestors[earlier]:
            raise self._cycle(earlier, later, why)
        self.after[later].setdefault(earlier, why)
        if earlier not in self.ancestors[later]:
            gained = {earlier, *self.ancestors[earlier]}
            for step, own in self.ancestors.items():
                if step == later or later in own:
                    own |= gained

    def _cycle(self, earlier: str, later: str, why: str) -> Error:
        links, step = [f"`{later}` {why} `{earlier}`"], earlier
        while step != later:
            other = next(s for s in self.after[step] if s == later or later in self.ancestors[s])
            links.append(f"`{step}` {self.after[step][other]} `{other}`")
            step = other
        message = f"The steps wait for each other: {', and '.join(links)}."
        return Error("step-cycle", message, "Rename one of the variables, or join the steps.")


def connect(
    steps: Mapping[str, Interface], told: Mapping[str, list[str]], in_notebook: Collection[str]
) -> Graph:
    """`told` is each step's `--after`. Both are in the order in which the steps were declared."""
    graph = Graph({step: {} for step in steps}, {step: set() for step in steps})
    for step, others in told.items():
        for other in others:
            graph.link(known_step(other, steps, f"`--after` of `{step}`"), step, "comes after")
    makers = _makers(steps, in_notebook)
    position = {step: number for number, step in enumerate(steps)}
    needs = [(s, name) for s, own in steps.items() for name in sorted(own.reads & makers.keys())]

    def looks_ahead(need: tuple[str, str]) -> tuple[bool, bool]:
        """What is beyond doubt comes first, as it tells which of several steps is meant."""
        reader, name = need
        return position[makers[name][0]] >= position[reader], name in in_notebook

    contests = []
    for reader, name in sorted(needs, key=looks_ahead):
        own, others = steps[reader], [step for step in makers[name] if step != reader]
        free = [step for step in others if reader not in graph.ancestors[step]]
        above = [s for s in free if position[s] < position[reader] or s in graph.ancestors[reader]]
        # As in a notebook, a step that only updates the name does so for those below it.
        below = [step for step in free if step not in above and name not in steps[step].reads]
        is_needed = name in own.required and name not in in_notebook
        if reader in makers[name] and not is_needed:
            below = []
        in_a_cycle = [step for step in others if is_needed and name not in steps[step].reads]
        sources = above or below or in_a_cycle
        if reader in makers[name] and name not in own.required and sources[1:]:
            continue  # such as a loop's variable that several steps have
        for step in sources:
            graph.link(step, reader, f"reads `{name}` from")
        contests.append((reader, name, [*above, *below]))
    for reader, name, rivals in contests:
        _check_one_is_last(
            graph, reader, name, [s for s in rivals if reader not in graph.ancestors[s]]
        )
    return graph


def _makers(steps: Mapping[str, Interface], in_notebook: Collection[str]) -> dict[str, list[str]]:
    """The steps that assign each name. An import counts once, and not if the notebook has it."""
    makers: dict[str, list[str]] = {}
    for step, own in steps.items():
        for name in own.assigns:
            theirs = (steps[other].imports.get(name) for other in makers.get(name, ()))
            if name not in own.imports or not (name in in_notebook or own.imports[name] in theirs):
                makers.setdefault(name, []).append(step)
    return makers


def _check_one_is_last(graph: Graph, reader: str, name: str, sources: list[str]) -> None:
    last = [s for s in sources if not any(s in graph.ancestors[other] for other in sources)]
    for first, second in itertools.pairwise(last):
        raise Error(
            "ambiguous-name",
            f"`{reader}` reads `{name}`, which both `{first}` and `{second}` assign, side by side.",
            f"Rename it in one of them, or give `{second}` the option `--after {first}`.",
        )
