"""Finds runs that are on a cluster, and that this home folder has not heard of."""

from __future__ import annotations

import contextlib
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from ..backends import registry
from ..backends.base import ListedRun, RunDirectory
from ..config import settings
from ..errors import Error
from ..records.folder import RunFolder
from ..records.home import Home

_RETRY_SECONDS = 60.0


@dataclass(frozen=True)
class Place:
    """Where to look. Unless `on` is `local`, a cluster is looked at if one is set up."""

    on: str | None = None
    namespace: str | None = None
    folder: Path | None = None

    def directory(self, *, watched: bool = False) -> RunDirectory | None:
        """Return the runs of the first remote back end in reach.

        One that is out of reach raises only if it was asked for.
        """
        given = {"on": self.on, "namespace": self.namespace}
        options, found = settings.resolve(given, self.folder or Path.cwd())
        if options.is_local and not self.namespace and not registry.may_reach_a_cluster():
            return None
        for backend in registry.remote_backends(options, found):
            # A namespace in the settings does not ask for it: local runs must stay in reach.
            is_asked_for = options.on == backend.name or bool(self.namespace)
            if directory := backend.directory(options, watched=watched, is_asked_for=is_asked_for):
                return directory
        return None


def locate(home: Home, name: str, place: Place) -> RunFolder:
    """Return the folder of a run. One that only a cluster has is given a folder first."""
    try:
        return home.find(name)
    except Error:
        directory = place.directory()
        listed = directory.find(name) if directory else None
        if directory and listed:
            return directory.adopt(home, listed)
        raise


def locate_own(home: Home, name: str) -> RunFolder:
    """Return the folder of a run that is to be stopped or deleted.

    A job's name stands only for one's own run here, as its latest may be a colleague's.
    """
    try:
        folder = home.find(name)
        if folder.name == name or not home.adopted_here(folder.read_record()):
            return folder
        full_name = folder.name
    except Error:
        directory = Place().directory()
        listed = directory.find(name) if directory else None
        if not (directory and listed):
            raise
        if listed.name == name:
            return directory.adopt(home, listed)
        full_name = listed.name
    message = f"You have no run of `{name}` here, and {full_name} was started elsewhere."
    raise Error("no-such-run", message, f"If you mean that one, name it in full: {full_name}.")


def unknown_runs(home: Home, directory: RunDirectory | None) -> list[ListedRun]:
    """Return the directory's runs that the home folder does not have."""
    known = set(home.names())
    return [run for run in directory.runs() if run.name not in known] if directory else []


class WatchedDirectory:
    """The namespace's runs for a server, which must never wait for a cluster."""

    def __init__(self, folder: Path) -> None:
        self._place = Place(folder=folder)
        self._directory: RunDirectory | None = None
        self._tried_at = -_RETRY_SECONDS
        self._lock = threading.Lock()

    @property
    def directory(self) -> RunDirectory | None:
        """The runs, or None until a thread in the background has reached the cluster."""
        with self._lock:
            if self._directory is None and time.monotonic() > self._tried_at + _RETRY_SECONDS:
                self._tried_at = time.monotonic()
                threading.Thread(target=self._connect, daemon=True).start()
        return self._directory

    def _connect(self) -> None:
        with contextlib.suppress(Error):
            self._directory = self._place.directory(watched=True)
