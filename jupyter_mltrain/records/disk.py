"""Measures what runs hold on disk, and tells when the disk is getting short.

Runs share data, as blobs and as hard links. So every measure counts a file once.
"""

from __future__ import annotations

import collections
import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..runtime.events import Finding
from .folder import RunFolder
from .home import Home

SHORT = "disk-short"
HOW_TO_FREE = (
    "`mltrain list --sort size` shows what runs hold, and `mltrain clean --older-than 7d "
    "--dry-run` what deleting old ones would free."
)

_UNITS = ("B", "kB", "MB", "GB", "TB")
_FEW_FREE_BYTES = 2_000_000_000
_FEW_FREE_SHARE = 0.2  # a small disk is not short only because it is small
_RUNS_TO_HAVE_ROOM_FOR = 5


def size_text(size: float) -> str:
    """Return a size such as "812 B", "200.1 MB" or "2 GB"."""
    power = 0
    while size >= 999.95 and power < len(_UNITS) - 1:
        size /= 1000
        power += 1
    return f"{round(size, 1):g} {_UNITS[power]}"


def run_size(home: Home, folder: RunFolder) -> int:
    """Return the bytes of a run's folder and of its inputs, which other runs may share."""
    blobs = [home.blobs.folder / digest for digest in folder.blob_digests() or ()]
    return _size_of(_files_in([folder.path, *blobs]))


def home_size(home: Home) -> int:
    """Return the bytes of all runs and schedules together."""
    return _size_of(_files_in([home.path]))


def freed_by_deleting(home: Home, folders: list[RunFolder]) -> int:
    """Return the bytes that are freed if these runs go, and with them all unused blobs."""
    paths = [folder.path for folder in folders] + home.unused_files(without=folders)
    files = list(_files_in(paths))
    links = collections.Counter(file.st_ino for file in files)
    return _size_of(file for file in files if links[file.st_ino] >= file.st_nlink)


def is_short(home: Home, run_bytes: int = 0) -> bool:
    """Tell whether the disk has little room left, or too little for a few runs of this size."""
    usage = shutil.disk_usage(home.path)
    if not usage.total:  # some file systems report nothing at all
        return False
    reserve = min(_FEW_FREE_BYTES, usage.total * _FEW_FREE_SHARE)
    return usage.free < max(reserve, _RUNS_TO_HAVE_ROOM_FOR * run_bytes)


def findings(home: Home, folder: RunFolder) -> list[Finding]:
    """Return the finding that the disk is getting short for runs such as this one, if it is."""
    size = run_size(home, folder)
    if not is_short(home, size):
        return []
    free = size_text(shutil.disk_usage(home.path).free)
    message = f"The disk of {home.path} has only {free} free, and this run holds {size_text(size)}."
    return [Finding(SHORT, message, HOW_TO_FREE)]


def _size_of(files: Iterable[os.stat_result]) -> int:
    return sum({file.st_ino: file.st_size for file in files}.values())


def _files_in(paths: Iterable[Path]) -> Iterator[os.stat_result]:
    """Yield the status of these files, and of all files under those that are folders."""
    for path in paths:
        files = [str(path)]
        if path.is_dir():
            files = [f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names]
        for file in files:
            with contextlib.suppress(OSError):  # deleted just now
                yield os.lstat(file)
