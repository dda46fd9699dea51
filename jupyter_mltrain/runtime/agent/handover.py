"""How a pod that is kept warm gets its next run, through `exec`.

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

_SLOT, _NEXT_RUN = layout.LOCAL / "slot", layout.LOCAL / "next-run.json"
_POLL_SECONDS, _SENDING_SECONDS = 0.01, 60


def receive(run: str) -> None:
    """The sender may repeat it."""
    if _take_slot(run):
        os.write(1, ACCEPTED)
        if (line := sys.stdin.buffer.readline()).endswith(b"\n"):
            draft = _NEXT_RUN.with_suffix(f".{os.getpid()}")
            draft.write_bytes(line)
            draft.replace(_NEXT_RUN)
            os.write(1, ACCEPTED)


def wait(seconds: float, after: str) -> dict[str, Any] | None:
    """The next run other than `after`, or None once it is too late for one."""
    deadline = time.monotonic() + seconds
    while (late := time.monotonic() - deadline) < 0 or (not close() and late < _SENDING_SECONDS):
        if _NEXT_RUN.exists():
            given: dict[str, Any] = json.loads(_NEXT_RUN.read_bytes())
            _NEXT_RUN.unlink()
            _SLOT.unlink(missing_ok=True)
            if given["setup"]["run"] != after:
                return given
        time.sleep(_POLL_SECONDS)
    return None


def close() -> bool:
    """Take no more runs. False if one is on its way."""
    return _take_slot("-")


def _take_slot(name: str) -> bool:
    with contextlib.suppress(FileExistsError):
        _SLOT.symlink_to(name)
    return _SLOT.readlink().name == name
