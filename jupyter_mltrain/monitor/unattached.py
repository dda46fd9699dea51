"""Tells how to attach to a run that has ended after the kernel that was to get its outputs.

That kernel holds a lock on a file in the run's folder. The file is removed once a kernel has seen
the run end, so one that is there and is not locked stands for a kernel that has gone.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..errors import Error
from ..records import locks
from ..records.folder import RunFolder
from ..runtime.events import Finding

CODE = "not-attached"

_POLL_SECONDS = 1.0


def watch_from_kernel(folder: RunFolder, has_ended: Callable[[], bool]) -> None:
    """Hold the run's lock for as long as the run goes on and this kernel lives."""
    held = contextlib.ExitStack()
    with contextlib.suppress(OSError):  # the run may be another user's
        held.enter_context(locks.hold_while_waiting(_lock_file(folder)))

    def release_at_the_end() -> None:
        with held, contextlib.suppress(Error):
            while _lock_file(folder).exists() and not has_ended():
                time.sleep(_POLL_SECONDS)

    threading.Thread(target=release_at_the_end, name=folder.name, daemon=True).start()


def note_attached(folder: RunFolder) -> None:
    """Note that a kernel has seen the run end."""
    with contextlib.suppress(OSError):
        _lock_file(folder).unlink()


def finding(folder: RunFolder) -> Finding | None:
    """Return how to attach to a run that has succeeded, if its kernel had gone by then."""
    if not locks.is_abandoned(_lock_file(folder)):
        return None
    message = (
        "The kernel was restarted or shut down before this run ended, so the notebook does not "
        "have its outputs."
    )
    return Finding(CODE, message, f"`%mltrain attach {folder.name}` brings them into a notebook.")


def _lock_file(folder: RunFolder) -> Path:
    return folder.path / "kernel.lock"
