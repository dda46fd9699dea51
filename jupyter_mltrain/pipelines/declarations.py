"""A step as it is declared."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass, field
from typing import Any

from ..capture import sources
from ..capture.checks import PROVIDED
from ..capture.interface import Interface, interface_of
from ..config import options
from ..config.options import OPTIONS
from ..errors import Error
from ..runtime.assignments import names_in, variable_of
from ..runtime.execution import requirements
from ..views import wording
from . import loops
from .cells import Cell


@dataclass(eq=False)
class StepDeclaration:
    """A step that has not run. Give a list of them to `pipeline`."""

    name: str
    code: sources.Code = field(repr=False)
    given: dict[str, Any] = field(repr=False)  # its options, as they were written
    cell: Cell | None = field(default=None, repr=False)  # the one that declared it, as it was then
    is_forgotten: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        self.name = OPTIONS["after"].read(self.name, "A step's name")[0]
        given = options.read_options(self.given)
        misplaced = [name for name in given if not OPTIONS[name].for_step]
        if misplaced:
            flag = OPTIONS[min(misplaced)].flag
            message = f"`{flag}` is for a whole pipeline, and `{self.name}` is a step."
            raise Error("bad-option", message, "Give it to `%pipeline` or `mlt.pipeline`.")
        if self.given.get("resume"):
            hint = (
                "A step's search is reused if it has not changed. To add trials to it, use "
                "`%%experiment --resume`."
            )
            raise Error("bad-option", "A step cannot `--resume` a search.", hint)

    @property
    def cell_id(self) -> str | None:
        return self.cell.id if self.cell else None

    def has_code_of(self, other: StepDeclaration) -> bool:
        return self.code.program.source == other.code.program.source

    def is_rerun_of(self, other: StepDeclaration) -> bool:
        """Tell whether the other step's cell has declared this one in its place."""
        if self.cell_id != other.cell_id:
            return False
        is_whole_cell = bool(self.cell and self.cell.id and self.cell.step_line)  # and not `%run`
        return is_whole_cell or self.name == other.name

    def replaces(self, other: StepDeclaration) -> bool:
        return self.name == other.name or self.is_rerun_of(other)

    @functools.cached_property
    def interface_when_declared(self) -> Interface:
        return self.interface()

    def interface(self, code: sources.Code | None = None) -> Interface:
        """Return what the step reads and assigns, going by its code and by its options."""
        found = interface_of(code or self.code)
        given = options.read_options(self.given)
        item = set(given.get("for_each", ())[:1])
        if item and self.code.program.kind != "function":
            found.carries = loops.carried(found) - item
        found.reads |= requirements.names_read(given.get("require", [])) - found.surely
        if declared_outputs := set(given.get("out", ())):
            is_function = self.code.program.kind == "function"
            found.assigns = declared_outputs
            found.surely = declared_outputs if is_function else found.surely & declared_outputs
        # A search assigns its parameters, and an item does not come from another step.
        varied = set(given.get("param", ()))
        found.reads = found.reads - varied - item
        found.required = found.required - varied - item
        variables = set(map(variable_of, varied))  # `cfg` is still read if `cfg.lr` is varied
        found.assigns = found.assigns | variables
        found.surely = found.surely | variables
        if item:  # a list of modules, or of one function, is of no use
            found.assigns = found.assigns - found.imports.keys() - found.definitions.keys()
            found.surely = found.assigns - found.carries
        return found

    def __str__(self) -> str:
        found = self.interface_when_declared
        given = options.read_options(self.given)
        item, items = given.get("for_each", (None, None))
        reads = {
            name for name in found.reads if name in found.required or name not in found.assigns
        }
        for expression in (given.get("when"), items):
            if isinstance(expression, str):
                reads.update(names_in(ast.parse(expression), ast.Load))
        assigned = found.assigns - found.imports.keys() - found.carries
        parts = [
            f"reads {_listed(reads - PROVIDED)}",
            f"{'gathers lists in' if item else 'assigns'} {_listed(assigned)}",
        ]
        if found.carries:
            parts.append(f"changes {_listed(found.carries)}, so its items run one after another")
        if deleted := (found.deletes & reads) - found.assigns - found.carries:
            parts.append(f"deletes {_listed(deleted)}")
        return f"Step {self.name}: {'; '.join(parts)}."


def _listed(names: set[str]) -> str:
    return wording.listed(sorted(names)) or "nothing"
