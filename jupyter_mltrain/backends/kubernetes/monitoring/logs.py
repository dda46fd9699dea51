"""Follows one replica's log through restarts, new pods, broken connections and rotation."""

from __future__ import annotations

import collections
import datetime
import re
import threading
from collections.abc import Callable
from pathlib import Path

from ....errors import Error
from ....runtime import event_stream, events
from ....runtime.agent import frames
from ....runtime.events import Event, Finding
from ....runtime.storage import object_store
from ....runtime.storage.layout import Paths
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import PODS, Object
from ..client.waiting import after
from ..storage.remote_store import RemoteStore
from . import diagnosis
from .log_buffer import LogBuffer
from .workload_state import WorkloadState

_SILENCE_SECONDS = 60
_REFILL_SECONDS = 20  # a journal reaches the depot within a few
_NOTES = "notes"
_ARGO_CHATTER = re.compile(rb"time=\S+ level=(info|INFO) msg=.* argo=true\b")


class ReplicaLog:
    """Takes lines in any number of times, and keeps each byte once."""

    def __init__(self, path: Path, paths: Paths, replica: str, token: str, is_kept: bool) -> None:
        self.log_buffer, self.replica = LogBuffer(path), replica
        self._only_life = frames.life_in_warm_pod(token) if is_kept else None
        self._token, self._journals = token, paths.journals(replica)
        self._lock = threading.RLock()

    def add_event(self, event: Event) -> None:
        self.log_buffer.append(_NOTES, 0, event_stream.encode(self._token, event))

    def add_event_once(self, source: str, position: int, event: Event) -> None:
        if position > self.log_buffer.positions.get(source, 0):
            self.log_buffer.append(source, position, event_stream.encode(self._token, event))

    def add_line(self, pod: str, position: int, line: bytes) -> None:
        """One that our runtime did not write. Its time is its position."""
        if position > self.log_buffer.positions.get(pod, 0):
            self.log_buffer.append(pod, position, line + b"\n")

    def is_of_another_run(self, frame: frames.Frame) -> bool:
        return self._only_life not in (None, frame.life)

    def follows_on(self, frame: frames.Frame) -> bool:
        known = self.log_buffer.positions.get(frame.life)
        if known is None:  # an earlier life may have said more than we heard
            return frame.offset == 0 and not frames.lives_before(frame.life)
        return frame.offset <= known

    def add_frame(self, frame: frames.Frame) -> None:
        with self._lock:
            known = self.log_buffer.positions.get(frame.life, 0)
            if frame.data and frame.offset + len(frame.data) > known:
                gap = self._gap(frame.offset - known) if frame.offset > known else b""
                data = gap + frame.data[max(known - frame.offset, 0) :]
                self.log_buffer.append(frame.life, frame.offset + len(frame.data), data)

    def refill(self, source: object_store.ObjectStore) -> None:
        """Add what the replica's journals hold beyond what we have."""
        parts = []
        for path, size in source.sizes(self._journals).items():
            life, _, offset = path.removeprefix(self._journals).partition("/")
            if start := frames.decode(f"{life}:{offset}:1| ".encode()):
                parts.append((frames.lives_before(life), life, start.offset, size, path))
        for _, life, start_offset, size, path in sorted(parts):
            if start_offset + size > self.log_buffer.positions.get(life, 0):
                self.add_frame(
                    frames.Frame(life, start_offset, object_store.read_bytes(source, path))
                )

    def _gap(self, size: int) -> bytes:
        message = f"A part of {self.replica}'s output is missing, with any metrics in it."
        hint = "Kubernetes had dropped it, and its copy could not be reached."
        finding = events.FindingAdded(Finding("log-gap", message, hint))
        return b"\n[%d bytes are missing here]\n" % size + event_stream.encode(self._token, finding)


class Follower:
    def __init__(
        self,
        cluster: Cluster,
        workload_state: WorkloadState,
        log: ReplicaLog,
        remote_store: RemoteStore | None,
        *,
        of_collector: bool = False,
    ) -> None:
        """With no shelf the job is not ours, and every line is plain text.

        Katib's File collector repeats the lines of its file, which are metrics and not the log.
        """
        self._of_collector = of_collector
        self._cluster, self._workload_state, self._log, self._remote_store = (
            cluster,
            workload_state,
            log,
            remote_store,
        )
        self._finished: set[str] = set()  # containers that have been read to their end
        self._failures: collections.Counter[str] = collections.Counter()
        self._since: dict[str, str] = {}
        # A plain line waits for the next. Before a gap, it is the end of a torn frame.
        self._doubtful: list[tuple[str, int, bytes]] = []
        self._closed = threading.Event()
        self.error: BaseException | None = None
        threading.Thread(target=self._run, name=log.replica, daemon=True).start()

    @property
    def is_done(self) -> bool:
        """Whether every container that has started has ended and been read."""
        return not self._unread()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        seen = -1
        try:
            while not self._closed.wait(0.03):
                if seen != (seen := self._workload_state.version) and (unread := self._unread()):
                    self._read(*unread[0])
                    seen = -1
        except BaseException as error:  # a full disk, say
            self.error = error

    def _container(self, pod: Object) -> str:
        if self._of_collector:
            return diagnosis.collector(pod) or ""
        return self._workload_state.log_container(pod)

    def _unread(self) -> list[tuple[Object, str, bool, bool]]:
        """Each with its id, whether it is the pod's previous one, and whether it has ended."""
        found = []
        for pod in self._workload_state.pods(self._log.replica):
            status = diagnosis.container_status(pod, self._container(pod))
            now, last = status["state"], status.get("lastState", {}).get("terminated", {})
            if "containerID" in last:
                found.append((pod, last["containerID"], "waiting" not in now, True))
            if now.keys() & {"running", "terminated"} and "containerID" in status:
                found.append((pod, status["containerID"], False, "terminated" in now))
        return [item for item in found if item[1] not in self._finished]

    def _read(self, pod: Object, container: str, is_previous: bool, has_ended: bool) -> None:
        query = {"container": self._container(pod), "timestamps": "true"}
        query |= {"previous": "true"} if is_previous else {"follow": "true"}
        if container in self._since:
            query["sinceTime"] = self._since[container]
        path = self._cluster.path(PODS, pod["metadata"]["name"], "log")
        clock = _Clock()
        try:
            for lines in self._cluster.lines(path, query, _SILENCE_SECONDS):
                if self._closed.is_set():
                    return
                self._take(pod["metadata"]["uid"], container, lines, clock)
        except ClusterError as error:
            # With an answer, it is the node or the log that has gone, not our network.
            self._failures[container] += error.status not in (0, 401)
            is_replaced = has_ended or len(self._unread()) > 1
            has_ended = is_replaced and self._failures[container] > 2
        self._keep_doubtful()
        if has_ended:
            self._finished.add(container)
        else:
            self._closed.wait(0.3)

    def _take(self, pod: str, container: str, lines: list[bytes], clock: _Clock) -> None:
        for line in lines:
            stamp, _, text = line.partition(b" ")
            frame = frames.decode(text) if self._remote_store else None
            if frame and self._log.is_of_another_run(frame):
                self._doubtful.clear()
            elif frame:
                if frame.data and not self._log.follows_on(frame):
                    self._doubtful.clear()
                    self._fill_up_to(frame)
                self._keep_doubtful()
                self._log.add_frame(frame)
            elif position := clock.position(stamp):
                self._keep_doubtful()
                if not (self._remote_store and _ARGO_CHATTER.match(text)):
                    self._doubtful.append((pod, position, text))
                if not self._remote_store:
                    self._keep_doubtful()
            else:  # the kubelet's own complaint
                continue
            self._since[container] = stamp.decode()

    def _keep_doubtful(self) -> None:
        while self._doubtful:
            pod, position, line = self._doubtful.pop()
            if self._of_collector:
                event = events.MetricsLineRead(line.decode(errors="replace"))
                self._log.add_event_once(f"collector-{pod}", position, event)
            else:
                self._log.add_line(pod, position, line)

    def _fill_up_to(self, frame: frames.Frame) -> None:
        assert self._remote_store
        is_late: Callable[[], bool] | None = None
        while not (self._closed.is_set() or (is_late and is_late())):
            try:
                # A keeper may take minutes to come, and a gap is for good.
                with self._remote_store.open(self._closed.is_set) as source:
                    self._log.refill(source)
                is_late = is_late or after(_REFILL_SECONDS)
                if frame.offset <= self._log.log_buffer.positions.get(frame.life, 0):
                    return
            except (OSError, ClusterError):
                pass
            except Error:  # the depot is gone
                return
            self._closed.wait(1)


class _Clock:
    """Turns a log's times into positions that always grow, the same on every reading."""

    def __init__(self) -> None:
        self._last = 0

    def position(self, stamp: bytes) -> int | None:
        try:
            text = stamp.decode()
            seconds = int(datetime.datetime.fromisoformat(text).timestamp())
        except ValueError:
            return None
        fraction = "".join(re.findall(r"\.(\d{1,9})", text))
        self._last = max(seconds * 10**9 + int(fraction.ljust(9, "0")), self._last + 1)
        return self._last
