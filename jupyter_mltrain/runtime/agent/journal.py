"""Writes everything that a replica says to the pod's log, and to files that outlast that log."""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path

from .. import event_stream
from ..events import Event
from . import frames

_PART_BYTES = 1 << 20  # the newest part is sent whole whenever it grows


class Journal:
    """The output of one life of a container. Each of its files is named by its first offset."""

    def __init__(self, folder: Path, token: str, life: str) -> None:
        self._folder = folder / life
        self._token = token
        self._life = life
        self._size = 0
        self._part_start = 0
        self._lock = threading.Lock()

    def emit(self, event: Event) -> None:
        """Add an event to the output."""
        self.write(event_stream.encode(self._token, event))

    def write(self, data: bytes) -> None:
        """Add data to the files and to the log. If one of them fails, the other still gets it."""
        with self._lock:
            if self._size - self._part_start >= _PART_BYTES:
                self._part_start = self._size
            try:
                self._append(data)
            except OSError:  # the log still has it, and a new part keeps the offsets true
                self._part_start = self._size + len(data)
            with contextlib.suppress(OSError):
                event_stream.write_all(1, b"".join(frames.encode(self._life, self._size, data)))
            self._size += len(data)

    def _append(self, data: bytes) -> None:
        if self._part_start == self._size:
            self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / f"{self._part_start:012x}").open("ab") as part:
            part.write(data)
