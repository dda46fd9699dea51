"""Keeps the trials of a local search, which run in one folder, out of each other's output."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ....job import Job
from ...fits import digest


def claim(job: Job, folder: str) -> bool:
    """Tell whether a folder is this job's alone. It goes to the first trial that asks."""
    launch = job.launch
    if not launch.search_scratch or "://" in folder:
        return True
    mark = Path(launch.search_scratch, f"folder-{digest(str(Path(folder).resolve()))}")
    with contextlib.suppress(FileExistsError):
        mark.symlink_to(launch.run)
    return mark.readlink().name == launch.run


def own(job: Job, folder: str) -> str:
    """Return the folder, or one within it if another trial has it."""
    return folder if claim(job, folder) else str(Path(folder, job.launch.run))
