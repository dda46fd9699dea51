"""Writes a replica's output as log lines that each say where they belong, and reads them back.

    0.9f3a:1c40:d| a whole line
    0.9f3a:1c4d:14+ the start of another\\

A *life* (`0.9f3a`) is one run of the container: how many came before it, and a random part. The
offset counts that life's bytes, so a reader knows exactly what it has seen and what it has missed.
The length tells a line that the kubelet tore as it rotated the log.
"""

from __future__ import annotations

import hashlib
import re
import secrets
from collections.abc import Iterator
from typing import NamedTuple

_FRAME = re.compile(rb"(?s)(\d{1,6}\.[0-9a-f]{4,12}):([0-9a-f]{1,12}):([0-9a-f]{1,4})([|+]) (.*)")
_WHOLE_LINE = b"%s:%x:%x| %s"
_PART_OF_LINE = b"%s:%x:%x+ %s\\\n"
_MAX_DATA_BYTES = 8000  # container runtimes cut longer lines
_MAX_CONTINUATION_BYTES = 3  # of one character in UTF-8


class Frame(NamedTuple):
    """A piece of a replica's output, with its position."""

    life: str
    offset: int
    data: bytes


def new_life(lives_before: int) -> str:
    """Return the name of a new run of the container."""
    return f"{lives_before}.{secrets.token_hex(2)}"


def life_in_warm_pod(token: str) -> str:
    """Return the life of a run in a warm pod, which tells it from the other runs in that log."""
    return f"0.{hashlib.sha256(token.encode()).hexdigest()[:12]}"


def lives_before(life: str) -> int:
    """Return how often the container had run before this life."""
    return int(life.partition(".")[0])


def encode(life: str, offset: int, data: bytes) -> Iterator[bytes]:
    """Yield the log lines for data that starts at this offset."""
    start = 0
    while start < len(data):
        end = _end_of_frame(data, start)
        piece = data[start:end]
        template = _WHOLE_LINE if piece.endswith(b"\n") else _PART_OF_LINE
        yield template % (life.encode(), offset + start, len(piece), piece)
        start = end


def _end_of_frame(data: bytes, start: int) -> int:
    """Return where the frame that begins at `start` ends."""
    newline = data.find(b"\n", start, start + _MAX_DATA_BYTES)
    if newline >= 0:
        if data.endswith(b"\r", start, newline):  # some runtimes drop it before a newline
            return newline
        return newline + 1

    end = min(start + _MAX_DATA_BYTES, len(data))
    for _ in range(_MAX_CONTINUATION_BYTES):
        is_within_character = end < len(data) and data[end] & 0xC0 == 0x80
        if is_within_character:
            end -= 1
    return end


def decode(line: bytes) -> Frame | None:
    """Return the frame on a line without its newline, or None if the runtime did not write it.

    A torn frame has no data, so the next one shows the gap.
    """
    match = _FRAME.fullmatch(line)
    if not match:
        return None
    life, offset, length, kind, text = match.groups()
    data = text + b"\n" if kind == b"|" else text[:-1]
    is_torn = len(data) != int(length, 16)
    return Frame(life.decode(), int(offset, 16), b"" if is_torn else data)
