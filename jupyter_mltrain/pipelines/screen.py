"""Takes a pipeline's steps from the cells on screen, where the front end has sent them."""

from __future__ import annotations

from ..runtime.events import Finding
from ..views import wording
from .cells import Cell
from .declarations import StepDeclaration


class Screen:
    """The notebook's code cells, each with the steps that it declared when it last ran."""

    def __init__(self, cells: list[Cell], position: int, declared: list[StepDeclaration]) -> None:
        """`position` is that of the cell that runs the pipeline. `declared` is oldest first."""
        self._age = {step: number for number, step in enumerate(declared)}
        ids = {cell.id for cell in cells}
        by_id: dict[str | None, list[StepDeclaration]] = {}
        by_text: dict[str, list[StepDeclaration]] = {}
        for step in declared:
            assert step.cell
            if step.cell.id in ids:
                by_id.setdefault(step.cell.id, []).append(step)
            else:  # pasting a cell or reloading an old notebook gives it a new id
                by_text.setdefault(step.cell.text.strip(), []).append(step)
        self._steps_of = {
            cell: _still_declared(cell, by_id.get(cell.id) or by_text.get(cell.text.strip(), []))
            for cell in cells
        }
        self._above = cells[: position + 1]
        self._below = cells[position + 1 :]

    def steps(self) -> list[StepDeclaration]:
        """Return the steps of the cells above. Of two with one name, the newer counts."""
        steps: dict[str, StepDeclaration] = {}
        for cell in self._above:
            for step in self._steps_of[cell]:
                steps[step.name] = max(steps.get(step.name, step), step, key=self._age.__getitem__)
        return [step for step in steps.values() if not step.is_forgotten]

    def findings(self) -> list[Finding]:
        """Say where the pipeline is not what the screen shows."""
        return [*self._edited(), *self._not_run(), *self._below_the_pipeline()]

    def _edited(self) -> list[Finding]:
        used = set(self.steps())
        names = [
            step.name
            for cell in self._above
            for step in self._steps_of[cell]
            if step in used and step.cell and not step.cell.has_text_of(cell)
        ]
        if not names:
            return []
        message = (
            f"For {wording.quoted(names)}, the cell on screen differs from the one that was last "
            "run. The pipeline has the earlier code."
        )
        return [Finding("step-differs", message, "Run the cell, and then the pipeline again.")]

    def _not_run(self) -> list[Finding]:
        lines = [cell.step_line for cell in self._above if not self._steps_of[cell]]
        listed = wording.quoted([line for line in lines if line])
        if not listed:
            return []
        message = f"The pipeline leaves out {listed}, which this kernel has not run."
        return [Finding("step-left-out", message, "Run the cell, and then the pipeline again.")]

    def _below_the_pipeline(self) -> list[Finding]:
        if any(cell.runs_pipeline for cell in self._below):  # the steps are for that one
            return []
        steps = [step for cell in self._below for step in self._steps_of[cell]]
        listed = wording.quoted([step.name for step in steps if not step.is_forgotten])
        if not listed:
            return []
        message = f"The pipeline leaves out {listed}, as it has only the steps above its own cell."
        return [Finding("step-left-out", message, "Move the pipeline's cell below the last step.")]


def _still_declared(cell: Cell, steps: list[StepDeclaration]) -> list[StepDeclaration]:
    """Return a cell's steps, less one whose `%%step` line has been removed or commented out."""
    return [step for step in steps if cell.step_line or not (step.cell and step.cell.step_line)]
