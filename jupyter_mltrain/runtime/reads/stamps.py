"""Stamps: short texts that change whenever a file does, and take no reading of it."""

from __future__ import annotations

import os
import stat

MISSING = ""
FOLDER = "folder"
SPECIAL = "special"  # a pipe, a socket or a device

# Jupyter and Python make these by themselves.
_CLUTTER = (".ipynb_checkpoints", "__pycache__", ".~")
_LINK = " -> "


def of(path: str) -> str:
    """Return the stamp of what is at a path. That of a link has its target too."""
    try:
        status = os.lstat(path)
        if not stat.S_ISLNK(status.st_mode):
            return _of_status(status)
        return f"{_of_status(os.stat(path))}{_LINK}{os.readlink(path)}"
    except (OSError, ValueError):
        return MISSING


def _of_status(status: os.stat_result) -> str:
    if stat.S_ISREG(status.st_mode):
        # A copy can keep the time of modification, but nothing can set that of the last change.
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return FOLDER if stat.S_ISDIR(status.st_mode) else SPECIAL


def size_in(stamp: str) -> int | None:
    """Return the size that a stamp has, or None unless it is that of a regular file."""
    first = stamp.partition(" ")[0]
    return int(first) if first.isdigit() else None


def names_in(folder: str) -> list[str]:
    """Return the sorted names in a folder, or none if it cannot be listed."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith(_CLUTTER))
    except (OSError, ValueError):
        return []
