"""What a front end tells the kernel of the notebook's cells."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from ..capture.sources import current_shell

_STEP_LINE = re.compile(r"^[ \t]*%%step\b(?P<line>.*)", re.MULTILINE)
_LOADS_EXTENSION = re.compile(r"^[ \t]*%(re)?load_ext\s+jupyter_mltrain\b", re.MULTILINE)
_RUNS_PIPELINE = re.compile(r"^[ \t]*%pipeline\b|^[^#\n]*\b(mlt|jupyter_mltrain)\.pipeline\(", re.M)


@dataclass(frozen=True)
class Cell:
    """A code cell. Only some front ends give it an id."""

    id: str | None
    text: str

    @property
    def step_line(self) -> str | None:
        """Its `%%step` line, if it has one."""
        match = _STEP_LINE.search(self.text)
        return match[0].strip() if match else None

    @property
    def runs_pipeline(self) -> bool:
        return bool(_RUNS_PIPELINE.search(self.text))

    def has_text_of(self, other: Cell) -> bool:
        return self.text.strip() == other.text.strip()

    def is_same_as(self, other: Cell) -> bool:
        """Tell whether these are two runs of one cell, as far as can be told."""
        return self.id == other.id if self.id and other.id else self.has_text_of(other)


def running() -> Cell:
    """Return the cell that the kernel is running."""
    text = _request().get("content", {}).get("code")
    if text is None:  # a terminal has no requests
        text = _history()[-1]
    return Cell(_metadata().get("cellId"), text)


def is_top(cell: Cell) -> bool:
    """Tell whether a cell is one that Run All comes to before any step."""
    first = next(filter(None, _history()), "")
    return bool(_LOADS_EXTENSION.search(cell.text)) or cell.has_text_of(Cell(None, first))


def deleted() -> set[str]:
    """Return the ids of the cells that the front end has reported as deleted."""
    return set(_metadata().get("deletedCells") or ())


def on_screen() -> list[Cell] | None:
    """Return the code cells, if our Lab extension has sent them with this request."""
    sent = _metadata().get("mltrainCells")
    return None if sent is None else [Cell(cell["id"], cell["text"]) for cell in sent]


def _history() -> list[str]:
    return list(current_shell().history_manager.input_hist_raw)


def _metadata() -> dict[str, Any]:
    return dict(_request().get("metadata") or {})


def _request() -> dict[str, Any]:
    kernel = getattr(current_shell(), "kernel", None)
    return dict(kernel.get_parent()) if kernel else {}
