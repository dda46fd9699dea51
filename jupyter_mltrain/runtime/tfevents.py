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

# A record is its length and a checksum, then its data and another checksum.
_HEADER_BYTES = 12
_CHECKSUM_BYTES = 4
_LARGEST_RECORD = 1 << 20  # a larger one is an image or a graph

# The wire types of protocol buffers.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_LENGTHS = {1: 8, 5: 4}

# The numbers of the fields that are read, of `Event`, `Summary.Value` and `TensorProto`.
_EVENT_TIME, _EVENT_STEP, _EVENT_SUMMARY = 1, 2, 5
_VALUE_TAG, _VALUE_SIMPLE, _VALUE_TENSOR = 1, 2, 8
_TENSOR_TYPE, _TENSOR_CONTENT, _TENSOR_FLOATS, _TENSOR_DOUBLES = 1, 4, 5, 6
_FORMATS = {1: "<f", 2: "<d"}  # by a tensor's type


class EventFiles:
    """Follows the event files under a folder, and ignores events from before `since`."""

    def __init__(self, folder: str, since: float = 0) -> None:
        self._folder = Path(folder)
        self._since = since
        self._offsets: dict[Path, int] = {}

    def read_new(self) -> Iterator[dict[str, Any]]:
        """Yield the `file`, `offset`, `step` and `values` of each new event that has scalars."""
        for path in sorted(self._folder.rglob("*tfevents*")):
            with contextlib.suppress(OSError), path.open("rb") as file:
                for offset, record in self._new_records(path, file):
                    scalars = self._parse(record)
                    if scalars:
                        yield {"file": str(path), "offset": offset, **scalars}

    def _parse(self, record: bytes) -> dict[str, Any] | None:
        """Return a record's `step` and `values`, or None if it is old, damaged or has none."""
        with contextlib.suppress(ValueError, LookupError, TypeError, struct.error):
            event = dict(_fields(record))
            (written_at,) = struct.unpack("<d", event[_EVENT_TIME])
            if written_at >= self._since:
                values = dict(_scalars(event.get(_EVENT_SUMMARY, b"")))
                if values:
                    return {"step": event.get(_EVENT_STEP, 0), "values": values}
        return None

    def _new_records(self, path: Path, file: Any) -> Iterator[tuple[int, bytes]]:
        """Yield each whole record that has not been read yet, after the offset of its end."""
        size = path.stat().st_size
        while self._offsets.get(path, 0) + _HEADER_BYTES <= size:
            start = file.seek(self._offsets.get(path, 0))
            (length,) = struct.unpack("<Q4x", file.read(_HEADER_BYTES))
            end = start + _HEADER_BYTES + length + _CHECKSUM_BYTES
            if end > size:  # still being written
                return
            self._offsets[path] = end
            if length < _LARGEST_RECORD:
                yield end, file.read(length)


def _scalars(summary: bytes) -> Iterator[tuple[str, str]]:
    """Yield the tag of each value of a summary that is one number, and the number as text."""
    for _, packed in _fields(summary):
        value = dict(_fields(packed))
        tensor = dict(_fields(value.get(_VALUE_TENSOR, b"")))
        form: str | None
        if _VALUE_SIMPLE in value:
            form = "<f"
            data = value[_VALUE_SIMPLE]
        else:
            form = _FORMATS.get(tensor.get(_TENSOR_TYPE, 0))
            data = (
                tensor.get(_TENSOR_CONTENT)
                or tensor.get(_TENSOR_FLOATS)
                or tensor.get(_TENSOR_DOUBLES)
            )
        if form and data and len(data) == struct.calcsize(form):
            (number,) = struct.unpack(form, data)
            text = f"{number:.7g}" if abs(number) < 1e6 else repr(number)  # whole digits stay
            yield value[_VALUE_TAG].decode(), text


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Yield the number and the value, an int or bytes, of each field of a protocol buffer."""
    position = 0
    while position < len(data):
        key, position = _read_varint(data, position)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            value, position = _read_varint(data, position)
            yield number, value
            continue
        if wire_type == _LENGTH_DELIMITED:
            length, position = _read_varint(data, position)
        else:
            length = _FIXED_LENGTHS[wire_type]
        yield number, data[position : position + length]
        position += length


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the number that starts at a position, and the position after it."""
    number = 0
    for count in range(10):
        byte = data[position + count]
        number |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return number, position + count + 1
    raise ValueError("a number has no end")


def main(folder: str, since: str = "") -> None:
    """Print the scalars under a folder. Given a time, go on until nobody reads the output."""
    files = EventFiles(folder, float(since or 0))
    while True:
        for scalars in files.read_new():
            print(MARK + json.dumps(scalars))
        if not since:
            return
        print(flush=True)  # fails once the reader has gone
        time.sleep(0.25)


if __name__ == "__main__":
    main(*sys.argv[1:])
