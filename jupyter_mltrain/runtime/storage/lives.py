"""Keeps a pod that has been replaced from changing anything, should its node come back.

Each pod of a replica leaves a numbered marker in the store, and the highest number wins.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

from ..files import make_folder, write_atomically
from . import object_store
from .layout import Paths
from .object_store import ObjectStore

_REPLACED = 4  # an exit status
_LEAVING_SECONDS = 30.0  # that Kubernetes gives a pod to end in
_POLL_SECONDS = 0.3


class Life:
    """This pod's claim to be the replica."""

    def __init__(self, store: ObjectStore, paths: Paths, replica: str, volume: Path) -> None:
        """`volume` is a folder that lasts as long as the pod."""
        self._prefix = f"{paths.arrived_marker(replica)}.life-"
        self._leaving_marker = f"{paths.arrived_marker(replica)}.leaving"
        self._is_leaving = False
        # A node that comes back may restart our container before it hears that the pod has gone.
        number_file = volume / f"{self._prefix}number"
        if number_file.exists():
            self._number = int(number_file.read_text())
            self.end_if_replaced(store.sizes(paths.marks))
        else:
            self._wait_for_earlier_life(store, paths)
            # Counting alone would start again when a file server has lost its files.
            self._number = max(int(time.time()), self._latest(store.sizes(paths.marks)) + 1)
            make_folder(number_file.parent)
            write_atomically(number_file, str(self._number).encode())
        self.announce(store)

    def announce(self, store: ObjectStore) -> None:
        object_store.write_json(store, f"{self._prefix}{self._number}", {})

    def end_if_replaced(self, markers: Iterable[str]) -> None:
        """End the container at once if the store's markers show a later life."""
        if self._latest(markers) > self._number:
            os._exit(_REPLACED)  # a tidy end would store its stale files

    def begin_leaving(self, store: ObjectStore) -> None:
        """Have the next life wait, as a Job replaces a pod that is still saving its work."""
        object_store.write_json(store, self._leaving_marker, {})
        self._is_leaving = True

    def finish_leaving(self, store: ObjectStore) -> None:
        if self._is_leaving:
            with contextlib.suppress(OSError):
                store.remove([self._leaving_marker])

    def _wait_for_earlier_life(self, store: ObjectStore, paths: Paths) -> None:
        deadline = time.monotonic() + _LEAVING_SECONDS
        while self._leaving_marker in store.sizes(paths.marks):
            if time.monotonic() > deadline:  # it has been killed
                store.remove([self._leaving_marker])
                return
            time.sleep(_POLL_SECONDS)

    def _latest(self, markers: Iterable[str]) -> int:
        suffixes = (marker.removeprefix(self._prefix) for marker in markers)
        return max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
