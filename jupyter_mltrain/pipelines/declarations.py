"""Steps as they are declared, and those that a notebook has."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

from ..capture import sources
from ..capture.bundling import PROVIDED
from ..capture.interface import Interface, assigned_in, interface_of
from ..config import options
from ..config.options import OPTIONS
from ..config.pipeline import known_step
from ..errors import Error
from ..runtime.execution.code import names_in
from ..views import wording

_OF_THE_PIPELINE = {
    *options.PIPELINE_OPTIONS,
    "detach",
    "dry_run",
    "as_",
    "description",
    "schedule",
    "timezone",
}
_IN_NAMESPACE = "__mltrain_steps__"  # there, `%reset` clears it too


@dataclass(eq=False)
class StepDeclaration:
    """A step that has not run. Give a list of them to `pipeline`."""

    name: str
    code: sources.Code = field(repr=False)
    given: dict[str, Any] = field(repr=False)  # its options, as they were written
    cell: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.name = OPTIONS["after"].read(self.name, "A step's name")[0]
        for name in options.read_options(self.given).keys() & _OF_THE_PIPELINE:
            message = (
                f"`{OPTIONS[name].flag}` is for a whole pipeline, and `{self.name}` is a step."
            )
            raise Error("bad-option", message, "Give it to `%pipeline` or `mlt.pipeline`.")
        if self.given.get("resume"):
            hint = "A search that has not changed is reused. Resume it with `%%experiment`."
            raise Error("bad-option", "A step cannot `--resume` a search.", hint)

    def interface(self, code: sources.Code | None = None) -> Interface:
        """With what its options say. A search assigns its parameters, and an item is not read."""
        found, given = interface_of(code or self.code), options.read_options(self.given)
        varied, item = set(given.get("param", ())), set(given.get("for_each", ())[:1])
        if out := set(given.get("out", ())):
            is_function = self.code.program.kind == "function"
            found.assigns, found.surely = out, out if is_function else found.surely & out
        found.reads, found.required = found.reads - varied - item, found.required - varied - item
        found.assigns, found.surely = found.assigns | varied, found.surely | varied
        if item:  # a list of modules, or of one function, is of no use
            found.assigns = found.surely = (
                found.assigns - found.imports.keys() - found.definitions.keys()
            )
        return found

    def __str__(self) -> str:
        found, given = self.interface(), options.read_options(self.given)
        item, items = given.get("for_each", (None, None))
        asked = [text for text in (given.get("when"), items) if isinstance(text, str)]
        reads = {n for n in found.reads if n in found.required or n not in found.assigns}
        reads |= {name for text in asked for name in names_in(ast.parse(text), ast.Load)}
        assigns = found.assigns - found.imports.keys()
        shown = {"reads": reads - PROVIDED, "gathers lists in" if item else "assigns": assigns}
        parts = [
            f"{verb} {wording.listed(sorted(own)) or 'nothing'}" for verb, own in shown.items()
        ]
        return f"Step {self.name}: {'; '.join(parts)}."


@dataclass
class Declared:
    """A notebook's steps, and what its pipelines have put in it."""

    steps: dict[str, StepDeclaration] = field(default_factory=dict)
    # By name: the value that a pipeline put there, the one that it replaced, and the cell's number.
    brought: dict[str, tuple[Any, list[Any], int]] = field(default_factory=dict)
    # The number of the cell that last declared one, and the new steps that end with it.
    _newcomers: tuple[int, list[str]] = (0, [])

    @classmethod
    def of(cls, namespace: dict[str, Any]) -> Declared:
        declared: Declared = namespace.setdefault(_IN_NAMESPACE, cls())
        return declared

    def add(self, step: StepDeclaration) -> None:
        """It takes the place of its namesake, or of what its cell declared under another name."""
        known = list(self.steps.values())
        same = [s for s in known if s.name == step.name or (s.cell and s.cell == step.cell)]
        new = self._newcomers[1] if self._newcomers[0] == len(cells_run()) - 1 else []
        if same and same[0].code.program.source == step.code.program.source:
            # The cells are being run in order, so those just before it have been put above it.
            moved = [s for s in known if s.name in new and s not in same]
            known = [s for s in known if s not in moved]
            place = known.index(same[0])
            known[place:place] = moved
        kept = [step if s in same else s for s in known]
        self.steps = {s.name: s for s in [*kept, step]}
        self._newcomers = len(cells_run()), [] if same else [*new, step.name]

    def forget(self, titles: list[str]) -> None:
        for title in [known_step(title, self.steps, "`--forget`") for title in titles]:
            self.steps.pop(title, None)

    def forget_cells(self, cells: list[str]) -> None:
        self.steps = {name: step for name, step in self.steps.items() if step.cell not in cells}

    def bring(self, values: dict[str, Any], before: dict[str, Any]) -> None:
        """`before` is the namespace as the pipeline saw it."""
        for name, value in values.items():
            self.brought[name] = value, [before[name]] if name in before else [], len(cells_run())

    def without_results(self, namespace: dict[str, Any]) -> dict[str, Any]:
        """Or a step such as `x = x / 16` would start from its own result each time."""
        seen = dict(namespace)
        for name, (value, replaced, cell) in list(self.brought.items()):
            if name in seen and seen[name] is value and not _is_assigned(name, cells_run()[cell:]):
                del seen[name]
                seen.update(dict.fromkeys([name] if replaced else [], *replaced))
            else:
                del self.brought[name]
        return seen


def cells_run() -> list[str]:
    shell = sources.current_shell()
    return list(shell.history_manager.input_hist_parsed) if shell else []


def _is_assigned(name: str, cells: list[str]) -> bool:
    """Equal small values are one object, and a value may have been changed in place."""
    return any(name in assigned_in(cell) for cell in cells if name in cell)
