"""Keeps a replica's files equal to the store's, unless the store is a claim that it has mounted."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ...errors import Error
from . import file_server, layout, object_store
from .object_store import FileVersion, FolderStore, ObjectStore
from .remote import FileServerStore
from .setup import Setup

T = TypeVar("T")

# What a later attempt reads. The chief's copy is the one that counts.
CARRIED_OVER = ("checkpoints/", "scratch/")


class Storage:
    """A replica's files in its pod, and its connection to the run's object store."""

    def __init__(self, setup: Setup, replica: str, *, is_chief_replica: bool) -> None:
        self.root = layout.store_root()
        self.paths = setup.paths
        self.results = self.root / self.paths.run
        self.is_mounted = self.root == layout.CLAIM
        self.object_store: ObjectStore = FolderStore(self.root)
        self.retry_seconds = setup.config.start_timeout
        self.is_leaving = threading.Event()  # ends every wait
        self.is_closed = threading.Event()

        self._setup = setup
        self._arrived_marker = self.paths.arrived_marker(replica)
        self._indexes_trial = is_chief_replica and bool(setup.trial)
        self._own_folders = [f"artifacts/{replica}/", f"journals/{replica}/"]
        if is_chief_replica:
            self._own_folders += [f"{layout.FILES}/", "outputs/", *CARRIED_OVER]
        self._sent: dict[str, FileVersion] = {}
        self._lock = threading.Lock()
        self.connect(os.environ)

    def connect(self, environment: Mapping[str, str]) -> None:
        """Choose the store. The pod's own AWS variables win over those from the notebook."""
        setup = self._setup
        if setup.s3:
            from . import s3

            access: dict[str, Any] = setup.s3 | s3.access_in(environment)
            self.object_store = s3.S3Store(**access)
        elif setup.file_server_host:
            connect = functools.partial(
                file_server.connect, setup.file_server_host, setup.file_server_key
            )
            self.object_store = FileServerStore(connect)

    def retry(self, action: Callable[[], T], seconds: float | None = None) -> T:
        """Call the action until the store answers, or raise `cannot-store`.

        The file server may be starting, or on its way to another node.
        """
        limit = min(seconds, self.retry_seconds) if seconds else self.retry_seconds
        deadline = time.monotonic() + limit
        pause = 0.05
        while True:
            try:
                return action()
            except OSError as error:
                if self.is_mounted or isinstance(error, object_store.Refused):
                    raise self.cannot_store(error) from None
                if time.monotonic() > deadline or self.is_leaving.wait(pause):
                    self.retry_seconds = 0  # the GPUs are not held through another such wait
                    raise self.cannot_store(error) from None
                pause = min(pause * 1.3, 5)

    def list_files(self, prefix: str) -> list[str]:
        """Return the paths under a prefix of the store, with retries."""
        return list(self.retry(lambda: self.object_store.sizes(prefix)))

    def read_json(self, path: str) -> Any:
        """Return the data in a file of the store, or None if there is none, with retries."""
        return self.retry(lambda: object_store.read_json(self.object_store, path))

    def write_json(self, path: str, data: Any) -> None:
        """Write data to a file of the store, with retries."""
        self.retry(lambda: object_store.write_json(self.object_store, path, data))

    def cannot_store(self, error: OSError) -> Error:
        """Return what to tell the user about a failure of the store."""
        if self._setup.s3:
            place = self._setup.s3["url"]
            hint = (
                "Check the keys. If pods need another address, pass `--env AWS_ENDPOINT_URL=...`."
            )
        elif self.is_mounted:
            place = "the store's claim"
            hint = "Check its space. An image that is not root needs `securityContext.fsGroup`."
        else:
            place = "the run's file server"
            hint = "Check that it runs, or raise `--results-size`."
        return Error("cannot-store", f"Its files cannot be kept in {place}: {error}.", hint)

    def wait_for_peers(self, seconds: float) -> None:
        """Wait until the other replicas have left, as an operator ends them with the chief."""
        awaited = {self.paths.left_marker(replica.name) for replica in self._setup.replicas[1:]}
        deadline = time.monotonic() + seconds
        pause = 0.02
        while awaited and time.monotonic() < deadline:
            if self.is_leaving.wait(pause):
                return
            pause = min(pause * 1.5, 2)
            with contextlib.suppress(OSError):
                awaited -= self.object_store.sizes(self.paths.marks).keys()

    def push(self) -> bool:
        """Send what has changed. Return whether the run has an outcome."""
        with self._lock:
            if self.is_closed.is_set():
                return True
            markers = self.object_store.sizes(self.paths.marks)
            # A file server with no claim forgets everything when it is evicted.
            if self._arrived_marker not in markers:
                self._sent.clear()
                self._register()
            if not self.is_mounted:
                self._push_changes()
            return self.paths.outcome in markers

    def pull(self, *folders: str) -> None:
        """Make these folders of the run's results equal to the store's."""
        if self.is_mounted:
            return
        with self._lock:
            for folder in folders:
                self._pull_folder(folder)

    def close(self) -> None:
        """Stop sending, so that the files here can be removed and still stay in the store."""
        with self._lock:
            self.is_closed.set()
            if isinstance(self.object_store, FileServerStore):
                self.object_store.close()

    def _register(self) -> None:
        """Note in the store that this replica has come, and add its trial to the search's index."""
        if self._indexes_trial:
            entry = {
                "workload": os.environ[layout.TRIAL],
                "params": self._setup.point,
                "time": time.time(),
            }
            path = f"{self.paths.index}{self._setup.trial}.json"
            object_store.write_json(self.object_store, path, entry)
        object_store.write_json(self.object_store, self._arrived_marker, {})

    def _push_changes(self) -> None:
        present = {
            self.paths.run + folder + name: FileVersion.of(status)
            for folder in self._own_folders
            for name, status in object_store.files_in(self.results / folder).items()
        }
        removed = list(self._sent.keys() - present.keys())
        if removed:
            self.object_store.remove(removed)
            for path in removed:
                del self._sent[path]
        # Oldest first: a file that names the latest checkpoint must not arrive before it.
        for path in sorted(present, key=lambda path: present[path].modified_ns):
            if self._sent.get(path) != present[path]:
                with contextlib.suppress(FileNotFoundError):
                    object_store.upload(self.object_store, path, self.root / path)
                    self._sent[path] = present[path]

    def _pull_folder(self, folder: str) -> None:
        prefix = self.paths.run + folder
        stored = self.object_store.sizes(prefix)
        local = FolderStore(self.root)
        local.remove([path for path in local.sizes(prefix) if path not in stored])
        for path in stored:
            target = object_store.inside(self.root, path)
            with contextlib.suppress(FileNotFoundError):
                object_store.download(self.object_store, path, target)
                if folder in self._own_folders:
                    self._sent[path] = FileVersion.of(target.stat())
