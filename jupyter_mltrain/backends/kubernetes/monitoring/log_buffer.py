"""Keeps one replica's output, as far as it has been fetched, in a file that outlives the recorder.

Each record says which source it continues, and how far: a header `SOURCE POSITION LENGTH`, then
the bytes. So the data and the place to resume from are written together.
"""

from __future__ import annotations

import os
import threading
from pathlib import Path

from ....records import locks
from ....runtime import event_stream

_READ_BYTES = 4 << 20


class LogBuffer:
    """A file of records, to which any thread appends and which one thread reads."""

    def __init__(self, path: Path) -> None:
        self.positions: dict[str, int] = {}  # how far each source has been fetched
        self._size = 0  # of the whole records
        self._lock = threading.Lock()
        self._writer = os.fdopen(locks.open_private(path), "ab")
        self._recover(path)
        self._reader = path.open("rb")

    def append(self, source: str, position: int, data: bytes) -> None:
        """Add data that takes a source up to this position."""
        record = b"%s %d %d\n%s" % (source.encode(), position, len(data), data)
        with self._lock:
            event_stream.write_all(self._writer.fileno(), record)
            self.positions[source] = position
            self._size += len(record)

    def read(self) -> bytes:
        """Return the next piece of the output. The first call starts at its beginning."""
        end = min(self._size, self._reader.tell() + _READ_BYTES)
        pieces = []
        while self._reader.tell() < end:
            _source, _position, length = self._reader.readline().split()
            pieces.append(self._reader.read(int(length)))
        return b"".join(pieces)

    def close(self) -> None:
        with self._lock:
            self._writer.close()
        self._reader.close()

    def _recover(self, path: Path) -> None:
        """Load the positions in the file, and drop a record that a dying recorder left torn."""
        file_size = path.stat().st_size
        with path.open("rb") as file:
            for header in iter(file.readline, b""):
                if not header.endswith(b"\n"):
                    break
                source, position, length = header.split()
                record_end = file.seek(int(length), os.SEEK_CUR)
                if record_end > file_size:
                    break
                self.positions[source.decode()] = int(position)
                self._size = record_end
        os.ftruncate(self._writer.fileno(), self._size)
