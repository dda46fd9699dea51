"""Chooses the runs that `mltrain clean` deletes, and deletes them while others are submitted."""

from __future__ import annotations

import time
from dataclasses import dataclass

from ..errors import Error
from ..records import disk
from ..records.folder import RunFolder
from ..records.home import Home
from . import listing
from .live import LiveRun


@dataclass
class Choice:
    """The runs that have ended long enough ago, apart from the tagged ones."""

    folders: list[RunFolder]
    spared: int  # the number of tagged ones


def choose(home: Home, ended_for: float | None) -> Choice:
    """Choose among the runs that ended this many seconds ago or more. None chooses no run."""
    if ended_for is None:
        return Choice([], 0)
    rows, _ = listing.rows(home)  # a damaged run is left for `delete`
    limit = time.time() - ended_for
    old = [row.summary for row in rows if row.summary.finished and row.summary.finished <= limit]
    folders = [home.folder(run.name) for run in old if not run.tags]
    return Choice(sorted(folders, key=lambda folder: folder.name), len(old) - len(folders))


def clean(home: Home, folders: list[RunFolder]) -> int:
    """Delete these runs and the data that no other uses. Return the number of bytes freed."""
    if not home.path.is_dir():
        return 0
    for folder in folders:
        try:
            run = LiveRun(home, folder)
            if run.started_here:
                run.discard()
        except Error:
            if folder.path.exists():  # or else another command has deleted it just now
                raise
    # A submit may be reading one of them, to clone it, resume it or reuse its steps.
    with home.cleaning():
        freed = disk.freed_by_deleting(home, folders)
        for folder in folders:
            home.remove(folder)
        home.remove_unused_files()
    return freed
