"""Reads the object store's list of trials, for a recorder that did not see them start."""

from __future__ import annotations

import collections
import contextlib
import threading
import time

import tenacity

from ....errors import Error
from ....runtime.storage import object_store
from ....runtime.storage.layout import Paths
from ..client.kubeconfig import ClusterError
from ..storage.remote_store import RemoteStore
from .plans import StartedTrial

_PAUSE_SECONDS = 1.0


class TrialIndex:
    """The trials that have entered themselves in the store. A thread keeps looking for more."""

    def __init__(self, remote_store: RemoteStore, run: str) -> None:
        # Every trial that was entered before this time, on the monotonic clock, has been read.
        self.complete_as_of = 0.0
        self._remote_store = remote_store
        self._folder = Paths(run).index
        self._paths_read: set[str] = set()
        self._new: collections.deque[StartedTrial] = collections.deque()
        self._is_closed = False
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((OSError, Error)),
            wait=tenacity.wait_fixed(_PAUSE_SECONDS),
        )
        threading.Thread(target=retrying, args=[self._poll], name="index", daemon=True).start()

    def take_new(self) -> list[StartedTrial]:
        """Return the trials that have been found since the last call, oldest first."""
        return [self._new.popleft() for _ in range(len(self._new))]

    def close(self) -> None:
        self._is_closed = True

    def _poll(self) -> None:
        """Connect to the store, and read its new entries until the index is closed."""
        if self._is_closed:
            return
        try:
            with self._remote_store.open(gives_up=lambda: False) as store:
                while not self._is_closed:
                    self._read_new_entries(store)
                    time.sleep(_PAUSE_SECONDS)
        except Error as error:
            if not isinstance(error, ClusterError):  # the store is gone, so no more can be read
                self.complete_as_of = time.monotonic()
            raise

    def _read_new_entries(self, store: object_store.ObjectStore) -> None:
        began = time.monotonic()
        paths = store.sizes(self._folder).keys() - self._paths_read
        trials = []
        for path in paths:
            # A trial's code can write anything here.
            with contextlib.suppress(ValueError, TypeError, KeyError):
                entry = object_store.read_json(store, path)
                started = float(entry["time"])
                trials.append(StartedTrial(started, str(entry["workload"]), dict(entry["params"])))
        self._paths_read |= paths
        self._new.extend(sorted(trials, key=lambda trial: (trial.time, trial.workload)))
        self.complete_as_of = began
