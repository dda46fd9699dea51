"""Gives a warm pod its next run, through `exec`.

The sender first takes the pod's one slot, and sends the run only when it has that of every pod.
A pod that leaves takes the slot itself, so it never leaves with a run on its way.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from typing import Any

from ..storage import layout

ACCEPTED = b"accepted\n"

_SLOT = layout.LOCAL / "slot"  # a link to the name of whoever has taken it
_NEXT_RUN = layout.LOCAL / "next-run.json"
_POLL_SECONDS = 0.01
_SENDING_SECONDS = 60


def receive(run: str) -> None:
    """Take the slot for a run, and then read the run from standard input. It can be repeated."""
    if not _take_slot(run):
        return
    os.write(1, ACCEPTED)
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return
    draft = _NEXT_RUN.with_suffix(f".{os.getpid()}")
    draft.write_bytes(line)
    draft.replace(_NEXT_RUN)
    os.write(1, ACCEPTED)


def wait(seconds: float, after: str) -> dict[str, Any] | None:
    """Return the next run other than `after`, or None once it is too late for one."""
    deadline = time.monotonic() + seconds
    while True:
        overdue = time.monotonic() - deadline
        if overdue >= 0:
            is_closed = close()
            if is_closed or overdue >= _SENDING_SECONDS:
                return None
        if _NEXT_RUN.exists():
            next_run: dict[str, Any] = json.loads(_NEXT_RUN.read_bytes())
            _NEXT_RUN.unlink()
            _SLOT.unlink(missing_ok=True)
            if next_run["setup"]["run"] != after:
                return next_run
        time.sleep(_POLL_SECONDS)


def close() -> bool:
    """Take no more runs. Return False if one is on its way."""
    return _take_slot("-")


def _take_slot(name: str) -> bool:
    """Take the slot if it is free, and return whether this name has it."""
    with contextlib.suppress(FileExistsError):
        _SLOT.symlink_to(name)
    return _SLOT.readlink().name == name
