"""Events inside a text stream: a marker made from the run's token, JSON, then a newline."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator

from .events import Event, Mask, json_line, parse_line
from .files import when_there_is_room


def encode(token: str, event: Event, mask: Mask | None = None) -> bytes:
    """Return an event as it is written into a stream, with `mask` applied to its free text."""
    return _marker(token) + json_line(event, mask)


def write_all(descriptor: int, data: bytes) -> None:
    """Write all the data, waiting for room if the disk is full."""
    view = memoryview(data)
    while view:
        written = when_there_is_room(functools.partial(os.write, descriptor, view))
        view = view[written:]


def _marker(token: str) -> bytes:
    return b"\x1e" + token.encode()


class Splitter:
    """Takes a stream apart into text and events, with the same result however it is chunked."""

    def __init__(self, token: str) -> None:
        self._marker = _marker(token)
        self._held = b""

    def feed(self, chunk: bytes) -> Iterator[bytes | Event]:
        """Yield the text and the events that are complete once this chunk is added."""
        data = self._held + chunk
        position = 0
        while True:
            start = data.find(self._marker, position)
            if start < 0:
                start = self._partial_marker(data, position)
            if start > position:
                yield data[position:start]
            end = data.find(b"\n", start)
            if end < 0:
                self._held = data[start:]
                return
            # A writer that died halfway leaves a torn event, which the next marker follows.
            line = data[start:end].rpartition(self._marker)[2]
            event = parse_line(line, is_fresh=True)
            if event:
                yield event
            position = end + 1

    def _partial_marker(self, data: bytes, position: int) -> int:
        """Return where a marker that the next chunk may complete starts, or else the length."""
        start = data.rfind(self._marker[:1], max(position, len(data) - len(self._marker)))
        if start >= 0 and self._marker.startswith(data[start:]):
            return start
        return len(data)
