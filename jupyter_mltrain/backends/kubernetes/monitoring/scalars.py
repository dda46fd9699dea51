"""Reads the event files that an applied job's leader writes, through `exec`, while it runs."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import json
import threading

from ....runtime import events, serialization, tfevents
from ..client.connection import Cluster
from ..client.resources import Object
from ..storage.remote_store import executing
from . import diagnosis
from .logs import ReplicaLog
from .workload_state import WorkloadState, moment

READER = inspect.getsource(tfevents)
_MOST_FRUITLESS = 3  # the image may have no Python, or the account no `exec`


class ScalarFollower:
    def __init__(
        self, cluster: Cluster, workload_state: WorkloadState, log: ReplicaLog, folder: str
    ) -> None:
        self._cluster, self._workload_state, self._log, self._folder = (
            cluster,
            workload_state,
            log,
            folder,
        )
        self._closed, self._fruitless = threading.Event(), 0
        threading.Thread(target=self._run, name="scalars", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while self._fruitless < _MOST_FRUITLESS and not self._closed.wait(0.1 + self._fruitless):
            for pod in self._workload_state.pods(self._log.replica)[-1:]:
                container = self._workload_state.container(pod)
                if "running" in diagnosis.container_status(pod, container)["state"]:
                    self._fruitless += 1
                    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                        self._read(pod, container)

    def _read(self, pod: Object, container: str) -> None:
        since = moment(pod["metadata"]["creationTimestamp"])  # a claim may hold earlier runs'
        command = ["python3", "-c", READER, self._folder, str(since)]
        with executing(self._cluster, pod["metadata"]["name"], container, command) as lines:
            for line in map(bytes.decode, lines):
                if self._closed.is_set():
                    return
                self._fruitless = 0
                if line.startswith(tfevents.MARK):
                    data = json.loads(line.removeprefix(tfevents.MARK))
                    scalars = serialization.from_json(events.ScalarsRead, data)
                    source = hashlib.sha256(scalars.file.encode()).hexdigest()[:16]
                    self._log.add_event_once(source, scalars.offset, scalars)
