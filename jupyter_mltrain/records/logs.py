"""Reads log files as a terminal would have left them: no colours, progress bars collapsed."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable
from pathlib import Path

_ESCAPE = re.compile(
    r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?)|[\0-\x08\x0b-\x0c\x0e-\x1f]"
)
_FIRST_READ = 16 << 10  # bytes
_LARGEST_PAGE = 4 << 20  # bytes
_LONGEST_LINE = 2000  # characters


def as_left_on_screen(text: str) -> str:
    """Return the text without escape codes, and with only what was drawn last on each line."""
    lines = _ESCAPE.sub("", text).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def size(path: Path) -> int:
    """Return the size of a log in bytes, which is 0 until it exists."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def page(path: Path, count: int, before: int | None = None) -> tuple[list[str], int]:
    """Return up to `count` lines that end at byte `before`, and the byte at which they start."""
    start = size(path) if before is None else min(before, size(path))
    if not start:
        return [], 0
    data = b""
    with path.open("rb") as file:
        while start and data.count(b"\n") <= count and len(data) < _LARGEST_PAGE:
            length = min(start, max(len(data), _FIRST_READ))
            start -= length
            file.seek(start)
            data = file.read(length) + data
    lines = data.removesuffix(b"\n").split(b"\n")
    skipped = max(len(lines) - count, 0)
    if start > 0 and len(lines) > 1:
        skipped = max(skipped, 1)  # the first may be cut
    start += sum(len(line) + 1 for line in lines[:skipped])
    return [_shown(line) for line in lines[skipped:]], start


def search(path: Path, words: str, count: int) -> tuple[list[str], int]:
    """Return the last `count` lines that hold `words`, in any case, and the number of all such."""
    wanted = words.casefold()
    total = 0
    found: collections.deque[str] = collections.deque(maxlen=count)
    if size(path):
        with path.open("rb") as file:
            while chunk := file.read(_LARGEST_PAGE) + file.readline(_LARGEST_PAGE):
                text = chunk.decode(errors="replace")
                if "\r" in text or "\x1b" in text:
                    text = as_left_on_screen(text)
                if wanted in text.casefold():
                    lines = [line for line in text.split("\n") if wanted in line.casefold()]
                    found.extend(lines[-count:])
                    total += len(lines)
    return [line[:_LONGEST_LINE] for line in found], total


def _shown(line: bytes) -> str:
    """Return one line as a terminal would have left it, cut short if it is very long."""
    last_drawn = line.rstrip(b"\r").rpartition(b"\r")[2]
    text = _ESCAPE.sub("", last_drawn.decode(errors="replace"))
    return text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}…"


class LogReader:
    """Follows one log as it grows, and puts `prefix` in front of each line."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        self._path = path
        self._prefix = prefix
        self._offset = 0

    def read_new(self, *, to_the_end: bool) -> str:
        """Return the lines since the last call. An unfinished one comes only with `to_the_end`."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                data = file.read()
        except FileNotFoundError:
            return ""
        if not to_the_end:
            data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        if not data:
            return ""
        lines = as_left_on_screen(data.decode(errors="replace")).removesuffix("\n").split("\n")
        return "".join(f"{self._prefix}{line}\n" for line in lines)


class JoinedLogs:
    """Follows several logs as one, with each line marked. More may appear while it is read."""

    def __init__(self, files: Callable[[], dict[str, Path]], *, is_always_marked: bool) -> None:
        self._files = files
        self._is_always_marked = is_always_marked
        self._readers: dict[Path, LogReader] = {}

    def read_new(self, *, to_the_end: bool) -> str:
        """Return the new lines of every log."""
        files = self._files()
        for name, path in files.items():
            mark = f"[{name}] " if self._is_always_marked or len(files) > 1 else ""
            self._readers.setdefault(path, LogReader(path, mark))
        return "".join(reader.read_new(to_the_end=to_the_end) for reader in self._readers.values())
