"""Carries out a local plan.

Each replica writes to a file that it holds locked. The file is its output and the lock shows that
it is alive, and neither depends on the recorder staying alive.
"""

from __future__ import annotations

import contextlib
import shutil
import socket
import sys
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...records import locks
from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...records.plans import LocalPlan
from ...runtime import checkpoints, events, failures, frameworks, serialization
from ...runtime.bundle import Bundle
from ...runtime.events import Event, Failure, Outcome
from ...runtime.files import make_folder, write_json
from ...runtime.launch import Launch, Peer
from .. import background
from . import gpus, processes, warm

_READ_BYTES = 256 << 10  # as events, a chunk takes fifteen times as much memory
_EXIT_GRACE_SECONDS = 3.0
_GPU_POLL_SECONDS = 0.25


@dataclass
class _Replica:
    """What is known about the process of one replica."""

    name: str
    launch_file: Path
    output: Path
    offset: int = 0  # how much of its output has been read
    is_gone: bool = True  # it is dead, and all that it wrote has been read
    starts: int = 0  # how often it has been started, not counting forks that never happened
    is_forked: bool = False  # by the warm server
    has_supervisor: bool = False  # its supervisor has reported since its last start
    supervisor_pids: list[int] = field(default_factory=list)  # empty after the machine restarts

    def write_launch(self, launch: Launch) -> None:
        write_json(self.launch_file, serialization.to_json(launch))


class LocalExecution:
    """Starts the replicas of a job as processes, and replaces those that are lost."""

    outlives_recorder = False

    def __init__(
        self, home: Home, folder: RunFolder, record: Record, search_scratch: Path | None = None
    ) -> None:
        """Prepare a job. A trial is given the scratch folder of its search."""
        self._search_scratch = search_scratch
        self._home = home
        self._folder = folder
        self._record = record
        self._plan = LocalPlan.of(record.plan)
        self._framework = frameworks.named(self._plan.config.framework)
        scratch = make_folder(folder.scratch)
        names = [replica.name for replica in self._plan.replicas]
        self._replicas = {
            name: _Replica(name, scratch / f"{name}.json", scratch / f"{name}.out")
            for name in names
        }
        self._program = Bundle.read(folder.bundle_file).load_program(home.blobs)
        self._gpus_present: list[str] | None = None
        self._reserved_ports: list[socket.socket] = []
        self._attempt = 0
        self._waiting_reason = ""
        self._boot = processes.boot_identity()
        self._is_same_boot = False  # as that of the last launch
        self._has_read_chief_output = False  # to its end
        self._unrelated = processes.UnrelatedProcesses()

    def observe(self, event: Event) -> None:
        match event:
            case events.ProcessLaunched():
                replica = self._replicas[event.replica]
                replica.starts = event.starts
                replica.is_forked = event.forked
                replica.has_supervisor = False
                self._is_same_boot = event.boot == self._boot
            case events.SupervisorStarted():
                replica = self._replicas[event.source]
                replica.has_supervisor = True
                # This shows a start too, as `ProcessLaunched` is lost if the log was cut short.
                replica.starts = max(replica.starts, 1)
                replica.supervisor_pids = [event.pid] if self._is_same_boot else []
            case events.Retrying():
                self._attempt = event.attempt

    def read(self) -> Iterator[tuple[str, bytes]]:
        # The chief comes last, as its outcome explains why the others have gone.
        for replica in reversed(self._replicas.values()):
            is_alive = locks.is_held(replica.output)
            chunk = b""
            with contextlib.suppress(FileNotFoundError), replica.output.open("rb") as file:
                file.seek(replica.offset)
                chunk = file.read(_READ_BYTES)
            replica.offset += len(chunk)
            is_at_end = len(chunk) < _READ_BYTES
            replica.is_gone = not is_alive and is_at_end
            self._has_read_chief_output = is_at_end  # the last round of the loop counts
            if chunk:
                yield replica.name, chunk

    def advance(self) -> Iterator[Event]:
        replicas = list(self._replicas.values())
        is_first_start = all(replica.is_gone and not replica.starts for replica in replicas)
        if is_first_start:
            devices = yield from self._take_gpus()
            if devices is None:
                return
            self._unrelated.note_all()
            self._write_launches(devices)
        for replica in replicas:
            if not (replica.is_gone and self._has_read_chief_output):
                continue
            if not replica.starts:
                yield from self._start(replica, 1)
            elif replica.is_forked and not replica.has_supervisor:
                # The warm server never got to it.
                yield from self._start(replica, replica.starts, may_fork=False)
            else:
                yield from self._restart(replica, is_chief_replica=replica is replicas[0])
                return

    def halt(self) -> Iterator[Event]:
        replicas = self._replicas.values()
        for replica in replicas:
            replica.launch_file.unlink(missing_ok=True)  # a supervisor leaves when it is gone
        have_left = self._wait_for_supervisors()
        supervisors = [pid for replica in replicas for pid in replica.supervisor_pids]
        if have_left:  # or at least they are on their way out
            self._unrelated.add(supervisors)
        processes.end_all(supervisors, self._folder.path, self._unrelated)
        return iter(())

    def release(self) -> None:
        if self._plan.gpus:
            gpus.Leases(self._home).release(self._record.name)
        for holder in self._reserved_ports:
            holder.close()
        shutil.rmtree(self._folder.scratch, ignore_errors=True)

    def _wait_for_supervisors(self) -> bool:
        """Wait a little for the supervisors to close their output. Return whether they all have."""
        began = time.monotonic()
        replicas = self._replicas.values()
        while (waited := time.monotonic() - began) < self._seconds_to_exit():
            if not any(each.has_supervisor and locks.is_held(each.output) for each in replicas):
                return True
            time.sleep(min(0.0005 + waited / 10, 0.01))
        return False

    def _seconds_to_exit(self) -> float:
        """Return how long the supervisors are given, which is longer while the chief saves."""
        if (self._folder.scratch / checkpoints.STORING_MARKER).exists():
            return _EXIT_GRACE_SECONDS + checkpoints.STORING_SECONDS
        return _EXIT_GRACE_SECONDS

    def _take_gpus(self) -> Generator[Event, None, list[str] | None]:
        """Return the GPUs of the job. If it cannot have them, yield why and return None."""
        needed = self._plan.gpus
        if not needed:
            return []
        if self._gpus_present is None:
            self._gpus_present = gpus.present()
        if len(self._gpus_present) < needed:
            message = f"The job needs {needed} GPUs, and only {len(self._gpus_present)} are left."
            failure = Failure("too-few-gpus", message, "Check `nvidia-smi`.")
            yield events.OutcomeDecided(Outcome(failure))
            return None
        leases = gpus.Leases(self._home)
        devices, holders = leases.take(self._record.name, self._gpus_present, needed)
        if devices:
            return devices
        reason = f"Waiting for GPUs, which are in use by {', '.join(holders)}"
        if reason != self._waiting_reason:
            self._waiting_reason = reason
            yield events.Waiting(reason)
        time.sleep(_GPU_POLL_SECONDS)
        return None

    def _write_launches(self, devices: list[str]) -> None:
        """Write each replica's launch file, with its share of the GPUs."""
        common = self._common_launch()
        first_device = 0
        for replica in self._plan.replicas:
            launch = replace(
                common,
                replica=replica.name,
                gpus=devices[first_device : first_device + replica.gpus],
                threads=replica.threads,
                memory_limit=replica.memory,
            )
            self._replicas[replica.name].write_launch(launch)
            first_device += replica.gpus

    def _common_launch(self) -> Launch:
        """Reserve the job's ports, and return what all its replicas are told."""
        plan = self._plan
        peers = []
        for replica in plan.replicas:
            addresses = [self._reserve_address() for _ in range(replica.processes)]
            peers.append(Peer(replica.role, replica.index, addresses))
        timeout = plan.config.timeout
        return Launch(
            run=self._record.name,
            token=self._record.token,
            replica="",
            peers=peers,
            coordinator=self._reserve_address(),
            config=plan.config,
            bundle=str(self._folder.bundle_file),
            blobs=str(self._home.blobs.folder),
            results=str(self._folder.path),
            scratch=str(self._folder.scratch),
            workdir=plan.workdir,
            import_path=plan.import_path,
            deadline=time.time() + timeout if timeout else None,
            loopback_only=True,
            point=plan.trial.point if plan.trial else {},
            # The recorder reads the objective of a spec's trial from its log.
            objective=plan.trial.objective if plan.trial and not plan.applied else None,
            search_scratch=str(self._search_scratch or ""),
        )

    def _reserve_address(self) -> str:
        """Return a free address. Linux keeps a bound port from others, yet lets replicas listen."""
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        if sys.platform == "linux":
            self._reserved_ports.append(holder)
        else:
            holder.close()
        return address

    def _restart(self, replica: _Replica, *, is_chief_replica: bool) -> Iterator[Event]:
        """Start a lost replica again, or fail the job if no retry is left.

        The chief begins the next attempt after any loss but its own, which is left to us.
        """
        failure = failures.lost(self._record.name, replica.name)
        retries = self._plan.config.retries
        if replica.starts > retries or (is_chief_replica and self._attempt >= retries):
            yield events.OutcomeDecided(Outcome(failure))
            return
        processes.end_all(replica.supervisor_pids)
        if is_chief_replica:
            yield events.Retrying(self._attempt + 1, failure)
        replica.write_launch(replace(Launch.read(replica.launch_file), attempt=self._attempt))
        yield from self._start(replica, replica.starts + 1)

    def _start(self, replica: _Replica, starts: int, *, may_fork: bool = True) -> Iterator[Event]:
        """Start a replica's supervisor. `starts` counts this time too."""
        plan = self._plan
        forks = may_fork and bool(plan.warm_idle) and plan.python == sys.executable
        if starts == 1:
            yield events.Waiting(f"Starting {self._framework.title}")
        yield events.ProcessLaunched(replica.name, starts, forks, self._boot)
        with locks.holding(replica.output) as output:
            assert output is not None
            if forks:
                self._fork(replica, output)
            else:
                background.start(
                    "jupyter_mltrain.runtime.supervision.supervisor",
                    "supervise",
                    [replica.launch_file],
                    output=output,
                    env=warm.start_environment(self._program.env),
                    python=plan.python,
                )

    def _fork(self, replica: _Replica, output: int) -> None:
        """Ask the warm server for the replica's supervisor."""
        with contextlib.suppress(OSError):  # it then counts as a fork that never happened
            group = (self._folder.parent or self._folder).name
            server = warm.Server.of(self._home, self._plan, self._program)
            server.fork(replica.launch_file, output, group, self._plan.preload)
