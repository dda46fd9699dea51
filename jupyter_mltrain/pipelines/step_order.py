"""Infers the notebook's steps from the order in which cells run, where they cannot be seen."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..runtime.events import Finding
from ..views import wording
from .cells import Cell
from .declarations import StepDeclaration


@dataclass
class _Pass:
    """The steps of cells that have run one after another, with no pause."""

    is_from_top: bool = False
    names: list[str] = field(default_factory=list)
    known_count: int = 0  # of those that had been declared before
    unchanged_count: int = 0  # nobody runs an unchanged step again, except on the way down

    @property
    def is_run_all(self) -> bool:
        return self.is_from_top and self.known_count > 0


class StepOrder:
    """The steps in their most likely order.

    Run All settles it. Between two of those, a step keeps its place and a new one goes last.
    """

    def __init__(self) -> None:
        self.steps: list[StepDeclaration] = []
        self._pass = _Pass()
        self._doubtful: set[str] = set()  # the steps that may have moved or gone
        self._unplaced: set[str] = set()  # the new steps, whose cells may be anywhere
        self._last_new: list[str] = []  # the new steps of the cells that have just run
        self._last_unchanged: str | None = None  # the step before, if it was unchanged
        self._last_pipeline: Cell | None = None
        self._has_paused = False  # since that pipeline

    def note_pause(self) -> None:
        """Take note that the next cell was started by hand."""
        self._has_paused = True
        self._end_pass()

    def note_top(self) -> None:
        """Take note that a cell from the top of the notebook runs."""
        if not self._pass.is_from_top:
            self._end_pass()
            self._pass.is_from_top = True
            self._last_unchanged = None

    def note_other_cell(self) -> None:
        """Take note that a cell runs which is no step."""
        self._last_new = []

    def add(self, step: StepDeclaration) -> None:
        """Add a step, in the place of one that has its name or that its cell declared before."""
        replaced = [other for other in self.steps if step.replaces(other)]
        is_repeat = any(other.name in self._pass.names for other in replaced)
        if is_repeat and not self._pass.is_from_top:
            self._end_pass()
        is_unchanged = any(step.has_code_of(other) for other in replaced)
        self._count(step, is_known=bool(replaced), is_unchanged=is_unchanged)
        if is_unchanged:
            self._place_above(replaced[0], is_sure=not is_repeat)
        elif not replaced and self._last_pipeline:
            self._unplaced.add(step.name)
        updated = [step if other in replaced else other for other in self.steps]
        self.steps = list(dict.fromkeys([*updated, step]))
        self._last_new = [] if replaced else [*self._last_new, step.name]
        self._last_unchanged = step.name if is_unchanged else None

    def remove(self, steps: list[StepDeclaration]) -> None:
        self.steps = [step for step in self.steps if step not in steps]

    def settle(self, steps: list[StepDeclaration]) -> None:
        """Take these for the notebook's steps, in its order."""
        self.steps = steps
        self._pass = _Pass()
        self._doubtful.clear()
        self._unplaced.clear()
        self._last_new = []
        self._last_unchanged = None

    def start_pipeline(self, cell: Cell) -> list[Finding]:
        """Bring `steps` up to date for the pipeline that this cell runs, and say what is unsure."""
        left_out = []
        if self._pass.is_run_all:
            left_out = [step.name for step in self.steps if step.name not in self._pass.names]
            self.settle(self._steps_of_pass())
        elif self._pass.unchanged_count > 1:  # the cells may have been run down to this one
            self._doubtful.update({step.name for step in self.steps} - set(self._pass.names))
        self._end_pass()
        last = self._last_pipeline
        if last and (self._has_paused or cell.is_same_as(last)):
            self._doubtful.update(filter(self._does_place_matter, self._unplaced))
        self._unplaced.clear()
        self._last_unchanged = None
        self._last_pipeline = cell
        self._has_paused = False
        return [*_left_out(left_out), *self._doubts()]

    def _count(self, step: StepDeclaration, *, is_known: bool, is_unchanged: bool) -> None:
        names = self._pass.names
        if step.name in names:
            return
        is_renamed = any(step.has_code_of(old) for old in self.steps if old.name not in names)
        self._pass.known_count += int(is_known or is_renamed)
        self._pass.unchanged_count += int(is_unchanged)
        names.append(step.name)

    def _place_above(self, rerun: StepDeclaration, *, is_sure: bool) -> None:
        """Take the cells that ran just before an unchanged step to be just above it."""
        new_names = self._last_new if is_sure else self._last_new[-1:]
        moved = [step for step in self.steps if step.name in new_names and step is not rerun]
        self.remove(moved)
        position = self.steps.index(rerun)
        name_above = self.steps[position - 1].name if position else None
        if self._last_unchanged not in (None, name_above, rerun.name):
            self._doubtful.update(filter(None, [self._last_unchanged, name_above, rerun.name]))
        self.steps[position:position] = moved
        self._unplaced.difference_update(new_names)
        if not is_sure:
            self._doubtful.update(filter(self._does_place_matter, (step.name for step in moved)))

    def _end_pass(self) -> None:
        """Take the order of a pass that has gone down through every step, and start another."""
        is_downwards = self._pass.is_run_all or self._pass.unchanged_count > 1
        if is_downwards and len(self._steps_of_pass()) == len(self.steps):
            self.settle(self._steps_of_pass())
        self._pass = _Pass()

    def _steps_of_pass(self) -> list[StepDeclaration]:
        by_name = {step.name: step for step in self.steps}
        return [by_name[name] for name in self._pass.names if name in by_name]

    def _does_place_matter(self, name: str) -> bool:
        """Tell whether a step uses a variable that has more than one value on the way down."""
        assigned: set[str] = set()
        reassigned: set[str] = set()
        own: set[str] = set()
        of_others: set[str] = set()
        for step in self.steps:
            interface = step.interface_when_declared
            assigns = (interface.assigns | interface.deletes) - interface.imports.keys()
            reassigned |= assigns & (assigned | interface.reads)
            assigned |= assigns
            used = own if step.name == name else of_others
            used.update(assigns, interface.reads)
        return bool(own & of_others & reassigned)

    def _doubts(self) -> list[Finding]:
        names = [step.name for step in self.steps]
        doubtful = [name for name in names if name in self._doubtful]
        if not doubtful:
            return []
        message = (
            "This notebook application does not tell the kernel the order of its cells, so the "
            f"steps may be in the wrong order around {wording.quoted(doubtful)}. The pipeline has "
            f"{wording.quoted(names)}."
        )
        hint = "Use Run All, and the pipeline has the notebook's steps in the notebook's order."
        return [Finding("step-order", message, hint)]


def _left_out(names: list[str]) -> list[Finding]:
    if not names:
        return []
    message = (
        f"The pipeline leaves out {wording.quoted(names)}, which no cell declared when the "
        "notebook last ran from the top."
    )
    return [Finding("step-left-out", message, "If the step belongs in it, use Run All.")]
