"""The trials as the depot lists them, for a recorder that did not see them start."""

from __future__ import annotations

import contextlib
import threading
import time

from ....errors import Error
from ....runtime.spaces import Point
from ....runtime.storage import object_store
from ....runtime.storage.layout import Paths
from ..client.kubeconfig import ClusterError
from ..storage.remote_store import RemoteStore

_PAUSE_SECONDS = 1.0

Entry = tuple[float, str, Point]  # when it started, its workload, its point


class Index:
    def __init__(self, remote_store: RemoteStore, run: str) -> None:
        self._remote_store, self._folder = remote_store, Paths(run).index
        self._read: set[str] = set()
        self._new: list[Entry] = []
        self.is_whole_as_of = 0.0  # on the monotonic clock
        self.is_closed = False
        threading.Thread(target=self._run, name="index", daemon=True).start()

    def take_new(self) -> list[Entry]:
        return [self._new.pop(0) for _ in range(len(self._new))]

    def _run(self) -> None:
        while not self.is_closed:
            try:
                with self._remote_store.open(gives_up=lambda: False) as source:
                    while not self.is_closed:
                        self._look(source)
                        time.sleep(_PAUSE_SECONDS)
            except (OSError, ClusterError):
                pass
            except Error:  # the depot is gone
                self.is_whole_as_of = time.monotonic()
            time.sleep(_PAUSE_SECONDS)

    def _look(self, source: object_store.ObjectStore) -> None:
        began, found = time.monotonic(), []
        paths = source.sizes(self._folder).keys() - self._read
        for path in paths:
            with contextlib.suppress(
                ValueError, TypeError, KeyError
            ):  # a trial's code can write here
                entry = object_store.read_json(source, path)
                found.append((float(entry["time"]), str(entry["workload"]), dict(entry["params"])))
        self._read |= paths
        self._new += sorted(found, key=lambda entry: entry[:2])
        self.is_whole_as_of = began
