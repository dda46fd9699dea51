"""One replica's output as far as it has been fetched, in a file that outlives the recorder.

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
    def __init__(self, path: Path) -> None:
        self.positions: dict[str, int] = {}
        self._writer, self._lock = os.fdopen(locks.open_private(path), "ab"), threading.Lock()
        self._reader = path.open("rb")
        self._size, actual = 0, path.stat().st_size
        while (header := self._reader.readline()).endswith(b"\n"):
            source, position, length = header.split()
            if self._reader.seek(int(length), os.SEEK_CUR) > actual:
                break
            self.positions[source.decode()], self._size = int(position), self._reader.tell()
        os.ftruncate(self._writer.fileno(), self._size)  # what a dying recorder tore
        self._reader.close()
        self._reader = path.open("rb")

    def append(self, source: str, position: int, data: bytes) -> None:
        record = b"%s %d %d\n%s" % (source.encode(), position, len(data), data)
        with self._lock:
            event_stream.write_all(self._writer.fileno(), record)
            self.positions[source] = position
            self._size += len(record)

    def close(self) -> None:
        with self._lock:
            self._writer.close()
        self._reader.close()

    def read(self) -> bytes:
        """The next piece, starting from the beginning."""
        pieces, end = [], min(self._size, self._reader.tell() + _READ_BYTES)
        while self._reader.tell() < end:
            pieces.append(self._reader.read(int(self._reader.readline().split()[2])))
        return b"".join(pieces)
