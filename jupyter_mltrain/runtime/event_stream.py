"""Events inside a text stream: a marker made from the run's token, JSON, then a newline."""

from __future__ import annotations

import functools
import json
import math
import os
import time
from collections.abc import Iterator
from typing import Any

from .files import when_there_is_room

Event = dict[str, Any]


def event(kind: str, /, **fields: Any) -> Event:
    return {"type": kind, "time": time.time(), **fields}


def number(value: float) -> float | str:
    """JSON has no NaN or infinity, so those go as text, which `float` reads back."""
    return value if math.isfinite(value) else str(value)


def json_line(message: Event) -> bytes:
    return json.dumps(message, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def parse_line(line: bytes) -> Event | None:
    """The event on a line, or None if a dying writer tore it."""
    try:
        message = json.loads(line)
    except ValueError:
        return None
    return message if isinstance(message, dict) and "type" in message else None


def encode(token: str, message: Event) -> bytes:
    return _marker(token) + json_line(message)


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[when_there_is_room(functools.partial(os.write, descriptor, view)) :]


def _marker(token: str) -> bytes:
    return b"\x1e" + token.encode()


class Splitter:
    """Takes a stream apart into text and events, with the same result however it is chunked."""

    def __init__(self, token: str) -> None:
        self._marker = _marker(token)
        self._held = b""

    def feed(self, chunk: bytes) -> Iterator[bytes | Event]:
        data, position = self._held + chunk, 0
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
            message = parse_line(data[start:end].rpartition(self._marker)[2])
            if message:
                yield message
            position = end + 1

    def _partial_marker(self, data: bytes, position: int) -> int:
        start = data.rfind(self._marker[:1], max(position, len(data) - len(self._marker)))
        return start if start >= 0 and self._marker.startswith(data[start:]) else len(data)
