"""Watches a replica for its supervisor: what it uses, whether it works, and where it is."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from .. import events, loss_check
from ..channel import Loop
from ..events import Event
from ..launch import TRAINING_ROLES, Launch, split_address
from . import activity, stack_probe, stack_requests
from .activity import Activity
from .child import Child
from .gpu_usage import GpuUsage
from .stacks import StackReader
from .stall_watch import StallWatch, WatchedWorker
from .usage import UsageMeter

_REQUEST_TICK_SECONDS = 0.1
_SHORTEST_SAMPLE_SECONDS = 0.25
_LONGEST_SAMPLE_SECONDS = 2.0
_SAMPLES_IN_A_STALL = 4  # at least


class Health:
    """Emits a replica's usage and the findings about it, and answers requests for its stacks."""

    def __init__(
        self,
        launch: Launch,
        launch_folder: Path,
        loop: Loop,
        reader: StackReader | None,
        emit: Callable[[Event], None],
        tell_coordinator: Callable[[Event], None],
    ) -> None:
        """With no `reader`, the workers run commands, of which we cannot say where they wait."""
        self._launch = launch
        self._launch_folder = launch_folder
        self._reader = reader
        self._emit = emit
        self._tell_coordinator = tell_coordinator
        self._gpus = GpuUsage(loop, launch, emit)
        self.usage = UsageMeter(launch, emit)
        self._workers: dict[int, WatchedWorker] = {}  # by local rank
        self._stall_watch: StallWatch | None = None
        self._has_reported_loss = False
        interval = launch.config.stall_after / _SAMPLES_IN_A_STALL
        self._sample_seconds = min(max(interval, _SHORTEST_SAMPLE_SECONDS), _LONGEST_SAMPLE_SECONDS)
        self._sample_due = 0.0
        self._requests_due = 0.0

    def watch(self, children: Mapping[int, Child]) -> None:
        """Start to watch the workers of a new attempt."""
        launch = self._launch
        now = time.monotonic()
        addresses = [address for peer in launch.peers for address in peer.addresses]
        ports = {split_address(address)[1] for address in addresses}
        self._workers = {}
        for rank, child in children.items():
            name = f"{launch.replica}'s process {rank}" if len(children) > 1 else launch.replica
            measured = Activity(child.pid, now, launch.config.stall_after, ports)
            self._workers[rank] = WatchedWorker(name, child.stack_probe, measured)
        if self._reader:
            has_peers = len(launch.trainers) > 1
            self._stall_watch = StallWatch(
                self._reader, self._tell_coordinator, has_peers=has_peers
            )
        self.usage.restart(now)
        self._gpus.restart(now)
        self._sample_due = now + self._sample_seconds

    def forget_workers(self) -> None:
        self._workers = {}

    def close(self) -> None:
        self._gpus.close()

    def tick(self, needed_ranks: Collection[int], *, is_serving: bool) -> None:
        """Do what is due. `needed_ranks` are the workers that have not finished, or that serve."""
        launch = self._launch
        now = time.monotonic()
        if now >= self._requests_due:
            self._requests_due = now + _REQUEST_TICK_SECONDS
            stack_requests.answer_all(
                self._launch_folder, launch.replica, launch.token, self._stacks
            )
        self.usage.check_container(now)
        if now < self._sample_due or not self._workers:
            return
        self._sample_due = now + self._sample_seconds
        if needed_ranks:
            self._gpus.report(now)
        if not activity.IS_MEASURABLE:
            return
        if needed_ranks:
            self._sample(now)
        if self._stall_watch:
            needed = [self._workers[rank] for rank in sorted(needed_ranks)]
            is_named = launch.me.role in TRAINING_ROLES and not is_serving
            self._stall_watch.check(now, needed, is_named=is_named)

    def note_progress(self, rank: int) -> None:
        """Note that a worker has printed or reported something."""
        if rank in self._workers:
            self._workers[rank].activity.progress_at = time.monotonic()
            if self._stall_watch:
                self._stall_watch.note_work()

    def pass_on(self, event: Event) -> None:
        """Emit a worker's event, and point out the first loss that is not a number."""
        if isinstance(event, events.FindingAdded) and event.finding.code == loss_check.CODE:
            self._report_loss(event.finding)
            return
        self._emit(event)
        # In a `fit`, the chief speaks for all.
        if isinstance(event, events.MetricsLogged) and (
            self._launch.is_chief_replica or not event.by_fit
        ):
            self._report_loss(loss_check.in_points(event.points, by_fit=event.by_fit))

    def _report_loss(self, finding: events.Finding | None) -> None:
        if finding and not self._has_reported_loss:
            self._has_reported_loss = True
            self._emit(events.FindingAdded(finding))

    def _sample(self, now: float) -> None:
        for rank, worker in self._workers.items():
            worker.activity.sample(now)
            worker.is_gpu_busy = self._gpus.is_busy(rank, len(self._workers))
            if worker.is_gpu_busy:
                worker.activity.note_work(now)
        self.usage.measure(now, [worker.activity for worker in self._workers.values()])

    def _stacks(self) -> str:
        workers = list(self._workers.values())
        if not workers or not self._reader:
            return stack_requests.NO_ANSWER
        texts = map(self._reader.text, stack_probe.ask([worker.probe for worker in workers]))
        if len(workers) == 1:
            return next(texts)
        return "\n\n".join(f"Process {rank}\n{text}" for rank, text in enumerate(texts))
