"""Reads the scalars in TensorBoard's event files.

It is also run as text in other people's images, so it imports nothing of ours, nor TensorBoard.
"""

from __future__ import annotations

import contextlib
import json
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MARK = "[event file] "
_HEADER, _CHECKSUM, _LARGEST_SCALARS = 12, 4, 1 << 20
_FORMATS = {1: "<f", 2: "<d"}  # by a tensor's type


class EventFiles:
    def __init__(self, folder: str, since: float = 0) -> None:
        self._folder, self._since = Path(folder), since
        self._offsets: dict[Path, int] = {}

    def read_new(self) -> Iterator[dict[str, Any]]:
        for path in sorted(self._folder.rglob("*tfevents*")):
            with contextlib.suppress(OSError), path.open("rb") as file:
                for offset, record in self._records(path, file):
                    with contextlib.suppress(ValueError, LookupError, TypeError, struct.error):
                        event = dict(_fields(record))
                        if struct.unpack("<d", event[1])[0] >= self._since:
                            about = {"file": str(path), "offset": offset, "step": event.get(2, 0)}
                            values = dict(_scalars(event.get(5, b"")))
                            if values:
                                yield {**about, "values": values}

    def _records(self, path: Path, file: Any) -> Iterator[tuple[int, bytes]]:
        size = path.stat().st_size
        while self._offsets.get(path, 0) + _HEADER <= size:
            start = file.seek(self._offsets.get(path, 0))
            (length,) = struct.unpack("<Q4x", file.read(_HEADER))
            if start + _HEADER + length + _CHECKSUM > size:  # still being written
                return
            self._offsets[path] = start + _HEADER + length + _CHECKSUM
            if length < _LARGEST_SCALARS:
                yield self._offsets[path], file.read(length)


def _scalars(summary: bytes) -> Iterator[tuple[str, str]]:
    for _, packed in _fields(summary):
        value = dict(_fields(packed))
        tensor = dict(_fields(value.get(8, b"")))
        form = "<f" if 2 in value else _FORMATS.get(tensor.get(1, 0))
        data = value.get(2) or tensor.get(4) or tensor.get(5) or tensor.get(6) or b""
        if form and len(data) == struct.calcsize(form):
            yield value[1].decode(), f"{struct.unpack(form, data)[0]:.7g}"


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Of a protocol buffer, by their numbers."""
    position = 0
    while position < len(data):
        key, position = _varint(data, position)
        if key & 7 == 0:
            number, position = _varint(data, position)
            yield key >> 3, number
            continue
        length, position = (
            _varint(data, position) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], position)
        )
        yield key >> 3, data[position : position + length]
        position += length


def _varint(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for count in range(10):
        number |= (data[position + count] & 127) << 7 * count
        if data[position + count] < 128:
            return number, position + count + 1
    raise ValueError("a number has no end")


def main(folder: str, since: str = "") -> None:
    """With a time, it goes on until nobody reads it."""
    files = EventFiles(folder, float(since or 0))
    while True:
        for scalars in files.read_new():
            print(MARK + json.dumps(scalars))
        if not since:
            return
        print(flush=True)
        time.sleep(0.25)


if __name__ == "__main__":
    main(*sys.argv[1:])
