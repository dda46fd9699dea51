"""How much of what the chief prints is repeated in the cell. The logs have all of it."""

from __future__ import annotations

import re

# Limits in characters, so that a notebook stays small.
_HEAD = 30_000
_TAIL = 8_000
_MOST_WITH_BARS = 2_000_000  # counting what progress bars overwrite
_PER_LINE = 12  # what a notebook spends on each line besides the text
_TAIL_LINES = 100
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_OVERWRITTEN = re.compile(r"(?<![^\n\r])[^\n\r]*\r(?!\n)")


class CellOutput:
    """Lets the head of the output through as it comes, and holds its tail until the end."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._kept = 0  # characters that stay in the notebook
        self._sent = 0  # those, and the ones that are overwritten
        self._tail = ""
        self._has_skipped = False

    def add(self, text: str) -> str:
        """Take more output, and return the part of it to show now."""
        shown = 0 if self._tail else self._fill_head(text)
        if shown < len(text):
            self._add_to_tail(text[shown:])
        return text[:shown]

    def rest(self) -> str:
        """Return the tail, to be shown once the code has finished."""
        if not self._has_skipped:
            return self._tail
        whole_lines = self._tail.partition("\n")[2] or self._tail
        return f"\n[Some lines are only in `mltrain logs {self._run}`.]\n{whole_lines}"

    def _fill_head(self, text: str) -> int:
        """Return how many characters fit. A progress bar counts for the line that it leaves."""
        fitting = 0
        for line in _LINE.findall(text):
            self._kept += len(_OVERWRITTEN.sub("", line))
            if line.endswith("\n"):
                self._kept += _PER_LINE
            self._sent += len(line)
            if self._kept > _HEAD or self._sent > _MOST_WITH_BARS:
                break
            fitting += len(line)
        return fitting

    def _add_to_tail(self, text: str) -> None:
        whole = self._tail + text
        lines = whole[-_TAIL:].splitlines(keepends=True)
        self._tail = "".join(lines[-_TAIL_LINES:])
        if len(self._tail) < len(whole):
            self._has_skipped = True
