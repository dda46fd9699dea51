"""Writes the files of a model so that workers which share a disk do not get in each other's way.

A worker cannot wait for the others here, as they may not be saving at all. So each writes its own
files aside, and then moves them into place while it holds a lock.
"""

from __future__ import annotations

import collections
import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_HIDDEN_PREFIX = ".saving-"
_POLL_SECONDS = 0.002


class SavedFiles:
    """Writes what this worker saves, and remembers it."""

    def __init__(self, attempt_name: str) -> None:
        # A folder, as making one is atomic on network disks too. A killed worker's is left behind,
        # so each attempt has its own.
        self._lock_name = f"{_HIDDEN_PREFIX}{attempt_name}"
        self._counts: collections.Counter[str] = collections.Counter()  # by the path saved to
        self._files: dict[str, set[Path]] = collections.defaultdict(set)

    @contextlib.contextmanager
    def saving(self, path: str) -> Iterator[str]:
        """Give the path to save to in place of `path`: a file, a folder or a prefix of files."""
        with self.replacing(path) as staged:
            yield staged
        self._counts[_absolute(path)] += 1

    @contextlib.contextmanager
    def replacing(self, path: str) -> Iterator[str]:
        """Give a path aside, and afterwards move what was written there into place."""
        folder, name = os.path.split(path)
        destination = Path(folder).absolute()
        destination.mkdir(parents=True, exist_ok=True)
        # A mounted volume may be writable where its parent is not.
        beside = destination if os.access(destination, os.W_OK) else Path(path)
        with tempfile.TemporaryDirectory(dir=beside, prefix=_HIDDEN_PREFIX) as staging:
            yield f"{staging}/{name}"
            with _locked(beside / self._lock_name):
                self.add(path, _move_contents(Path(staging), destination))

    def add(self, path: str, files: list[Path]) -> None:
        """Note files that belong to what was saved to a path."""
        self._files[_absolute(path)].update(files)

    def count(self, path: str) -> int:
        """Count the times that something was saved to this path or below it."""
        return sum(count for saved, count in self._counts.items() if _is_within(saved, path))

    def raise_count(self, path: str, count: int) -> None:
        """Note that this worker holds what another had after that many saves."""
        self._counts[_absolute(path)] += max(count - self.count(path), 0)

    def files(self, path: str) -> list[Path]:
        """List the files that were saved to this path or below it, and still exist."""
        groups = (files for saved, files in self._files.items() if _is_within(saved, path))
        return sorted({file for files in groups for file in files if file.is_file()})


def _absolute(path: str) -> str:
    return str(Path(path).absolute())


def _is_within(saved: str, path: str) -> bool:
    return Path(saved).is_relative_to(_absolute(path))


@contextlib.contextmanager
def _locked(lock: Path) -> Iterator[None]:
    while True:
        try:
            lock.mkdir()
            break
        except FileExistsError:
            time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        lock.rmdir()


def _move_contents(source: Path, destination: Path) -> list[Path]:
    """Merge one folder into another, replacing each file at once. Return the files' new paths."""
    moved = []
    for entry in sorted(source.rglob("*")):
        target = destination / entry.relative_to(source)
        if entry.is_dir():
            target.mkdir(exist_ok=True)
        else:
            shutil.move(entry, target)
            moved.append(target)
    return moved
