"""Reads log files as a terminal would have left them: no colours, progress bars collapsed."""

from __future__ import annotations

import re
from pathlib import Path

_ESCAPE = re.compile(
    r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?)|[\0-\x08\x0b-\x0c\x0e-\x1f]"
)
_TAIL_BYTES = 64 << 10


def as_left_on_screen(text: str) -> str:
    lines = _ESCAPE.sub("", text).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def tail(path: Path, lines: int) -> list[str]:
    try:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
    except FileNotFoundError:
        return []
    return as_left_on_screen(text).splitlines()[-lines:]


class LogReader:
    def __init__(self, path: Path, prefix: str = "") -> None:
        self._path, self._prefix, self._offset = path, prefix, 0

    def read_new(self, *, to_the_end: bool) -> str:
        """The lines that have been completed since the last call."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                data = file.read()
        except FileNotFoundError:
            return ""
        data = data if to_the_end else data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        if not data:
            return ""
        lines = as_left_on_screen(data.decode(errors="replace")).removesuffix("\n").split("\n")
        return "".join(f"{self._prefix}{line}\n" for line in lines)
