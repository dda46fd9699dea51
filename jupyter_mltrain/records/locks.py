"""Locks that the system releases when the last process holding them ends.

A locked descriptor can be handed to another process, so "locked" means "alive or about to start"
with no gap, and with no process id to go stale.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


def open_private(path: Path) -> int:
    """Return a descriptor that appends to a file. A new file can be read only by its owner."""
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)


@contextlib.contextmanager
def holding(path: Path, *, wait: bool = True, shared: bool = False) -> Iterator[int | None]:
    """Lock a file and give its descriptor, or None if it is taken and we do not wait."""
    descriptor = open_private(path)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not wait:
        mode |= fcntl.LOCK_NB
    try:
        try:
            fcntl.flock(descriptor, mode)
        except BlockingIOError:
            yield None
        else:
            yield descriptor
    finally:
        os.close(descriptor)  # not an unlock: whoever was handed a copy still holds it


def is_held(path: Path) -> bool:
    """Tell whether any process has an exclusive lock on the file."""
    if not path.exists():
        return False
    with holding(path, wait=False, shared=True) as descriptor:
        return descriptor is None


@contextlib.contextmanager
def hold_while_waiting(path: Path) -> Iterator[None]:
    """Hold a waiter lock. It counts as abandoned if this process dies within the block."""
    with holding(path, shared=True):
        try:
            os.truncate(path, 1)  # an empty file is one that is not held yet
            yield
        finally:
            path.unlink(missing_ok=True)


def is_abandoned(path: Path) -> bool:
    """Tell whether a process has died while it held this waiter lock."""
    # NFS gives an exclusive lock only on a file that is open for writing.
    with contextlib.suppress(FileNotFoundError, BlockingIOError), path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(file.fileno())
        return status.st_nlink > 0 and status.st_size > 0
    return False
