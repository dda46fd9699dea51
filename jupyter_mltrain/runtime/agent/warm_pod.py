"""The agent of a warm pod, which runs one run after another until none comes for a while.

Its supervisors come from a fork server, which has the packages and has imported the framework.
"""

from __future__ import annotations

import base64
import contextlib
import gc
import io
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from .. import event_stream, events, serialization
from ..bundle import Program
from ..events import Event
from ..launch import Launch
from ..storage import layout
from ..storage.setup import Setup
from . import handover, inputs, relay
from .replica import EVICTED, Replica

_FOLDERS_OF_ONE_RUN = (layout.FOLDER, layout.OWN_STORE, inputs.BLOBS)


def main() -> int:
    """Run the program `standby`, and return the exit status of its last run."""
    setup = Setup.read()
    small_blobs = layout.SMALL_BLOBS.read_bytes()
    fork_server: relay.Subprocess | None = None
    while True:
        inputs.unpack(io.BytesIO(small_blobs))
        replica = _WarmReplica(setup, fork_server)
        status = replica.run()
        fork_server = replica.fork_server
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(EVICTED))
        if replica.is_evicted or fork_server is None or fork_server.process.poll() is not None:
            handover.close()
            return status

        _kill_children(spare=fork_server.process.pid)
        for folder in _FOLDERS_OF_ONE_RUN:
            shutil.rmtree(folder, ignore_errors=True)

        next_run = handover.wait(setup.config.keep_warm or 0, after=setup.run)
        if not next_run:
            return status
        setup = serialization.from_json(Setup, next_run["setup"])
        small_blobs = base64.b64decode(next_run["blobs"])
        os.environ[layout.CHIEF] = next_run["leader"]


class _WarmReplica(Replica):
    """A replica that reuses the packages and the fork server of the pod's first run."""

    def __init__(self, setup: Setup, fork_server: relay.Subprocess | None) -> None:
        super().__init__(setup)
        self.fork_server = fork_server

    def _provide_packages(self, program: Program, env: dict[str, str]) -> None:
        if self.fork_server is None:
            super()._provide_packages(program, env)

    def _start_supervisor(self, launch: Launch, env: dict[str, str]) -> relay.SupervisorProcess:
        relay.write_launch(launch)
        if self.fork_server is None:
            self.fork_server = relay.Subprocess("forker", env)
        return _ForkedSupervisor(self.fork_server, launch.token)


class _ForkedSupervisor(relay.SupervisorProcess):
    """A supervisor that the fork server starts, and whose end it reports as an event."""

    def __init__(self, fork_server: relay.Subprocess, token: str) -> None:
        super().__init__(fork_server, token)
        self._status = 1  # if the fork server itself dies
        self._is_over = threading.Event()
        self.resume()  # which has the server fork

    def output(self) -> Iterator[bytes | Event]:
        try:
            for item in super().output():
                if isinstance(item, events.SupervisorExited):
                    self._status = item.status
                    return
                yield item
        finally:
            self._is_over.set()

    def stop(self) -> None:
        if not self._is_over.is_set():  # or it would stop the next
            super().stop()

    def wait(self) -> int:
        while not self._is_over.wait(1):
            _reap_ended_children()
        return self._status


def run_fork_server(launch_file: str) -> None:
    """Run the program `forker`: fork a supervisor for each line of input, and say how it ends."""
    from ..execution import worker

    from_agent, supervise = relay.prepare_supervisor(launch_file)
    worker.import_shell()
    gc.freeze()
    while os.read(from_agent, 1):
        try:
            token = Launch.read(Path(launch_file)).token
        except FileNotFoundError:  # stopped already
            return
        pid = os.fork()
        if pid == 0:
            supervise()
            os._exit(0)
        _, wait_status = os.waitpid(pid, 0)
        exited = events.SupervisorExited(os.waitstatus_to_exitcode(wait_status))
        event_stream.write_all(1, event_stream.encode(token, exited))


def _reap_ended_children() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, _ = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return


def _kill_children(spare: int) -> None:
    """End what a run left running, which is ours by now, as orphans come to process 1."""
    while orphans := set(_children()) - {spare}:
        for pid in orphans:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _children() -> Iterator[int]:
    """Yield the ids of this process's children."""
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields_after_name = path.read_bytes().rpartition(b")")[2].split()
            parent = int(fields_after_name[1])
            if parent == os.getpid():
                yield int(path.parent.name)
