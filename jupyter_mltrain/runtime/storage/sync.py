"""A replica's files, kept equal to the depot's unless the depot is a claim that it has mounted."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from ...errors import Error
from . import file_server, layout, object_store
from .object_store import FolderStore, ObjectStore
from .remote import FileServerStore

T = TypeVar("T")

# What a later attempt reads. The leader's copy is the one that counts.
CARRIED_OVER = ("checkpoints/", "scratch/")


class Storage:
    def __init__(self, setup: layout.Setup, replica: str, *, is_chief_replica: bool) -> None:
        self.root, self.paths = file_server.root(), setup.paths
        self.results = self.root / self.paths.run
        self.is_mounted = self.root == layout.CLAIM
        self.object_store: ObjectStore = FolderStore(self.root)
        self.patience = setup.config.start_timeout
        self.is_leaving, self.is_closed = threading.Event(), threading.Event()
        self._setup, self._mark = setup, self.paths.has_come(replica)
        self._lists_trial = is_chief_replica and setup.trial
        own = [f"artifacts/{replica}/", f"journals/{replica}/"]
        self._folders = [
            *own,
            *([f"{layout.FILES}/", "outputs/", *CARRIED_OVER] * is_chief_replica),
        ]
        self._sent: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()
        self.connect(os.environ)

    def connect(self, environment: Mapping[str, str]) -> None:
        """The pod's own AWS variables win over those that came from the notebook."""
        setup = self._setup
        if setup.s3:
            from . import s3

            self.object_store = s3.S3Store(**{**setup.s3, **s3.access_in(environment)})
        elif setup.keeper:
            self.object_store = FileServerStore(
                functools.partial(file_server.connect, setup.keeper, setup.keeper_key)
            )

    def insist(self, action: Callable[[], T], seconds: float | None = None) -> T:
        """The keeper may be starting, or on its way to another node."""
        deadline, pause = time.monotonic() + min(seconds or self.patience, self.patience), 0.05
        while True:
            try:
                return action()
            except OSError as error:
                if self.is_mounted or isinstance(error, object_store.Refused):
                    raise self.failure(error) from None
                if time.monotonic() > deadline or self.is_leaving.wait(pause):
                    self.patience = 0  # the GPUs are not held through another such wait
                    raise self.failure(error) from None
                pause = min(pause * 1.3, 5)

    def failure(self, error: OSError) -> Error:
        place, hint = "the run's keeper pod", "Check that it runs, or raise `--results-size`."
        if self._setup.s3:
            place = self._setup.s3["url"]
            hint = (
                "Check the keys. If pods need another address, pass `--env AWS_ENDPOINT_URL=...`."
            )
        elif self.is_mounted:
            place = "the store's claim"
            hint = "Check its space. An image that is not root needs `securityContext.fsGroup`."
        return Error("cannot-store", f"Its files cannot be kept in {place}: {error}.", hint)

    def wait_for_peers(self, seconds: float) -> None:
        """An operator ends the other pods as soon as the leader's has ended."""
        awaited = {self.paths.has_left(replica.name) for replica in self._setup.replicas[1:]}
        deadline, pause = time.monotonic() + seconds, 0.02
        while awaited and time.monotonic() < deadline and not self.is_leaving.wait(pause):
            pause = min(pause * 1.5, 2)
            with contextlib.suppress(OSError):
                awaited -= self.object_store.sizes(self.paths.marks).keys()

    def push(self) -> bool:
        """Send what has changed. Return whether the run has an outcome."""
        with self._lock:
            if self.is_closed.is_set():
                return True
            marks = self.object_store.sizes(self.paths.marks)
            if self._mark not in marks:  # a keeper with no claim forgets when it is evicted
                self._sent.clear()
                if self._lists_trial:
                    entry = {"workload": os.environ[layout.TRIAL], "params": self._setup.point}
                    path = f"{self.paths.index}{self._setup.trial}.json"
                    object_store.write_json(self.object_store, path, {**entry, "time": time.time()})
                object_store.write_json(self.object_store, self._mark, {})
            if not self.is_mounted:
                self._push_changes()
            return self.paths.outcome in marks

    def close(self) -> None:
        """After this, the files here can be removed without the depot's following them."""
        with self._lock:
            self.is_closed.set()
            if isinstance(self.object_store, FileServerStore):
                self.object_store.close()

    def _push_changes(self) -> None:
        present = {
            self.paths.run + folder + name: (status.st_size, status.st_mtime_ns)
            for folder in self._folders
            for name, status in object_store.files_in(self.results / folder).items()
        }
        if gone := list(self._sent.keys() - present.keys()):
            self.object_store.remove(gone)
            for path in gone:
                del self._sent[path]
        # Oldest first: a file that names the latest checkpoint must not arrive before it.
        for path in sorted(present, key=lambda path: present[path][1]):
            if self._sent.get(path) != present[path]:
                with contextlib.suppress(FileNotFoundError):
                    object_store.upload(self.object_store, path, self.root / path)
                    self._sent[path] = present[path]

    def pull(self, *folders: str) -> None:
        if self.is_mounted:
            return
        with self._lock:
            for folder in folders:
                wanted, local = (
                    self.object_store.sizes(self.paths.run + folder),
                    FolderStore(self.root),
                )
                local.remove([p for p in local.sizes(self.paths.run + folder) if p not in wanted])
                for path in wanted:
                    target = object_store.inside(self.root, path)
                    with contextlib.suppress(FileNotFoundError):
                        object_store.download(self.object_store, path, target)
                        if folder in self._folders:
                            self._sent[path] = (target.stat().st_size, target.stat().st_mtime_ns)
