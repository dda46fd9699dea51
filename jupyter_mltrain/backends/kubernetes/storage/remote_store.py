"""Reaches a run's object store from outside the cluster: S3 itself, or a file server by `exec`."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator

from ....errors import Error
from ....runtime.storage.layout import Paths
from ....runtime.storage.object_store import ObjectStore
from ....runtime.storage.remote import FileServerStore
from .. import labels
from ..client.kubeconfig import ClusterError
from ..client.pod_exec import open_exec
from ..client.resources import Object
from ..objects import pod_spec
from ..objects.pod_template import CONTAINER
from ..objects.run_objects import RunObjects, read_setup
from . import aws

_POLL_SECONDS = 0.1
_ENSURE_SECONDS = 5  # between checks that a file server is on its way


class RemoteStore:
    """Opens the object store of one run. `pods` returns the run's pods as they are."""

    def __init__(self, run_objects: RunObjects, pods: Callable[[], list[Object]]) -> None:
        self._run_objects = run_objects
        self._plan = run_objects.plan
        self._pods = pods
        self._lock = threading.Lock()
        self._bucket: ObjectStore | None = None

    @contextlib.contextmanager
    def open(self, gives_up: Callable[[], bool]) -> Iterator[ObjectStore]:
        """Open the store, starting a file server if need be. An `OSError` is worth another try."""
        if self._plan.uses_s3:
            bucket = self._bucket = self._bucket or self._open_s3()
            try:
                yield bucket
            except OSError:
                self._bucket = None  # its keys may have expired
                raise
            return
        pod = self._wait_for_file_server(gives_up)
        command = pod_spec.command("session")
        connect = functools.partial(open_exec, self._run_objects.cluster, pod, CONTAINER, command)
        with contextlib.closing(FileServerStore(connect)) as store:
            yield store

    def _open_s3(self) -> ObjectStore:
        """Open S3 with this machine's credentials, or else with those lent to the pods."""
        account = aws.Account()
        pods_access = self._s3_access_of_pods()
        url = self._plan.store or ""
        # Others may have written the Secret, so our keys never go to an address that it names.
        is_our_server = account.address().get("endpoint") == pods_access.get("endpoint")
        openers = []
        if is_our_server or not pods_access:
            openers.append(functools.partial(account.open, url))
        if "key" in pods_access:
            openers.append(functools.partial(account.open_as_pods, pods_access))

        server = pods_access.get("endpoint", "Amazon")
        failure: OSError = ConnectionError(f"the AWS settings here are not for {url} at {server}")
        for open_bucket in openers:
            try:
                bucket = open_bucket()
                bucket.sizes(Paths(self._run_objects.run).marks)  # shows whether the keys work
                return bucket
            except OSError as error:
                failure = error
        raise failure

    def _s3_access_of_pods(self) -> dict[str, str]:
        """Return what the run's Secret says about S3, or nothing if it cannot be read."""
        try:
            setup = read_setup(self._run_objects.cluster, self._run_objects.run) or {}
        except ClusterError:
            return {}
        return setup.get("s3") or {}

    def _wait_for_file_server(self, gives_up: Callable[[], bool]) -> str:
        """Return the name of the file server's pod once it is running."""
        last_ensured = 0.0
        while True:
            running = [pod for pod in self._pods() if _is_running_file_server(pod)]
            if running:
                return str(running[0]["metadata"]["name"])
            if gives_up():
                raise TimeoutError("the run's file server has not started")
            if time.monotonic() > last_ensured + _ENSURE_SECONDS:
                last_ensured = time.monotonic()
                self._ensure_file_server()
            time.sleep(_POLL_SECONDS)

    def _ensure_file_server(self) -> None:
        """Start a file server if there is none. Raise if the files have gone with the last one."""
        with self._lock:
            if self._run_objects.file_servers():
                return
            if not (self._plan.store or self._plan.claim_bytes):
                raise Error(
                    "results-lost",
                    f"The results of {self._run_objects.run} cannot be fetched: "
                    "the pod that held them has ended.",
                    "Run it again. With `--store`, results are kept.",
                )
            self._run_objects.add_file_server()


def _is_running_file_server(pod: Object) -> bool:
    metadata = pod["metadata"]
    statuses = pod.get("status", {}).get("containerStatuses", ())
    is_file_server = metadata["labels"].get(labels.PART) == labels.FILE_SERVER
    is_running = any(
        status["name"] == CONTAINER and "running" in status["state"] for status in statuses
    )
    return is_file_server and is_running and "deletionTimestamp" not in metadata
