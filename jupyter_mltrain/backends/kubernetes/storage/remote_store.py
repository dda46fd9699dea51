"""A run's depot as seen from outside the cluster: S3 itself, or a keeper through `exec`."""

from __future__ import annotations

import contextlib
import functools
import io
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, Any

from ....errors import Error
from ....runtime.storage.layout import Paths
from ....runtime.storage.object_store import CHUNK_BYTES, ObjectStore
from ....runtime.storage.remote import FileServerStore
from .. import labels
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import PODS, Object
from ..objects import pod_spec
from ..objects.pod_template import CONTAINER
from ..objects.run_objects import RunObjects, read_setup
from . import stores

_SILENCE_SECONDS = 60
_STDIN, _STDOUT = b"\0", b"\1"


class RemoteStore:
    def __init__(self, run_objects: RunObjects, pods: Callable[[], list[Object]]) -> None:
        self._run_objects, self._plan, self._pods = run_objects, run_objects.plan, pods
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def open(self, gives_up: Callable[[], bool]) -> Iterator[ObjectStore]:
        """Waits for a keeper, and starts one if need be. An `OSError` is worth another try."""
        if self._plan.uses_s3:
            yield self._open_s3()
            return
        pod, cluster = self._file_server(gives_up), self._run_objects.cluster
        session = functools.partial(executing, cluster, pod, CONTAINER, pod_spec.command("session"))
        with contextlib.closing(FileServerStore(session)) as object_store:
            yield object_store

    def _open_s3(self) -> ObjectStore:
        """With the keys that the pods have, or else this machine's: either may have expired."""
        theirs: dict[str, str] = {}
        with contextlib.suppress(ClusterError):
            setup = read_setup(self._run_objects.cluster, self._run_objects.run)
            theirs = (setup or {}).get("s3") or {}
        own = stores.s3_access(self._plan) or {}
        if theirs and own.get("endpoint") != theirs.get("endpoint"):
            own = {}  # they are for another server
        failure: OSError = ConnectionError(f"there are no credentials for {self._plan.store} here")
        for access in (access for access in (theirs, own) if "key" in access):
            try:
                bucket = stores.open_s3(access)
                bucket.sizes(Paths(self._run_objects.run).marks)
                return bucket
            except OSError as error:
                failure = error
        raise failure

    def _file_server(self, gives_up: Callable[[], bool]) -> str:
        looked = 0.0
        while not (running := list(filter(_is_running_file_server, self._pods()))):
            if gives_up():
                raise TimeoutError("the run's keeper pod has not started")
            if time.monotonic() > looked + 5:
                looked = time.monotonic()
                self._ensure_file_server()
            time.sleep(0.1)
        return str(running[0]["metadata"]["name"])

    def _ensure_file_server(self) -> None:
        with self._lock:
            if self._run_objects.file_servers():
                return
            if not (self._plan.store or self._plan.claim_bytes):
                raise self._lost("the pod that held them has ended")
            self._run_objects.add_file_server()

    def _lost(self, why: str) -> Error:
        message = f"The results of {self._run_objects.run} cannot be fetched: {why}."
        return Error("results-lost", message, "Run it again. With `--store`, results are kept.")


def _is_running_file_server(pod: Object) -> bool:
    metadata, statuses = pod["metadata"], pod.get("status", {}).get("containerStatuses", ())
    is_file_server = metadata["labels"].get(labels.PART) == labels.FILE_SERVER
    is_running = any(s["name"] == CONTAINER and "running" in s["state"] for s in statuses)
    return is_file_server and is_running and "deletionTimestamp" not in metadata


def executing(cluster: Cluster, pod: str, container: str, command: list[str]) -> IO[bytes]:
    query = [("command", word) for word in command]
    query += [("container", container), ("stdin", "true"), ("stdout", "true")]
    raw = _Exec(cluster.websocket(cluster.path(PODS, pod, "exec"), query))
    stream: Any = io.BufferedRWPair(raw, raw, CHUNK_BYTES)
    return stream  # type: ignore[no-any-return]


class _Exec(io.RawIOBase):
    """A command's standard input and output. Each message starts with its channel's number."""

    def __init__(self, websocket: Any) -> None:
        websocket.settimeout(_SILENCE_SECONDS)
        self._websocket, self._held = websocket, memoryview(b"")

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._held:
            with _as_connection_error():
                message = self._websocket.recv()
            if not message:
                return 0
            if message[:1] == _STDOUT:
                self._held = memoryview(message)[1:]
        size = min(len(buffer), len(self._held))
        buffer[:size], self._held = self._held[:size], self._held[size:]
        return size

    def write(self, data: Any) -> int:
        with _as_connection_error():
            self._websocket.send_binary(_STDIN + data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._websocket.close(timeout=0)


@contextlib.contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ConnectionError(f"the connection broke ({type(error).__name__})") from None
