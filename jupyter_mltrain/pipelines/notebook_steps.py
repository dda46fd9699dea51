"""The steps that a notebook has, kept in line with its cells."""

from __future__ import annotations

import math
import time
from typing import Any

from ..capture.kernel import is_headless, notebook_path
from ..config.pipeline import known_step
from ..runtime.events import Finding
from . import cells
from .declarations import StepDeclaration
from .screen import Screen
from .step_order import StepOrder

_NAME_IN_NAMESPACE = "__mltrain_steps__"  # there, `%reset` clears the steps too
_PAUSE_SECONDS = 2.0  # Run All leaves less than this between two cells


class NotebookSteps:
    """Follows the cells that run, and says which steps a pipeline has."""

    def __init__(self) -> None:
        self._order = StepOrder()
        # What each cell declared when it last ran. A deleted cell may come back, so it stays here.
        self._declared: list[StepDeclaration] = []
        self._on_screen: list[cells.Cell] = []
        self._deleted: set[str] = set()
        self._idle_since = time.monotonic()

    @classmethod
    def of(cls, namespace: dict[str, Any]) -> NotebookSteps:
        """Return the steps of the notebook that has this namespace."""
        steps: NotebookSteps = namespace.setdefault(_NAME_IN_NAMESPACE, cls())
        return steps

    @property
    def names(self) -> list[str]:
        return [step.name for step in self._order.steps]

    def before_request(self) -> None:
        """Keep the cells that our Lab extension sends ahead of a cell that runs a pipeline."""
        self._on_screen = cells.on_screen() or self._on_screen

    def before_cell(self) -> None:
        """Take note of the cell that is about to run, and of those that have been deleted."""
        cell = cells.running()
        if time.monotonic() - self._idle_since > _PAUSE_SECONDS:
            self._order.note_pause()
        self._idle_since = math.inf  # a magic may run further cells within this one
        # Each cell of a Run All repeats the list, even if the deletion has been undone.
        deleted = cells.deleted()
        gone = deleted - self._deleted
        self._deleted = deleted
        if not cell.step_line:
            self._order.note_other_cell()
            if cells.is_top(cell):
                self._order.note_top()
            if cell.id:
                gone.add(cell.id)
                self._declared = [step for step in self._declared if step.cell_id != cell.id]
        self._order.remove([step for step in self._order.steps if step.cell_id in gone])

    def after_cell(self) -> None:
        self._idle_since = time.monotonic()
        self._on_screen = []

    def add(self, step: StepDeclaration) -> None:
        """Add the step that the running cell declares."""
        self._declared = [other for other in self._declared if not step.is_rerun_of(other)]
        self._declared.append(step)
        self._order.add(step)

    def forget(self, titles: list[str]) -> None:
        """Remove these steps. If a title is unknown, raise and remove none."""
        for title in titles:
            known_step(title, self.names, "`--forget`")
        for step in self._declared:
            if step.name in titles:
                step.is_forgotten = True
        self._order.remove([step for step in self._order.steps if step.name in titles])

    def for_pipeline(self) -> tuple[list[StepDeclaration], list[Finding]]:
        """Return the steps of a pipeline that starts now, and what the user has to know of them."""
        if not self._declared:
            return [], []
        cell = cells.running()
        ids = [each.id for each in self._on_screen]
        if cell.id in ids:
            screen = Screen(self._on_screen, ids.index(cell.id), self._declared)
            self._order.settle(screen.steps())
            findings = screen.findings()
        elif is_headless() and notebook_path():  # its runner goes from top to bottom, once
            findings = []
        else:
            findings = self._order.start_pipeline(cell)
        return list(self._order.steps), findings
