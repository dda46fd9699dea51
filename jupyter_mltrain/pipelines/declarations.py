"""Steps as they are declared, and those that a notebook has."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

from ..capture import sources
from ..capture.checks import PROVIDED
from ..capture.history import cells_run
from ..capture.interface import Interface, assigned_in, interface_of
from ..config import options
from ..config.options import OPTIONS
from ..config.pipeline import known_step
from ..errors import Error
from ..runtime.assignments import names_in, variable_of
from ..views import wording

_NAME_IN_NAMESPACE = "__mltrain_steps__"  # there, `%reset` clears the steps too
_ABSENT = object()


@dataclass(eq=False)
class StepDeclaration:
    """A step that has not run. Give a list of them to `pipeline`."""

    name: str
    code: sources.Code = field(repr=False)
    given: dict[str, Any] = field(repr=False)  # its options, as they were written
    cell: str | None = field(default=None, repr=False)  # the id of the cell that declared it

    def __post_init__(self) -> None:
        self.name = OPTIONS["after"].read(self.name, "A step's name")[0]
        given = options.read_options(self.given)
        misplaced = [name for name in given if not OPTIONS[name].for_step]
        if misplaced:
            flag = OPTIONS[min(misplaced)].flag
            message = f"`{flag}` is for a whole pipeline, and `{self.name}` is a step."
            raise Error("bad-option", message, "Give it to `%pipeline` or `mlt.pipeline`.")
        if self.given.get("resume"):
            hint = "A search that has not changed is reused. Resume it with `%%experiment`."
            raise Error("bad-option", "A step cannot `--resume` a search.", hint)

    def interface(self, code: sources.Code | None = None) -> Interface:
        """Return what the step reads and assigns, going by its code and by its options."""
        found = interface_of(code or self.code)
        given = options.read_options(self.given)
        if declared_outputs := set(given.get("out", ())):
            is_function = self.code.program.kind == "function"
            found.assigns = declared_outputs
            found.surely = declared_outputs if is_function else found.surely & declared_outputs
        # A search assigns its parameters, and an item does not come from another step.
        varied = set(given.get("param", ()))
        item = set(given.get("for_each", ())[:1])
        found.reads = found.reads - varied - item
        found.required = found.required - varied - item
        variables = set(map(variable_of, varied))  # `cfg` is still read if `cfg.lr` is varied
        found.assigns = found.assigns | variables
        found.surely = found.surely | variables
        if item:  # a list of modules, or of one function, is of no use
            found.assigns = found.assigns - found.imports.keys() - found.definitions.keys()
            found.surely = found.assigns
        return found

    def __str__(self) -> str:
        found = self.interface()
        given = options.read_options(self.given)
        item, items = given.get("for_each", (None, None))
        reads = {
            name for name in found.reads if name in found.required or name not in found.assigns
        }
        for expression in (given.get("when"), items):
            if isinstance(expression, str):
                reads.update(names_in(ast.parse(expression), ast.Load))
        read = _listed(reads - PROVIDED)
        assigned = _listed(found.assigns - found.imports.keys())
        verb = "gathers lists in" if item else "assigns"
        return f"Step {self.name}: reads {read}; {verb} {assigned}."


@dataclass
class _Result:
    """A value that a pipeline has put in the notebook."""

    value: Any
    replaced: Any  # what the name had before, or `_ABSENT`
    cell_count: int  # how many cells had been run by then


@dataclass
class Declared:
    """A notebook's steps, and what its pipelines have put in it."""

    steps: dict[str, StepDeclaration] = field(default_factory=dict)
    _results: dict[str, _Result] = field(default_factory=dict)  # by name
    # The new steps of the latest run of cells that each declared one, and the cell count then.
    _new_steps: list[str] = field(default_factory=list)
    _cell_count: int = 0

    @classmethod
    def of(cls, namespace: dict[str, Any]) -> Declared:
        """Return the steps of the notebook that has this namespace."""
        declared: Declared = namespace.setdefault(_NAME_IN_NAMESPACE, cls())
        return declared

    def add(self, step: StepDeclaration) -> None:
        """Add a step, in the place of one that has its name or that its cell declared before."""
        known = list(self.steps.values())
        replaced = [s for s in known if s.name == step.name or (s.cell and s.cell == step.cell)]
        cell_count = len(cells_run())
        follows_a_step = self._cell_count == cell_count - 1
        new_steps = self._new_steps if follows_a_step else []
        if replaced and replaced[0].code.program.source == step.code.program.source:
            # The cells are being run in order, so those just before it have been put above it.
            moved = [other for other in known if other.name in new_steps and other not in replaced]
            known = [other for other in known if other not in moved]
            position = known.index(replaced[0])
            known[position:position] = moved
        updated = [step if other in replaced else other for other in known]
        self.steps = {each.name: each for each in [*updated, step]}
        self._new_steps = [] if replaced else [*new_steps, step.name]
        self._cell_count = cell_count

    def forget(self, titles: list[str]) -> None:
        """Remove these steps. If a title is unknown, raise and remove none."""
        for title in titles:
            known_step(title, self.steps, "`--forget`")
        for title in titles:
            self.steps.pop(title, None)

    def forget_cells(self, cells: list[str]) -> None:
        """Remove the steps that the cells with these ids have declared."""
        self.steps = {name: step for name, step in self.steps.items() if step.cell not in cells}

    def note_results(self, values: dict[str, Any], before: dict[str, Any]) -> None:
        """Note the values that a pipeline puts in the notebook. `before` is what it saw there."""
        cell_count = len(cells_run())
        for name, value in values.items():
            self._results[name] = _Result(value, before.get(name, _ABSENT), cell_count)

    def without_results(self, namespace: dict[str, Any]) -> dict[str, Any]:
        """Return the namespace as it would be if no pipeline had put its results in it.

        Without this, a step such as `x = x / 16` would start from its own result each time.
        """
        seen = dict(namespace)
        for name, result in list(self._results.items()):
            is_same_object = name in seen and seen[name] is result.value
            # Equal small values are one object, and a value may have been changed in place.
            if is_same_object and not _is_assigned(name, cells_run()[result.cell_count :]):
                del seen[name]
                if result.replaced is not _ABSENT:
                    seen[name] = result.replaced
            else:
                del self._results[name]
        return seen


def _is_assigned(name: str, cells: list[str]) -> bool:
    return any(name in assigned_in(cell) for cell in cells if name in cell)


def _listed(names: set[str]) -> str:
    return wording.listed(sorted(names)) or "nothing"
