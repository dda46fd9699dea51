"""Carries out a local plan.

Each replica writes to a file that it holds locked, so the file is both its output and its pulse,
and neither depends on the recorder staying alive.
"""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
import socket
import sys
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...records import locks
from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...runtime import event_stream, failures, frameworks
from ...runtime.bundle import Bundle
from ...runtime.files import make_folder, write_json
from ...runtime.launch import Launch, Mode, Peer
from .. import background
from . import gpus, processes, warm

_READ_BYTES = 4 << 20
_EXIT_GRACE_SECONDS = 3.0
_GPU_POLL_SECONDS = 0.25


@dataclass
class _Replica:
    name: str
    launch_file: Path
    output: Path
    offset: int = 0
    gone: bool = True  # dead, and all that it wrote has been read
    lives: int = 0  # how often it has been started, not counting forks that never happened
    forked: bool = False
    announced: bool = False
    supervisors: list[int] = field(default_factory=list)


class LocalExecution:
    outlives_recorder = False

    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        self._home, self._folder, self._record, self._plan = home, folder, record, record.plan
        self._framework = frameworks.of_plan(self._plan)
        self._trial: dict[str, Any] = self._plan.get("trial", {})
        scratch = make_folder(folder.scratch)
        names = [replica["name"] for replica in self._plan["replicas"]]
        self._replicas = {
            name: _Replica(name, scratch / f"{name}.json", scratch / f"{name}.out")
            for name in names
        }
        self._program = Bundle.read(folder.bundle_file).load_program(home.blobs)
        self._gpus_needed = sum(replica["gpus"] for replica in self._plan["replicas"])
        self._gpus_present: list[str] | None = None
        self._reserved_ports: list[socket.socket] = []
        self._attempt, self._reason = 0, ""
        self._boot, self._same_boot = processes.boot_identity(), False
        self._caught_up = False
        self._strangers = processes.Strangers()

    def observe(self, event: event_stream.Event) -> None:
        if event["type"] == "launched":
            replica = self._replicas[event["replica"]]
            replica.lives, replica.forked = event["lives"], event["forked"]
            replica.announced, self._same_boot = False, event["boot"] == self._boot
        elif event["type"] == "supervisor":
            replica = self._replicas[event["from"]]
            # Its own word counts too, as ours is gone if the events have been cut short.
            replica.announced, replica.lives = True, max(replica.lives, 1)
            replica.supervisors = [event["pid"]] if self._same_boot else []
        elif event["type"] == "retry":
            self._attempt = event["attempt"]

    def read(self) -> Iterator[tuple[str, bytes]]:
        # The leader last: its verdict explains why the others have gone.
        for replica in reversed(self._replicas.values()):
            alive, chunk = locks.is_held(replica.output), b""
            with contextlib.suppress(FileNotFoundError), replica.output.open("rb") as file:
                file.seek(replica.offset)
                chunk = file.read(_READ_BYTES)
            replica.offset += len(chunk)
            self._caught_up = len(chunk) < _READ_BYTES
            replica.gone = not alive and self._caught_up
            if chunk:
                yield replica.name, chunk

    def advance(self) -> Iterator[event_stream.Event]:
        replicas = list(self._replicas.values())
        if not any(replica.lives or not replica.gone for replica in replicas):
            devices = yield from self._wait_for_gpus()
            if devices is None:
                return
            self._strangers.note_all()
            self._write_launches(devices)
        for replica in replicas:
            if not (replica.gone and self._caught_up):
                continue
            if not replica.lives:
                yield from self._start(replica, 1)
            elif replica.forked and not replica.announced:  # the warm server never got to it
                yield from self._start(replica, replica.lives, may_fork=False)
            else:
                yield from self._replace(replica, is_chief_replica=replica is replicas[0])
                return

    def halt(self) -> Iterator[event_stream.Event]:
        replicas = self._replicas.values()
        for replica in replicas:
            replica.launch_file.unlink(missing_ok=True)  # a supervisor leaves when it is gone
        began = time.monotonic()
        while (waited := time.monotonic() - began) < _EXIT_GRACE_SECONDS and any(
            replica.announced and locks.is_held(replica.output) for replica in replicas
        ):
            time.sleep(min(0.0005 + waited / 10, 0.01))
        supervisors = [pid for replica in replicas for pid in replica.supervisors]
        if waited < _EXIT_GRACE_SECONDS:  # they are on their way out
            self._strangers.add(supervisors)
        processes.end_all(supervisors, self._folder.path, self._strangers)
        return iter(())

    def release(self) -> None:
        if self._gpus_needed:
            gpus.Leases(self._home).release(self._record.name)
        for holder in self._reserved_ports:
            holder.close()
        shutil.rmtree(self._folder.scratch, ignore_errors=True)

    def _wait_for_gpus(self) -> Generator[event_stream.Event, None, list[str] | None]:
        if not self._gpus_needed:
            return []
        if self._gpus_present is None:
            self._gpus_present = gpus.present()
        if len(self._gpus_present) < self._gpus_needed:
            message = f"The job needs {self._gpus_needed} GPUs, and only {len(self._gpus_present)} "
            failure = failures.failure("too-few-gpus", message + "are left.", "Check `nvidia-smi`.")
            yield event_stream.event("verdict", failure=failure)
            return None
        leases = gpus.Leases(self._home)
        devices, holders = leases.take(self._record.name, self._gpus_present, self._gpus_needed)
        if devices:
            return devices
        reason = f"Waiting for GPUs, which are in use by {', '.join(holders)}"
        if reason != self._reason:
            self._reason = reason
            yield event_stream.event("waiting", reason=reason)
        time.sleep(_GPU_POLL_SECONDS)
        return None

    def _write_launches(self, devices: list[str]) -> None:
        plan, folder = self._plan, self._folder
        peers = [
            Peer(r["role"], r["index"], [self._reserve_address() for _ in range(r["processes"])])
            for r in plan["replicas"]
        ]
        shared = Launch(
            run=self._record.name,
            token=self._record.token,
            replica="",
            peers=peers,
            coordinator=self._reserve_address(),
            mode=Mode(plan["mode"]),
            bundle=str(folder.bundle_file),
            blobs=str(self._home.blobs.folder),
            results=str(folder.path),
            scratch=str(folder.scratch),
            workdir=plan["workdir"],
            import_path=plan["import_path"],
            retries=plan["retries"],
            deadline=plan["timeout"] and time.time() + plan["timeout"],
            loopback_only=True,
            framework=self._framework.name,
            point=self._trial.get("point", {}),
            # The recorder reads that of a spec's trial from its log.
            objective=None if plan.get("applied") else self._trial.get("objective"),
        )
        for replica in plan["replicas"]:
            own, devices = devices[: replica["gpus"]], devices[replica["gpus"] :]
            launch = dataclasses.replace(
                shared,
                replica=replica["name"],
                gpus=own,
                threads=replica["threads"],
                memory_limit=replica["memory"],
            )
            write_json(self._replicas[launch.replica].launch_file, launch.to_json())

    def _reserve_address(self) -> str:
        """Linux keeps a bound port from others, yet lets the replica listen on it."""
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        if sys.platform == "linux":
            self._reserved_ports.append(holder)
        else:
            holder.close()
        return address

    def _replace(
        self, replica: _Replica, *, is_chief_replica: bool
    ) -> Iterator[event_stream.Event]:
        """The leader restarts the job after any loss but its own. We only refill the place."""
        failure = failures.lost(self._record.name, replica.name)
        retries = self._plan["retries"]
        if replica.lives > retries or (is_chief_replica and self._attempt >= retries):
            yield event_stream.event("verdict", failure=failure)
            return
        processes.end_all(replica.supervisors)
        if is_chief_replica:
            yield event_stream.event("retry", attempt=self._attempt + 1, failure=failure)
        launch = dataclasses.replace(Launch.read(replica.launch_file), attempt=self._attempt)
        write_json(replica.launch_file, launch.to_json())
        yield from self._start(replica, replica.lives + 1)

    def _start(
        self, replica: _Replica, lives: int, may_fork: bool = True
    ) -> Iterator[event_stream.Event]:
        plan = self._plan
        forks = bool(may_fork and plan["warm_idle"] and plan["python"] == sys.executable)
        if lives == 1:
            yield event_stream.event("waiting", reason=f"Starting {self._framework.title}")
        yield event_stream.event(
            "launched", replica=replica.name, lives=lives, forked=forks, boot=self._boot
        )
        with locks.holding(replica.output) as output:
            assert output is not None
            if forks:
                with contextlib.suppress(OSError):  # it then counts as a fork that never happened
                    group = (self._folder.parent or self._folder).name
                    warm.Server(self._home, plan, self._program).fork(
                        replica.launch_file, output, group
                    )
            else:
                background.start(
                    "jupyter_mltrain.runtime.supervision.supervisor",
                    "supervise",
                    [replica.launch_file],
                    output=output,
                    env=warm.start_environment(self._program.env),
                    python=plan["python"],
                )
