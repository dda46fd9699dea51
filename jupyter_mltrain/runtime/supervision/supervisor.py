"""The first process of a replica: it starts the code, relays its output and obeys the leader.

Its standard output is the replica's only channel: log text, with events marked by the token.
"""

from __future__ import annotations

import functools
import os
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import event_stream, failures, files
from ..bundle import Bundle
from ..channel import Channel, Loop
from ..execution import worker
from ..failures import Failure
from ..launch import Launch, split_address
from ..objective import Objective, Scorer
from ..values.blobs import Blobs
from . import memory
from .child import Child
from .coordinator import Coordinator
from .gpu_usage import GpuUsage
from .printed import Printed

_FREE_TEXT = ("message", "hint", "name", "traceback")
_TICK_SECONDS, _CONNECT_TICK_SECONDS, _MEMORY_TICK_SECONDS = 0.1, 0.005, 0.5


def supervise(launch_file: str, sync: Callable[[str], None] = lambda direction: None) -> None:
    """Run the replica that the file describes, until the job ends or the file is removed.

    Where replicas share no disk, `sync` moves checkpoints "out" and then "in" before a retry.
    """
    _Supervisor(Path(launch_file), sync).run()


class _Supervisor:
    def __init__(self, launch_file: Path, sync: Callable[[str], None]) -> None:
        self._launch_file, self._sync = launch_file, sync
        self._launch = launch = Launch.read(launch_file)
        program = Bundle.read(Path(launch.bundle)).load_program(Blobs(Path(launch.blobs)))
        self._mask = program.masker([launch.token, *launch.hidden]).text
        self._loop = Loop()
        self._chief: Channel | None = None
        self._children: dict[int, Child] = {}
        self._busy: set[int] = set()  # local ranks that have not finished
        self._serving = self._over = False
        self._printed = Printed(launch.run)
        self._memory_checked, self._kills_for_memory = 0.0, memory.kills()
        self._alone_since = time.time()
        self._scorer: Scorer | None = None
        self._saw_first_attempt = launch.attempt == 0
        if launch.objective and launch.is_chief_replica:
            self._scorer = Scorer(Objective(**launch.objective), self._emit)

    def run(self) -> None:
        launch = self._launch
        signal.signal(signal.SIGTERM, self._on_terminate)
        if not launch.host:  # nobody can make room in a pod
            files.wait_when_the_disk_is_full()
        self._emit("supervisor", pid=os.getpid())
        coordinator = (
            Coordinator(launch, self._loop, self._emit) if launch.is_chief_replica else None
        )
        gpus = GpuUsage(self._loop, launch.gpus, self._emit)
        try:
            while not self._over and self._launch_file.exists():
                self._chief = self._chief or self._connect()
                is_soon = launch.loopback_only and not self._chief  # elsewhere, a try asks DNS
                self._loop.run_once(_CONNECT_TICK_SECONDS if is_soon else _TICK_SECONDS)
                self._check_children()
                if coordinator:
                    coordinator.tick()
        finally:
            self._kill_children()
            gpus.close()
            self._show(self._printed.rest())

    def _on_terminate(self, *_: Any) -> None:
        self._over = True

    def _connect(self) -> Channel | None:
        launch = self._launch
        try:
            connection = socket.create_connection(split_address(launch.coordinator), 2)
        except OSError:
            if launch.start_timeout and time.time() > self._alone_since + launch.start_timeout:
                failure = failures.never_started([launch.peers[0].name], launch.start_timeout)
                self._emit("verdict", failure=failure | {"replica": launch.replica})
                self._over = True
            self._over = self._over or bool(launch.deadline and time.time() > launch.deadline)
            return None
        channel = Channel(self._loop, connection, self._on_order)
        self._say_hello(channel)
        return channel

    def _say_hello(self, channel: Channel) -> None:
        launch = self._launch
        if launch.attempt:
            self._sync("out")
        who = {"token": launch.token, "name": launch.replica, "host": launch.host}
        channel.send("hello", attempt=launch.attempt, **who)

    def _on_order(self, channel: Channel, order: event_stream.Event | None) -> None:
        if order is None:  # the leader is lost; the engine may start another
            self._chief, self._alone_since = None, time.time()
            self._kill_children()
            self._over = self._over or self._launch.attempt >= self._launch.retries
        elif order["type"] == "start":
            self._launch.attempt = order["attempt"]
            self._launch.learn_hosts(order["hosts"])
            if order["attempt"]:
                self._sync("in")
            self._start_children()
        elif order["type"] == "abort":
            self._launch.attempt = order["attempt"]
            self._kill_children()
            self._say_hello(channel)
        else:
            self._kill_children()
            self._over = True
            if order["succeeded"] and (self._serving or self._launch.me.role == "ps"):
                self._report("Succeeded", "Served until training ended")

    def _start_children(self) -> None:
        ranks = range(len(self._launch.me.addresses))
        self._busy, self._serving = set(ranks), False
        if self._scorer:
            self._scorer.restart()
        for rank in ranks:
            self._children[rank] = Child(
                self._loop,
                self._launch.token,
                functools.partial(worker.run, self._launch, rank),
                functools.partial(self._on_text, rank),
                functools.partial(self._on_event, rank),
            )
        pids = [child.pid for child in self._children.values()]
        node = "" if self._launch.host else socket.gethostname()  # a pod's engine knows better
        self._report("Running", pids=pids, gpus=self._launch.gpus, node=node)

    def _kill_children(self) -> None:
        self._busy.clear()
        for child in self._children.values():
            child.kill()
        self._children.clear()

    def _check_children(self) -> None:
        for rank, child in self._children.items():
            child.poll()
            if child.exit_status is not None and (rank in self._busy or self._serving):
                self._fail(self._explain_exit(child.exit_status))
        limit = self._launch.memory_limit
        if limit and self._busy and time.monotonic() > self._memory_checked + _MEMORY_TICK_SECONDS:
            self._memory_checked = time.monotonic()
            if sum(memory.of_process(child.pid) for child in self._children.values()) > limit:
                self._fail(failures.out_of_memory(self._launch.replica, limit))

    def _explain_exit(self, status: int) -> Failure:
        launch = self._launch
        before, self._kills_for_memory = self._kills_for_memory, memory.kills()
        if launch.host and status == -signal.SIGKILL and self._kills_for_memory > before:
            return failures.out_of_memory(launch.replica, memory.limit())
        return failures.lost(launch.run, launch.replica, status)

    def _on_event(self, rank: int, event: event_stream.Event) -> None:
        if self._scorer and rank == 0:
            event = self._scored(self._scorer, event)
        if event["type"] not in ("result", "serving"):
            self._write(event)
        elif event.get("failure"):
            if rank in self._busy or self._serving:
                self._fail(event["failure"])
        elif rank in self._busy:
            self._busy.remove(rank)
            self._serving = event["type"] == "serving"
            if not self._busy and self._chief:
                if not self._serving:
                    self._report("Succeeded")
                self._chief.send("done")

    def _scored(self, scorer: Scorer, event: event_stream.Event) -> event_stream.Event:
        """A trial that has no score has failed."""
        if event["type"] == "metrics":
            scorer.on_logged(event["points"], by_fit="by_fit" in event)
        elif event["type"] == "result" and not event["failure"]:
            scorer.on_variables(event["numbers"])
            replica, is_whole = self._launch.replica, self._saw_first_attempt
            return event | {"failure": scorer.conclude(replica, saw_everything=is_whole)}
        return event

    def _fail(self, failure: Failure) -> None:
        self._busy.clear()
        self._serving = False
        failure = self._masked(failure)
        if failure.get("traceback"):
            event_stream.write_all(1, f"{failure['traceback']}\n".encode(errors="replace"))
        if not failure.get("needs_peer"):
            self._report("Failed", failure["message"])
        if self._chief:
            self._chief.send("failed", failure=failure)

    def _on_text(self, rank: int, stream: str, text: str) -> None:
        text = self._mask(text)
        event_stream.write_all(1, text.encode())
        if self._launch.is_chief_replica and rank == 0 and stream == "stdout":
            self._show(self._printed.add(text))
        if self._scorer and rank == 0:
            self._scorer.on_text(stream, text)

    def _show(self, text: str) -> None:
        if text:
            self._emit("print", text=text)

    def _report(self, status: str, reason: str = "", **details: Any) -> None:
        self._emit("replica", status=status, reason=reason, attempt=self._launch.attempt, **details)

    def _emit(self, kind: str, /, **fields: Any) -> None:
        self._write(event_stream.event(kind, **fields))

    def _write(self, event: event_stream.Event) -> None:
        event_stream.write_all(1, event_stream.encode(self._launch.token, self._masked(event)))

    def _masked(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Only free text is masked: a password such as "worker" must not break the protocol."""
        return fields | {key: self._mask(fields[key]) for key in _FREE_TEXT if key in fields}
