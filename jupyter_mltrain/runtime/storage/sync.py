"""Keeps a replica's files equal to the store's.

They are written in the pod, where nobody else can change them before they are signed. Only the
checkpoints are written straight to a shared claim, as the replicas share that folder.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from ...errors import Error
from . import file_server, layout, object_store
from .lives import Life
from .object_store import FileVersion, FolderStore, ObjectStore
from .remote import FileServerStore
from .setup import Setup
from .signed_files import BadSignature, FileChanged, SignedFiles

T = TypeVar("T")

# What a later attempt reads. The chief's copy is the one that counts.
CARRIED_OVER = (layout.CHECKPOINTS, "resume/", "scratch/")

_JOURNALS = "journals/"  # nothing is loaded from them, so they are not signed


class Storage:
    """A replica's files in its pod, and its connection to the run's object store."""

    def __init__(self, setup: Setup, replica: str, *, is_chief_replica: bool) -> None:
        self.root = layout.OWN_STORE
        self.paths = setup.paths
        self.results = self.root / self.paths.run
        self.is_mounted = layout.CLAIM.is_dir()
        # Where the files go that the code writes in its folder.
        self.files = layout.FILES if is_chief_replica else f"{layout.REPLICA_FILES}/{replica}"
        self.retry_seconds = setup.config.start_timeout
        self.is_leaving = threading.Event()  # ends every wait
        self.is_closed = threading.Event()

        self._setup = setup
        self._is_chief_replica = is_chief_replica
        self._arrived_marker = self.paths.arrived_marker(replica)
        self._own_folders = [f"artifacts/{replica}/", f"{self.files}/", f"{_JOURNALS}{replica}/"]
        if is_chief_replica:
            self._own_folders += ["outputs/", *CARRIED_OVER]
        self._sent: dict[str, FileVersion] = {}  # by name within the results
        self._replica = replica
        self._life: Life | None = None  # only where another pod may replace this one
        self._lock = threading.Lock()
        self.configure(os.environ, ())

    def configure(self, environment: Mapping[str, str], credentials: Iterable[str]) -> None:
        """Reach the store with the code's variables, and keep its credentials from being read."""
        self._environment = environment
        self._credentials = list(credentials)
        self._opened: tuple[ObjectStore, SignedFiles] | Error | None = None

    @property
    def object_store(self) -> ObjectStore:
        return self._open()[0]

    @property
    def signed_files(self) -> SignedFiles:
        """The results in the store."""
        return self._open()[1]

    def _open(self) -> tuple[ObjectStore, SignedFiles]:
        """Open the store at its first use, as a rule once the code's variables are known."""
        if self._opened is None:
            try:
                store = self._choose_store()
                key = self._setup.signing_key
                self._opened = store, SignedFiles(store, self.paths.run, key, self._credentials)
            except Error as error:
                self._opened = error
        if isinstance(self._opened, Error):
            raise self._opened
        return self._opened

    def _choose_store(self) -> ObjectStore:
        setup = self._setup
        if setup.s3:
            from . import s3_in_pod

            s3_in_pod.provide_boto3(self._environment)
            return s3_in_pod.RenewingStore(setup.s3, self._environment)
        if setup.file_server_host:
            host, key = setup.file_server_host, setup.file_server_key
            return FileServerStore(functools.partial(file_server.connect, host, key))
        return FolderStore(layout.CLAIM)

    def make_folders(self) -> None:
        """Make the folder of the results, with a link to the checkpoints on a shared claim."""
        try:
            self.results.mkdir(parents=True, exist_ok=True)
            if self.is_mounted:
                self._shared_checkpoints.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileExistsError):  # the container has restarted
                    (self.results / layout.CHECKPOINTS).symlink_to(self._shared_checkpoints)
        except OSError as error:
            raise self.cannot_store(error) from None

    @property
    def _shared_checkpoints(self) -> Path:
        return layout.CLAIM / self.paths.run / layout.CHECKPOINTS

    def _is_shared(self, name: str) -> bool:
        """Tell whether a file or a folder of the results is the store's own, and not a copy."""
        return self.is_mounted and name.startswith(layout.CHECKPOINTS)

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

    def read_signed_json(self, folder: str, name: str) -> Any:
        """Return the data in a signed file of any task of the run, or None if there is none."""
        with object_store.draft_of(self.root / "fetched") as copy:
            return json.loads(copy.read_bytes()) if self.fetch(folder, name, copy) else None

    def fetch(self, folder: str, name: str, target: Path) -> bool:
        """Copy a blob or a signed file from the store, with retries. Tell whether it is there."""
        files = SignedFiles(self.object_store, folder, self._setup.signing_key)

        def fetch_once() -> bool:
            try:
                files.fetch(name, target)
            except FileNotFoundError:
                return False
            except BadSignature:
                if folder == self.paths.BLOBS:  # or no later run would send it again
                    self.object_store.remove([folder + name])
                raise
            return True

        return self.retry(fetch_once)

    def write_json(self, path: str, data: Any) -> None:
        """Write data to a file of the store, with retries."""

        def write() -> None:
            if self._life:
                self._life.end_if_replaced(self.object_store.sizes(self.paths.marks))
            object_store.write_json(self.object_store, path, data)

        self.retry(write)

    def replace_earlier_pods(self) -> None:
        """Keep any earlier pod of this replica from writing, as it may only have been cut off."""
        self._life = self.retry(
            lambda: Life(self.object_store, self.paths, self._replica, self.root)
        )

    def cannot_store(self, error: OSError) -> Error:
        """Return what to tell the user about a failure of the store."""
        if self._setup.s3:
            place = self._setup.s3["url"]
            hint = (
                "Check the pods' credentials. If they need another address, pass "
                "`--env AWS_ENDPOINT_URL=...`."
            )
        elif self.is_mounted:
            place = "the store's claim"
            hint = "Check its space. An image that is not root needs `securityContext.fsGroup`."
        else:
            place = "the run's file server"
            hint = "Check that it runs, or raise `--results-size`."
        return Error("cannot-store", f"Its files cannot be kept in {place}: {error}.", hint)

    def wait_for(self, markers: Iterable[str], seconds: float) -> set[str]:
        """Wait until the store has these markers, or for so long. Return all that it has."""
        awaited = set(markers)
        found: set[str] = set()
        deadline = time.monotonic() + seconds
        pause = 0.02
        while not awaited <= found and time.monotonic() < deadline:
            if self.is_leaving.wait(pause):
                break
            pause = min(pause * 1.5, 2)
            with contextlib.suppress(OSError):
                found = set(self.object_store.sizes(self.paths.marks))
        return found

    def push(self) -> bool:
        """Send what has changed. Return whether the run has an outcome."""
        with self._lock:
            if self.is_closed.is_set():
                return True
            markers = self.object_store.sizes(self.paths.marks)
            if self._life:
                self._life.end_if_replaced(markers)
                if self.is_leaving.is_set():
                    self._life.begin_leaving(self.object_store)
            # A file server with no claim forgets everything when it is evicted.
            if self._arrived_marker not in markers:
                self._sent.clear()
                self._register()
            self._push_changes()
            return self.paths.outcome in markers

    def pull(self, *folders: str) -> None:
        """Make these folders of the run's results equal to the store's."""
        with self._lock:
            for folder in folders:
                if not self._is_shared(folder):
                    self._pull_folder(folder)

    def close(self) -> None:
        """Stop sending, so that the files here can be removed and still stay in the store."""
        with self._lock:
            self.is_closed.set()
            if self._life:
                self._life.finish_leaving(self.object_store)
            if self.is_mounted and self._is_chief_replica:
                with contextlib.suppress(OSError):  # unless it has files
                    self._shared_checkpoints.rmdir()
            elif self._setup.file_server_host and isinstance(self.object_store, FileServerStore):
                self.object_store.close()

    def _register(self) -> None:
        """Note in the store that this replica has come, and add its trial to the search's index."""
        if self._is_chief_replica and self._setup.trial:
            entry = {
                "workload": os.environ[layout.TRIAL],
                "params": self._setup.point,
                "time": time.time(),
            }
            path = f"{self.paths.index}{self._setup.trial}.json"
            object_store.write_json(self.object_store, path, entry)
        if self._life:
            self._life.announce(self.object_store)
        object_store.write_json(self.object_store, self._arrived_marker, {})

    def _push_changes(self) -> None:
        present = {
            folder + name: FileVersion.of(status)
            for folder in self._own_folders
            for name, status in object_store.files_in(self.results / folder).items()
        }
        removed = self._sent.keys() - present.keys()
        # An old checkpoint stays until the next is there. Anything else makes room first.
        self._remove(
            name
            for name in removed
            if not name.startswith(CARRIED_OVER) or self._is_in_the_way(name)
        )
        # Oldest first: a file that names the latest checkpoint must not arrive before it.
        for name in sorted(present, key=lambda name: present[name].modified_ns):
            if self._sent.get(name) != present[name]:
                # The next push deals with a file that is removed or changed meanwhile.
                with contextlib.suppress(FileNotFoundError, FileChanged):
                    self._send(name)
                    self._sent[name] = present[name]
        self._remove(removed & self._sent.keys())

    def _is_in_the_way(self, name: str) -> bool:
        """Tell whether a folder has taken the place of a file, or a file that of its folder."""
        has_file_above = any((self.results / up).is_file() for up in PurePosixPath(name).parents)
        return has_file_above or (self.results / name).is_dir()

    def _send(self, name: str) -> None:
        file = self.results / name
        if name.startswith(_JOURNALS):
            object_store.upload(self.object_store, self.paths.run + name, file)
        elif self._is_shared(name):
            self.signed_files.sign(name, file)
        else:
            self.signed_files.send(name, file)

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            if not self._is_shared(name):
                self.object_store.remove([self.paths.run + name])
            self.signed_files.remove_signature(name)
            del self._sent[name]

    def _pull_folder(self, folder: str) -> None:
        prefix = self.paths.run + folder
        stored = self.object_store.sizes(prefix)
        local = FolderStore(self.root)
        local.remove([path for path in local.sizes(prefix) if path not in stored])
        self.signed_files.list_signatures()
        for path in stored:
            name = path.removeprefix(self.paths.run)
            target = object_store.inside(self.root, path)
            with contextlib.suppress(FileNotFoundError):
                self.signed_files.fetch(name, target)
                if folder in self._own_folders:
                    self._sent[name] = FileVersion.of(target.stat())
