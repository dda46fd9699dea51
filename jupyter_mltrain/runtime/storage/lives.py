"""Keeps a pod that has been replaced from changing anything, should its node come back.

Each life of a replica leaves a numbered marker in the store, and the highest number wins.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

from . import object_store
from .layout import Paths
from .object_store import ObjectStore

_REPLACED = 4  # an exit status


class Life:
    """This container's claim to be the replica."""

    def __init__(self, store: ObjectStore, paths: Paths, replica: str) -> None:
        self._prefix = f"{paths.arrived_marker(replica)}.life-"
        # Counting alone would start again when a file server has lost its files.
        self._number = max(int(time.time()), self._latest(store.sizes(paths.marks)) + 1)
        self.announce(store)

    def announce(self, store: ObjectStore) -> None:
        object_store.write_json(store, f"{self._prefix}{self._number}", {})

    def end_if_replaced(self, markers: Iterable[str]) -> None:
        """End the container at once if the store's markers show a later life."""
        if self._latest(markers) > self._number:
            os._exit(_REPLACED)  # a tidy end would store its stale files

    def _latest(self, markers: Iterable[str]) -> int:
        suffixes = (marker.removeprefix(self._prefix) for marker in markers)
        return max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
