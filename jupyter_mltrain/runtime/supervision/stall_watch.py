"""Tells the coordinator when a replica's workers have all stopped working, and where they wait."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .. import events
from ..events import Awaited, Event, Wait
from ..rate_limit import RateLimit
from . import stack_probe
from .activity import Activity
from .stack_probe import StackProbe
from .stacks import StackReader

_LOOK_SECONDS = 2.0  # at first, between two looks at the stacks of workers that wait


@dataclass
class WatchedWorker:
    """One process of a replica."""

    name: str
    probe: StackProbe
    activity: Activity
    is_gpu_busy: bool = False


class StallWatch:
    """Watches one replica through one attempt."""

    def __init__(self, reader: StackReader, tell: Callable[[Event], None], *, has_peers: bool):
        self._reader = reader
        self._tell = tell
        self._has_peers = has_peers
        self._told: list[Wait] | None = None  # None while the replica counts as working
        self._seen: list[Wait] | None = None
        self._looks = RateLimit(_LOOK_SECONDS, 0.0)

    def check(self, now: float, workers: list[WatchedWorker], *, is_named: bool) -> None:
        """Judge the workers that have not finished. Unless `is_named`, their waiting is normal."""
        if not all(self._may_be_waiting(worker, now) for worker in workers):
            self.note_work()
            return
        if self._told is None:
            self._looks = RateLimit(_LOOK_SECONDS, now)
        if now < self._looks.due:
            return
        self._looks.postpone(now)
        waits = self._waits(workers if is_named else [])
        # A loop that polls is caught at another line now and then, which is no news.
        if self._told is None or (waits == self._seen and waits != self._told):
            self._told = waits
            self._tell(events.ReplicaWaits(waits))
        self._seen = waits

    def note_work(self) -> None:
        if self._told is not None:
            self._told = None
            self._tell(events.ReplicaWaits(None))

    def _may_be_waiting(self, worker: WatchedWorker, now: float) -> bool:
        if worker.is_gpu_busy:  # NCCL keeps a GPU and a core busy while it waits
            return self._has_peers and worker.activity.is_silent(now)
        return worker.activity.is_idle(now)

    def _waits(self, workers: list[WatchedWorker]) -> list[Wait]:
        idle = [worker for worker in workers if not worker.is_gpu_busy]
        answers = stack_probe.ask([worker.probe for worker in idle])
        waits = [self._reader.wait(worker.name, answer) for worker, answer in zip(idle, answers)]
        busy = [worker for worker in workers if worker.is_gpu_busy]
        return waits + [Wait(worker.name, "", Awaited.PEERS, is_idle=False) for worker in busy]
