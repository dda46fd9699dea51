"""The supervisor as a process of its own: it forks, so it cannot share one with our threads."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from .. import wire
from ..files import write_json
from ..launch import Launch
from . import layout

_LAUNCH_FILE = layout.LOCAL / "launch.json"


class Supervised:
    """The side of the pod's first process."""

    def __init__(self, launch: Launch, python: str, env: Mapping[str, str]) -> None:
        write_json(_LAUNCH_FILE, launch.to_json())
        self._token = launch.token
        reader, writer = os.pipe()
        self._output = os.fdopen(reader, "rb", buffering=0)
        command = [python, str(layout.RUNTIME), "supervisor", str(_LAUNCH_FILE)]
        self._process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=writer, stderr=writer, bufsize=0
        )
        os.close(writer)

    def output(self) -> Iterator[bytes | wire.Event]:
        splitter = wire.Splitter(self._token)
        while chunk := self._output.read(1 << 16):
            yield from splitter.feed(chunk)

    def resume(self) -> None:
        """Answer a `sync` event."""
        assert self._process.stdin
        self._process.stdin.write(b"\n")

    def stop(self) -> None:
        _LAUNCH_FILE.unlink(missing_ok=True)  # a supervisor leaves when it is gone

    def wait(self) -> int:
        """Its exit status. As process 1 we inherit orphans, and must bury them meanwhile."""
        while True:
            pid, status = os.wait()
            if pid == self._process.pid:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                return self._process.returncode


def run_supervisor(launch_file: str) -> None:
    from ..supervisor import supervise

    answers = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    token = Launch.read(Path(launch_file)).token

    def sync(direction: str) -> None:
        wire.write_all(1, wire.encode(token, wire.event("sync", direction=direction)))
        os.read(answers, 1)

    supervise(launch_file, sync)
