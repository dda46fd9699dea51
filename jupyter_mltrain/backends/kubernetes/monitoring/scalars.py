"""Reads the TensorBoard files that an applied job's chief writes, through `exec`, while it runs."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import json
import threading

from ....runtime import events, serialization, tfevents
from ..client.connection import Cluster
from ..client.pod_exec import open_exec
from ..client.resources import Object
from . import diagnosis
from .logs import ReplicaLog
from .workload_state import WorkloadState, parse_time

READER = inspect.getsource(tfevents)
_MOST_SILENT_TRIES = 3  # the image may have no Python, or the account no `exec`


class ScalarFollower:
    """Adds the scalars under a folder of the chief's pod to its log, on a thread of its own."""

    def __init__(
        self, cluster: Cluster, workload_state: WorkloadState, log: ReplicaLog, folder: str
    ) -> None:
        self._cluster = cluster
        self._workload_state = workload_state
        self._log = log
        self._folder = folder
        self._silent_tries = 0  # since the reader last printed a line
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="scalars", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while self._silent_tries < _MOST_SILENT_TRIES:
            pause = 0.1 + self._silent_tries
            if self._closed.wait(pause):
                return
            pods = self._workload_state.pods(self._log.replica)
            if not pods:
                continue
            newest = pods[-1]
            container = self._workload_state.container(newest)
            if "running" in diagnosis.container_status(newest, container)["state"]:
                self._silent_tries += 1
                with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                    self._read(newest, container)

    def _read(self, pod: Object, container: str) -> None:
        """Run the reader in the pod, and take what it prints until it ends."""
        # A claim may hold the files of earlier runs.
        since = parse_time(pod["metadata"]["creationTimestamp"])
        command = ["python3", "-c", READER, self._folder, str(since)]
        with open_exec(self._cluster, pod["metadata"]["name"], container, command) as lines:
            for line in map(bytes.decode, lines):
                if self._closed.is_set():
                    return
                self._silent_tries = 0
                if line.startswith(tfevents.MARK):
                    self._add_scalars(line.removeprefix(tfevents.MARK))

    def _add_scalars(self, text: str) -> None:
        scalars = serialization.from_json(events.ScalarsRead, json.loads(text))
        source = hashlib.sha256(scalars.file.encode()).hexdigest()[:16]
        self._log.add_event_once(source, scalars.offset, scalars)
