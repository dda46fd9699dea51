"""The first process of a replica: it starts the code, relays its output and obeys the coordinator.

Its standard output is the replica's only channel: log text, with events marked by the token.
"""

from __future__ import annotations

import functools
import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import cgroup, event_stream, events, failures, files, memory, resumed
from ..bundle import Bundle
from ..channel import Channel, Loop
from ..events import Event, Failure, Outcome, Status
from ..execution import outputs, worker
from ..launch import Launch, split_address
from ..ports.guard import Guard
from ..reads.watcher import Watcher
from ..scorer import Scorer
from ..values.blobs import Blobs
from ..working_folder import WorkingFolder
from .child import Child
from .coordinator import Coordinator, hello
from .health import Health
from .partial_outputs import PartialOutputs, seconds_to_leave
from .printed import CellOutput
from .stacks import StackReader

_STDOUT = 1
_TICK_SECONDS = 0.1
_CONNECT_TICK_SECONDS = 0.005
_MEMORY_TICK_SECONDS = 0.5
_CONNECT_TIMEOUT_SECONDS = 2
# These are only for the scorer and for the wait for partial outputs.
_NOT_PASSED_ON = (events.ModelIdentified, events.StoringPartialOutputs, events.PartialOutputsStored)


def supervise(launch_file: str, sync: Callable[[str], None] = lambda direction: None) -> None:
    """Run the replica that the file describes, until the job ends or the file is removed.

    Where replicas share no disk, `sync` moves checkpoints "out" and then "in" before a retry.
    """
    _Supervisor(Path(launch_file), sync).run()


class _Supervisor:
    """Runs one worker for each address of a replica, through all the attempts of its job."""

    def __init__(self, launch_file: Path, sync: Callable[[str], None]) -> None:
        launch = Launch.read(launch_file)
        bundle = Bundle.read(Path(launch.bundle))
        program = bundle.load_program(Blobs(Path(launch.blobs)))
        self._launch = launch
        self._launch_file = launch_file
        self._sync = sync
        self._program = program
        self._masker = program.masker([launch.token, launch.password, *launch.hidden])
        self._mask = self._masker.text
        self._loop = Loop()
        self._guard = Guard(launch, self._loop, self._emit, self._fail)
        self._guard.start(program)
        self._channel: Channel | None = None  # to the coordinator
        self._disconnected_since = time.time()
        self._children: dict[int, Child] = {}  # by local rank
        self._watchers: list[Watcher] = []  # by local rank
        self._busy_ranks: set[int] = set()  # those that have not finished the code
        self._is_serving = False
        self._is_over = False
        self._is_terminated = False
        self._printed = CellOutput(launch.run)
        self._partial_outputs = PartialOutputs(launch, is_step=program.is_step)
        self._inheritance = resumed.find(bundle.resumed, launch.point)
        self._keeps_partial_outputs = outputs.keeps_partial_outputs(launch, program)
        self._working_folder = WorkingFolder(launch.workdir)
        reader = None
        if program.kind != "command":
            reader = StackReader(program, bundle.labels, self._mask)
        self._health = Health(
            launch, launch_file.parent, self._loop, reader, self._emit, self._tell_coordinator
        )
        self._memory_checked_at = 0.0
        self._oom_kills = cgroup.oom_kills()
        self._saw_first_attempt = launch.attempt == 0
        self._scorer: Scorer | None = None
        if launch.objective and launch.is_chief_replica:
            self._scorer = Scorer(launch.objective, self._emit, launch.point)

    def run(self) -> None:
        """Follow the coordinator's orders until the job is over, and leave no worker behind."""
        launch = self._launch
        signal.signal(signal.SIGTERM, self._on_terminate)
        if not launch.host:  # nobody can make room in a pod
            files.wait_when_the_disk_is_full()
        self._emit(events.SupervisorStarted(os.getpid()))
        if self._inheritance:
            resumed.place_files(self._inheritance, launch)
        coordinator = None
        if launch.is_chief_replica:
            coordinator = Coordinator(launch, self._loop, self._emit, self._partial_outputs)
        try:
            while not self._is_over and not self._is_told_to_leave():
                if not self._channel:
                    self._connect()
                # Only on loopback is a try cheap: elsewhere it asks DNS.
                retries_soon = launch.loopback_only and not self._channel
                self._loop.run_once(_CONNECT_TICK_SECONDS if retries_soon else _TICK_SECONDS)
                self._check_children()
                self._check_memory()
                self._check_health()
                self._guard.tick()
                if coordinator and not self._is_told_to_leave():  # a stop is no failure
                    coordinator.tick()
            if not self._is_over:
                self._wait_for_partial_outputs(coordinator)
        finally:
            self._kill_children()
            self._health.close()
            self._show_in_cell(self._printed.rest())

    def _on_terminate(self, *_: Any) -> None:
        self._is_terminated = True

    def _is_told_to_leave(self) -> bool:
        return self._is_terminated or not self._launch_file.exists()

    def _wait_for_partial_outputs(self, coordinator: Coordinator | None) -> None:
        """Keep the workers going until the chief has saved, as it may have an epoch to finish."""
        if coordinator:
            coordinator.close()
        else:
            self._tell_coordinator(events.ReplicaLeaving())
        deadline = time.monotonic() + seconds_to_leave(self._launch)
        while self._children and time.monotonic() < deadline:
            if coordinator and not self._partial_outputs.are_awaited_before_leaving():
                return
            self._loop.run_once(_TICK_SECONDS)
            for child in self._children.values():
                child.poll()

    # The coordinator.

    def _connect(self) -> None:
        """Try once to reach the coordinator."""
        address = split_address(self._launch.coordinator)
        try:
            connection = socket.create_connection(address, _CONNECT_TIMEOUT_SECONDS)
        except OSError:
            self._give_up_if_late()
            return
        self._channel = Channel(self._loop, connection, self._on_order)
        self._say_hello(self._channel)

    def _give_up_if_late(self) -> None:
        """Keep the job's time limits, while there is no coordinator to do it."""
        launch = self._launch
        start_timeout = launch.config.start_timeout
        if start_timeout and time.time() > self._disconnected_since + start_timeout:
            failure = failures.never_started([launch.peers[0].name], start_timeout)
            self._emit(events.OutcomeDecided(Outcome(replace(failure, replica=launch.replica))))
            self._is_over = True
        if launch.deadline and time.time() > launch.deadline:
            self._is_over = True

    def _say_hello(self, channel: Channel) -> None:
        launch = self._launch
        if launch.attempt > 0:
            self._sync("out")
        channel.send(hello(launch))

    def _tell_coordinator(self, message: Event) -> None:
        if self._channel:
            self._channel.send(message)

    def _on_order(self, channel: Channel, order: Event | None) -> None:
        """Carry out an order of the coordinator. None says that it has gone."""
        launch = self._launch
        if order is None:
            self._channel = None
            self._disconnected_since = time.time()
            was_running = bool(self._children)
            self._kill_children()
            if launch.attempt >= launch.config.retries:  # or else another chief may be started
                self._is_over = True
            elif was_running:  # the count of attempts may have been lost with the chief's node
                launch.attempt += 1
        elif isinstance(order, events.StartAttempt):
            launch.attempt = order.attempt
            launch.learn_hosts(order.hosts)
            launch.peer_addresses = order.addresses
            if order.attempt > 0:
                self._sync("in")
            self._start_children()
        elif isinstance(order, events.AbortAttempt):
            launch.attempt = order.attempt
            self._kill_children()
            if not self._is_told_to_leave():
                self._say_hello(channel)
        elif isinstance(order, events.EndJob):
            self._kill_children()
            self._is_over = True
            if launch.host:  # for the agent, which chooses the pod's exit status
                self._emit(order)
            if order.succeeded and (self._is_serving or launch.me.role == "ps"):
                self._report_status(Status.SUCCEEDED, "Served until training ended")

    # The workers' processes.

    def _start_children(self) -> None:
        launch = self._launch
        ranks = range(len(launch.me.addresses))
        self._busy_ranks = set(ranks)
        self._is_serving = False
        if self._scorer:
            self._scorer.restart()
        if launch.attempt > 0:
            self._follow_working_folder()
        self._watchers = [
            Watcher(launch, self._program, rank, self._guard.take_call) for rank in ranks
        ]
        stores = self._keeps_partial_outputs and launch.is_chief_replica
        requests = self._partial_outputs.open_requests() if stores else None
        for rank in ranks:
            self._children[rank] = Child(
                self._loop,
                launch.token,
                main=functools.partial(self._run_worker, rank, None if rank else requests),
                on_text=functools.partial(self._on_text, rank),
                on_event=functools.partial(self._on_event, rank),
            )
        for watcher in self._watchers:
            watcher.start()
        self._health.watch(self._children)
        if stores:
            self._partial_outputs.expect_from(self._children[0])
        pids = [child.pid for child in self._children.values()]
        node = "" if launch.host else socket.gethostname()  # the cluster says where a pod is
        self._emit(
            events.ReplicaChanged(Status.RUNNING, "", launch.attempt, pids, launch.gpus, node)
        )

    def _follow_working_folder(self) -> None:
        """Have the next attempt run where the last did, although the folder has been renamed."""
        launch = self._launch
        folder = self._working_folder
        launch.import_path = [folder.followed(path) for path in launch.import_path]
        launch.workdir = folder.followed(launch.workdir)
        folder.close()
        self._working_folder = WorkingFolder(launch.workdir)

    def _run_worker(self, rank: int, requests: int | None) -> None:
        watch = self._watchers[rank].watch
        if refusal := watch.install(self._guard.calls):
            self._guard.note_refusal(refusal)
        worker.run(self._launch, rank, watch, requests)

    def _kill_children(self) -> None:
        self._busy_ranks.clear()
        for child in self._children.values():
            child.kill()
        self._children.clear()
        for watcher in self._watchers:
            watcher.close(self._masker, self._emit)
        self._watchers.clear()
        self._health.forget_workers()

    def _is_needed(self, rank: int) -> bool:
        """Tell whether the job still depends on a worker."""
        return rank in self._busy_ranks or self._is_serving

    def _check_children(self) -> None:
        """Fail if a worker that is still needed has ended."""
        for rank, child in self._children.items():
            child.poll()
            if child.exit_status is not None and self._is_needed(rank):
                self._fail(self._explain_exit(child.exit_status))

    def _check_memory(self) -> None:
        """Fail if the workers together use more than the replica's limit."""
        limit = self._launch.memory_limit
        if not limit or not self._busy_ranks:
            return
        if time.monotonic() <= self._memory_checked_at + _MEMORY_TICK_SECONDS:
            return
        self._memory_checked_at = time.monotonic()
        used = sum(memory.used_by_process(child.pid) for child in self._children.values())
        self._health.usage.note_peak(used)
        if used > limit:
            self._fail(failures.out_of_memory(self._launch.replica, limit))
        else:
            self._health.usage.warn_if_near_limit(used)

    def _check_health(self) -> None:
        needed_ranks = [rank for rank in self._children if self._is_needed(rank)]
        self._health.tick(needed_ranks, is_serving=self._is_serving)

    def _explain_exit(self, status: int) -> Failure:
        """Return the failure of a worker that has ended too early."""
        launch = self._launch
        earlier_kills = self._oom_kills
        self._oom_kills = cgroup.oom_kills()
        if launch.host and status == -signal.SIGKILL and self._oom_kills > earlier_kills:
            return failures.out_of_memory(launch.replica, cgroup.memory_limit())
        return failures.lost(launch.run, launch.replica, status)

    # What the workers say.

    def _on_event(self, rank: int, event: Event) -> None:
        """Act on a worker's event if it is meant for the supervisor, and else pass it on."""
        self._health.note_progress(rank)
        if self._scorer and rank == 0:
            self._score(self._scorer, event)
        if rank == 0:
            self._partial_outputs.on_event(event)
        if isinstance(event, events.CodeFinished) and event.failure:
            if self._is_needed(rank):
                self._fail(event.failure)
        elif isinstance(event, (events.CodeFinished, events.Serving)):
            self._on_finished(rank, is_serving=isinstance(event, events.Serving))
        elif isinstance(event, (events.WeightsSampled, events.InputSampled)):
            self._tell_coordinator(event)
        elif not isinstance(event, _NOT_PASSED_ON):
            self._health.pass_on(event)

    def _score(self, scorer: Scorer, event: Event) -> None:
        """Show an event to the scorer. If the code ends without a score, add that failure to it."""
        if isinstance(event, events.MetricsLogged):
            scorer.on_logged(event)
        elif isinstance(event, events.ModelIdentified):
            scorer.on_model(event)
        elif isinstance(event, events.CodeFinished) and not event.failure:
            scorer.on_variables(event.numbers)
            event.failure = scorer.conclude(
                self._launch.replica, saw_everything=self._saw_first_attempt
            )

    def _on_finished(self, rank: int, *, is_serving: bool) -> None:
        """Stop waiting for a worker, and tell the coordinator once it was the last."""
        if rank not in self._busy_ranks:
            return
        self._busy_ranks.remove(rank)
        self._is_serving = is_serving
        if not self._busy_ranks and self._channel:
            if not is_serving:
                self._report_status(Status.SUCCEEDED)
            self._channel.send(events.ReplicaDone())

    def _fail(self, failure: Failure) -> None:
        """Put a failure in the log, and tell the coordinator."""
        self._busy_ranks.clear()
        self._is_serving = False
        failure = failure.masked(self._mask)
        if failure.traceback:
            event_stream.write_all(_STDOUT, f"{failure.traceback}\n".encode(errors="replace"))
        if not failure.needs_peer:
            self._report_status(Status.FAILED, failure.message)
        if self._channel:
            self._channel.send(events.ReplicaFailed(failure))

    def _on_text(self, rank: int, stream: str, text: str) -> None:
        """Put a worker's text in the log. The chief's also goes to the cell and to the scorer."""
        self._health.note_progress(rank)
        text = self._mask(text)
        event_stream.write_all(_STDOUT, text.encode())
        if self._launch.is_chief_replica and rank == 0 and stream == "stdout":
            self._show_in_cell(self._printed.add(text))
        if self._scorer and rank == 0:
            self._scorer.on_text(stream, text)

    # The replica's output.

    def _show_in_cell(self, text: str) -> None:
        if text:
            self._emit(events.Printed(text))

    def _report_status(self, status: Status, reason: str = "") -> None:
        self._health.usage.report_peak()
        self._emit(events.ReplicaChanged(status, reason, self._launch.attempt))

    def _emit(self, event: Event) -> None:
        event_stream.write_all(_STDOUT, event_stream.encode(self._launch.token, event, self._mask))
