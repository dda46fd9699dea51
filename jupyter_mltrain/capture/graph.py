"""Orders the steps of a pipeline by the names that they read and assign."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..config.pipeline import known_step
from ..errors import Error
from .interface import Interface


@dataclass
class Read:
    """A name that a step reads, with the steps that it could come from."""

    reader: str
    name: str
    writers: list[str]


@dataclass
class Graph:
    """Says which steps wait for which. Steps are named by their titles."""

    after: dict[str, dict[str, str]]  # what each waits for, and why
    ancestors: dict[str, set[str]] = field(default_factory=dict)
    reads: list[Read] = field(default_factory=list)

    def order(self) -> list[str]:
        """List the steps as they were declared, but each after all that it waits for."""
        position = {step: number for number, step in enumerate(self.after)}
        ordered: list[str] = []
        for step in self.after:
            due = sorted({step, *self.ancestors[step]} - set(ordered), key=position.__getitem__)
            # A step has more ancestors than any step that it waits for.
            ordered += sorted(due, key=lambda each: len(self.ancestors[each]))
        return ordered

    def link(self, earlier: str, later: str, why: str) -> None:
        """Make `later` wait for `earlier`, or raise an `Error` if that closes a cycle."""
        if earlier == later or later in self.ancestors[earlier]:
            raise self._cycle_error(earlier, later, why)
        self.after[later].setdefault(earlier, why)
        if earlier not in self.ancestors[later]:
            gained = {earlier, *self.ancestors[earlier]}
            for step, ancestors in self.ancestors.items():
                if step == later or later in ancestors:
                    ancestors |= gained

    def _cycle_error(self, earlier: str, later: str, why: str) -> Error:
        """Describe the cycle that a new link would close."""
        links = [f"`{later}` {why} `{earlier}`"]
        step = earlier
        while step != later:
            awaited = self.after[step]
            other = next(each for each in awaited if each == later or later in self.ancestors[each])
            links.append(f"`{step}` {awaited[other]} `{other}`")
            step = other
        message = f"The steps wait for each other: {', and '.join(links)}."
        return Error(
            "step-cycle", message, "Rename one of the variables, or merge the steps into one."
        )


def connect(
    steps: Mapping[str, Interface],
    declared_after: Mapping[str, list[str]],
    in_notebook: Collection[str],
) -> Graph:
    """Make each step wait for those of its `--after`, and for those whose names it reads.

    `steps` and `declared_after` are in the order in which the steps were declared.
    """
    graph = Graph({step: {} for step in steps}, {step: set() for step in steps})
    for step, others in declared_after.items():
        for other in others:
            graph.link(known_step(other, steps, f"`--after` of `{step}`"), step, "comes after")
    writers = _find_writers(steps, in_notebook)
    position = {step: number for number, step in enumerate(steps)}
    reads = [
        (step, name)
        for step, interface in steps.items()
        for name in sorted(interface.reads & writers.keys())
    ]

    def uncertainty(read: tuple[str, str]) -> tuple[bool, bool]:
        reader, name = read
        has_no_writer_above = position[writers[name][0]] >= position[reader]
        return has_no_writer_above, name in in_notebook

    to_check = []
    # The certain reads come first, as their links tell which of several steps is meant.
    for reader, name in sorted(reads, key=uncertainty):
        is_required = name in steps[reader].required
        is_needed = is_required and name not in in_notebook
        also_writes = reader in writers[name]
        others = [step for step in writers[name] if step != reader]
        free = [step for step in others if reader not in graph.ancestors[step]]
        above = [
            step
            for step in free
            if position[step] < position[reader] or step in graph.ancestors[reader]
        ]
        # As in a notebook, a step that only updates the name does so for those below it.
        below = [step for step in free if step not in above and name not in steps[step].reads]
        if also_writes and not is_needed:
            below = []
        sources = above or below
        if not sources and is_needed:  # linking one of these reports the cycle
            sources = [step for step in others if name not in steps[step].reads]
        if also_writes and not is_required and len(sources) > 1:
            continue  # such as a loop's variable that several steps have
        for step in sources:
            graph.link(step, reader, f"reads `{name}` from")
        to_check.append((reader, name, above + below))
    for reader, name, candidates in to_check:
        assigning = [step for step in candidates if name in steps[step].assigns]
        possible = [step for step in assigning if reader not in graph.ancestors[step]]
        graph.reads.append(Read(reader, name, possible))
    return graph


def _find_writers(
    steps: Mapping[str, Interface], in_notebook: Collection[str]
) -> dict[str, list[str]]:
    """Return the steps that assign or delete each name.

    An import counts once, and not at all if the notebook has the name.
    """
    writers: dict[str, list[str]] = {}
    for step, interface in steps.items():
        for name in interface.assigns | (interface.deletes & interface.reads):
            if name in interface.imports:
                earlier = [steps[other].imports.get(name) for other in writers.get(name, ())]
                if name in in_notebook or interface.imports[name] in earlier:
                    continue
            writers.setdefault(name, []).append(step)
    return writers
