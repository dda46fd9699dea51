"""Process 1 of a pod that is kept warm: one run after another, until none comes for a while.

Its supervisors are forks of one process, which has the packages and has imported the framework.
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
from ..launch import Launch
from ..storage import layout
from . import handover, inputs, relay
from .replica import EVICTED, Replica

_OF_ONE_RUN = (layout.FOLDER, layout.OWN_STORE, inputs.BLOBS)


def main() -> int:
    setup, blobs = layout.Setup.read(), layout.SMALL_BLOBS.read_bytes()
    forker: relay.Program | None = None
    while True:
        inputs.unpack(io.BytesIO(blobs))
        replica = _WarmReplica(setup, forker)
        status, forker = replica.run(), replica.forker
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(EVICTED))
        if replica.is_evicted or forker is None or forker.process.poll() is not None:
            handover.close()
            return status
        _forget_the_run(spare=forker.process.pid)
        if not (given := handover.wait(setup.config.keep_warm or 0, after=setup.run)):
            return status
        setup, blobs = (
            serialization.from_json(layout.Setup, given["setup"]),
            base64.b64decode(given["blobs"]),
        )
        os.environ[layout.CHIEF] = given["leader"]


class _WarmReplica(Replica):
    def __init__(self, setup: layout.Setup, forker: relay.Program | None) -> None:
        super().__init__(setup)
        self.forker = forker

    def _provide_packages(self, program: Program, env: dict[str, str]) -> None:
        if not self.forker:
            super()._provide_packages(program, env)

    def _start_supervisor(self, launch: Launch, env: dict[str, str]) -> relay.Supervised:
        relay.write_launch(launch)
        self.forker = self.forker or relay.Program("forker", env)
        return _Forked(self.forker, launch.token)


class _Forked(relay.Supervised):
    def __init__(self, forker: relay.Program, token: str) -> None:
        super().__init__(forker, token)
        self._status, self._is_over = 1, threading.Event()
        self.resume()

    def output(self) -> Iterator[bytes | events.Event]:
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
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        return self._status


def run_forker(launch_file: str) -> None:
    """Fork a supervisor for each line of input, and say how it has ended."""
    from ..execution import worker

    orders, supervise = relay.prepare_supervisor(launch_file)
    worker.import_shell()
    gc.freeze()
    while os.read(orders, 1):
        try:
            token = Launch.read(Path(launch_file)).token
        except FileNotFoundError:  # stopped already
            return
        if (pid := os.fork()) == 0:
            supervise()
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        event_stream.write_all(1, event_stream.encode(token, events.SupervisorExited(status)))


def _forget_the_run(spare: int) -> None:
    """What it left running is ours by now, as orphans come to process 1."""
    while orphans := set(_children()) - {spare}:
        for pid in orphans:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    for folder in _OF_ONE_RUN:
        shutil.rmtree(folder, ignore_errors=True)


def _children() -> Iterator[int]:
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(path.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(path.parent.name)
