"""Removes what a run has in the namespace and in its store."""

from __future__ import annotations

import time

from ....records.folder import RunFolder
from ....runtime.events import Outcome
from ..client.waiting import after
from ..objects.run_objects import RunObjects
from ..storage import stores
from ..storage.remote_store import RemoteStore

FILE_SERVER_SECONDS = 45  # how long to wait for a file server when the user waits for us

_PODS_GONE_SECONDS = 20


def clear_away(run_objects: RunObjects, folder: RunFolder, *, wrote: bool = True) -> str | None:
    """Leave nothing of the run in the namespace. Return a warning if the store keeps its files.

    `wrote` says whether anything may have been written to the store.
    """
    warning = None
    if run_objects.plan.store and wrote and run_objects.annotations() is not None:
        run_objects.delete_workloads()
        warning = _erase_files(run_objects)  # before the Secret goes, as a file server needs it
    run_objects.remove()
    is_late = after(_PODS_GONE_SECONDS)
    while run_objects.pods() and not is_late():
        time.sleep(0.2)
    folder.mark_cleared()
    return warning


def leave(run_objects: RunObjects, folder: RunFolder, outcome: Outcome) -> None:
    """Note in the cluster how the run ended, and that this home folder has its results."""
    finished = outcome.finished or time.time()
    run_objects.leave(f"{outcome.status} {finished:.0f}")
    if run_objects.annotations() is None:
        folder.mark_cleared()


def _erase_files(run_objects: RunObjects) -> str | None:
    """Erase the run's files from its store. Return a warning if that fails."""
    remote_store = RemoteStore(run_objects, run_objects.pods)
    try:
        with remote_store.open(after(FILE_SERVER_SECONDS)) as store:
            stores.erase(store, run_objects.run)
    except OSError as error:
        return f"The files of {run_objects.run} are still in {run_objects.plan.store}: {error}."
    return None
