"""Follows one replica's log through restarts, new pods, broken connections and rotation."""

from __future__ import annotations

import collections
import concurrent.futures
import datetime
import re
import threading
from collections.abc import Callable
from typing import NamedTuple

from ....errors import Error
from ....runtime import events
from ....runtime.agent import frames
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import PODS, Object
from ..client.waiting import after, in_background
from ..storage.remote_store import RemoteStore
from . import diagnosis
from .logs import ReplicaLog
from .workload_state import WorkloadState

_SILENCE_SECONDS = 60
_REFILL_SECONDS = 20  # a journal reaches the store within a few seconds
_LOSS_CHECK_SECONDS = 0.5
_READ_TRIES = 3  # for the log of a container that has ended
_ARGO_INFO_LINE = re.compile(rb"time=\S+ level=(info|INFO) msg=.* argo=true\b")


class _Container(NamedTuple):
    """One start of a pod's container, which has a log of its own."""

    pod: Object
    id: str
    is_previous: bool  # a later one has taken its place in the pod
    has_ended: bool


class _PlainLine(NamedTuple):
    """A line that is not one of our runtime's frames."""

    pod_uid: str
    position: int
    text: bytes


class Follower:
    """Copies the logs of a replica's containers to its `ReplicaLog`, on a thread of its own.

    With no `remote_store` the job is foreign, and every line is plain text. With `of_collector`
    it follows Katib's File collector, which repeats the lines of its file: those are metrics, and
    not part of the log.
    """

    def __init__(
        self,
        cluster: Cluster,
        workload_state: WorkloadState,
        log: ReplicaLog,
        remote_store: RemoteStore | None,
        *,
        of_collector: bool = False,
    ) -> None:
        self.error: BaseException | None = None  # what has ended its thread
        self._cluster = cluster
        self._workload_state = workload_state
        self._log = log
        self._remote_store = remote_store
        self._of_collector = of_collector
        # These three go by the ids of containers.
        self._read_to_end: set[str] = set()
        self._failed_reads: collections.Counter[str] = collections.Counter()
        self._last_timestamps: dict[str, str] = {}
        # A plain line waits for the next. Before a gap, it is the end of a torn frame.
        self._held_line: _PlainLine | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._run, name=log.replica, daemon=True).start()

    @property
    def is_done(self) -> bool:
        """Whether every container that has started has ended and been read."""
        return not self._unread_containers()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        idle_version = None  # of the workload's state when there was last nothing to read
        try:
            while not self._closed.wait(0.03):
                version = self._workload_state.version
                if version == idle_version:
                    continue
                if unread := self._unread_containers():
                    self._read_unless_lost(unread[0])
                else:
                    idle_version = version
        except BaseException as error:  # a full disk, say
            self.error = error

    def _container_name(self, pod: Object) -> str:
        if self._of_collector:
            return diagnosis.collector(pod) or ""
        return self._workload_state.log_container(pod)

    def _unread_containers(self) -> list[_Container]:
        """Return the containers that have started and not been read to the end, oldest first."""
        found = []
        for pod in self._workload_state.pods(self._log.replica):
            if self._is_lost(pod):
                continue
            status = diagnosis.container_status(pod, self._container_name(pod))
            state = status["state"]
            last = status.get("lastState", {}).get("terminated", {})
            if "containerID" in last:
                is_previous = "waiting" not in state
                found.append(_Container(pod, last["containerID"], is_previous, has_ended=True))
            has_ended = "terminated" in state
            if (has_ended or "running" in state) and "containerID" in status:
                found.append(
                    _Container(pod, status["containerID"], is_previous=False, has_ended=has_ended)
                )
        return [container for container in found if container.id not in self._read_to_end]

    def _is_lost(self, pod: Object) -> bool:
        return self._workload_state.is_lost(pod["metadata"]["uid"])

    def _read_unless_lost(self, container: _Container) -> None:
        """Read a container's log, but leave off if its node is lost, as that read would hang."""
        reading = in_background(lambda: self._read(container))
        while not concurrent.futures.wait([reading], _LOSS_CHECK_SECONDS).done:
            if self._is_lost(container.pod):
                return
        reading.result()

    def _read(self, container: _Container) -> None:
        """Read a container's log from where we left off, until it ends or the connection breaks."""
        query = self._query_for(container)
        path = self._cluster.path(PODS, container.pod["metadata"]["name"], "log")
        clock = _Clock()
        is_finished = container.has_ended
        try:
            for lines in self._cluster.lines(path, query, _SILENCE_SECONDS):
                if self._closed.is_set() or self._is_lost(container.pod):
                    return
                self._take_lines(container, lines, clock)
        except ClusterError as error:
            # With an answer, it is the node or the log that has gone, not our network.
            if error.status not in (0, 401):
                self._failed_reads[container.id] += 1
            is_over = container.has_ended or len(self._unread_containers()) > 1
            is_finished = is_over and self._failed_reads[container.id] >= _READ_TRIES
        if self._is_lost(container.pod):  # another thread may be reading its replacement by now
            return
        self._flush_held_line()
        if is_finished:
            self._read_to_end.add(container.id)
        else:
            self._closed.wait(0.3)

    def _query_for(self, container: _Container) -> dict[str, str]:
        query = {"container": self._container_name(container.pod), "timestamps": "true"}
        if container.is_previous:
            query["previous"] = "true"
        else:
            query["follow"] = "true"
        if container.id in self._last_timestamps:
            query["sinceTime"] = self._last_timestamps[container.id]
        return query

    def _take_lines(self, container: _Container, lines: list[bytes], clock: _Clock) -> None:
        """Add lines to the log, and note the time from which to resume."""
        pod_uid = container.pod["metadata"]["uid"]
        for line in lines:
            timestamp, _, text = line.partition(b" ")
            frame = frames.decode(text) if self._remote_store else None
            if frame:
                self._take_frame(frame)
            elif position := clock.position(timestamp):
                self._take_plain_line(_PlainLine(pod_uid, position, text))
            else:  # the kubelet's own complaint
                continue
            self._last_timestamps[container.id] = timestamp.decode()

    def _take_frame(self, frame: frames.Frame) -> None:
        if self._log.is_of_another_run(frame):
            self._held_line = None
            return
        if frame.data and not self._log.follows_on(frame):
            self._held_line = None
            self._fill_gap_before(frame)
        self._flush_held_line()
        self._log.add_frame(frame)

    def _take_plain_line(self, line: _PlainLine) -> None:
        self._flush_held_line()
        if not self._remote_store:  # a foreign job has no frames that could be torn
            self._add_plain_line(line)
        elif not _ARGO_INFO_LINE.match(line.text):
            self._held_line = line

    def _flush_held_line(self) -> None:
        if self._held_line:
            self._add_plain_line(self._held_line)
            self._held_line = None

    def _add_plain_line(self, line: _PlainLine) -> None:
        if self._of_collector:
            event = events.MetricsLineRead(line.text.decode(errors="replace"))
            self._log.add_event_once(f"collector-{line.pod_uid}", line.position, event)
        else:
            self._log.add_line(line.pod_uid, line.position, line.text)

    def _fill_gap_before(self, frame: frames.Frame) -> None:
        """Wait for the journals in the store to hold what is missing before a frame, and add it."""
        assert self._remote_store
        # The time limit starts once the store has answered: a file server may take minutes to
        # come, and a gap is for good.
        is_late: Callable[[], bool] | None = None
        while not self._closed.is_set():
            if is_late is not None and is_late():
                return
            try:
                with self._remote_store.open(self._closed.is_set) as store:
                    self._log.refill(store)
                if is_late is None:
                    is_late = after(_REFILL_SECONDS)
                if frame.offset <= self._log.position_in(frame.life):
                    return
            except (OSError, ClusterError):
                pass
            except Error:  # the store is gone
                return
            self._closed.wait(1)


class _Clock:
    """Turns a log's times into positions that always grow, the same on every reading."""

    def __init__(self) -> None:
        self._last = 0

    def position(self, timestamp: bytes) -> int | None:
        """Return the position of the next line, or None if this is not a timestamp."""
        try:
            text = timestamp.decode()
            seconds = int(datetime.datetime.fromisoformat(text).timestamp())
        except ValueError:
            return None
        fraction = "".join(re.findall(r"\.(\d{1,9})", text))
        nanoseconds = seconds * 10**9 + int(fraction.ljust(9, "0"))
        self._last = max(nanoseconds, self._last + 1)
        return self._last
