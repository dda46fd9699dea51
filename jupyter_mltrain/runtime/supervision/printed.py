"""How much of what the chief prints is repeated in the cell. The logs have all of it."""

from __future__ import annotations

import re

# In characters, so that a notebook stays small. It spends some on each line besides the text.
_HEAD, _TAIL, _PER_LINE, _TAIL_LINES = 30_000, 8_000, 12, 100
_MOST_WITH_BARS = 2_000_000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_OVERWRITTEN = re.compile(r"(?<![^\n\r])[^\n\r]*\r(?!\n)")


class Printed:
    def __init__(self, run: str) -> None:
        self._run = run
        self._kept = self._sent = 0
        self._tail, self._skipped = "", False

    def add(self, text: str) -> str:
        """The part to show now. A progress bar counts only for the line that it leaves behind."""
        shown = 0
        for line in () if self._tail else _LINE.findall(text):
            self._kept += len(_OVERWRITTEN.sub("", line)) + _PER_LINE * line.endswith("\n")
            self._sent += len(line)
            if self._kept > _HEAD or self._sent > _MOST_WITH_BARS:
                break
            shown += len(line)
        if shown < len(text):
            self._hold(text[shown:])
        return text[:shown]

    def _hold(self, text: str) -> None:
        both = self._tail + text
        self._tail = "".join(both[-_TAIL:].splitlines(keepends=True)[-_TAIL_LINES:])
        self._skipped |= len(self._tail) < len(both)

    def rest(self) -> str:
        """The end of it, once the code has finished."""
        if not self._skipped:
            return self._tail
        whole_lines = self._tail.partition("\n")[2] or self._tail
        return f"\n[Some lines are only in `mltrain logs {self._run}`.]\n{whole_lines}"
