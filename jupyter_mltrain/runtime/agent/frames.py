"""A replica's output as log lines that each say where they belong.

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
_LONGEST = 8000  # container runtimes cut longer lines


class Frame(NamedTuple):
    life: str
    offset: int
    data: bytes


def new_life(lives_before: int) -> str:
    return f"{lives_before}.{secrets.token_hex(2)}"


def life_in_warm_pod(token: str) -> str:
    """Its log has other runs too, so a run's reader has to know which life is its own."""
    return f"0.{hashlib.sha256(token.encode()).hexdigest()[:12]}"


def lives_before(life: str) -> int:
    return int(life.partition(".")[0])


def encode(life: str, offset: int, data: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(data):
        end = data.find(b"\n", position, position + _LONGEST) + 1
        if not end:
            end = min(position + _LONGEST, len(data))
            for _ in range(3):  # not within a character
                end -= end < len(data) and data[end] & 0xC0 == 0x80
        elif data.endswith(b"\r\n", position, end):  # some runtimes drop that "\r"
            end -= 1
        piece = data[position:end]
        form = b"%s:%x:%x| %s" if piece.endswith(b"\n") else b"%s:%x:%x+ %s\\\n"
        yield form % (life.encode(), offset + position, len(piece), piece)
        position = end


def decode(line: bytes) -> Frame | None:
    """`line` has no newline. None if something other than the runtime wrote it.

    A torn frame has no data, so the next one shows the gap.
    """
    match = _FRAME.fullmatch(line)
    if not match:
        return None
    life, offset, length, kind, text = match.groups()
    data = text + b"\n" if kind == b"|" else text[:-1]
    return Frame(life.decode(), int(offset, 16), data if len(data) == int(length, 16) else b"")
