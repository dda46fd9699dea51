"""The supervisor as a process of its own: it forks, so it cannot share one with our threads."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from .. import event_stream, events, serialization
from ..files import write_json
from ..job_config import ReplicaPlan
from ..launch import Launch, Peer, join_address
from ..storage import layout
from . import packages
from .inputs import BLOBS

_LAUNCH_FILE = layout.LOCAL / "launch.json"


def launch_for(
    setup: layout.Setup, replica: ReplicaPlan, results: Path, env: Mapping[str, str]
) -> Launch:
    chief = "localhost" if replica is setup.replicas[0] else os.environ[layout.CHIEF]
    count, given = replica.gpus, env.get("CUDA_VISIBLE_DEVICES", "").split(",")
    first = layout.FIRST_TRAINING_PORT
    return Launch(
        run=setup.name,
        token=setup.token,
        replica=replica.name,
        peers=[
            Peer(r.role, r.index, [f":{first + n}" for n in range(r.processes)])
            for r in setup.replicas
        ],
        coordinator=join_address(chief, layout.COORDINATOR_PORT),
        config=setup.config,
        bundle=str(BLOBS / setup.bundle),
        blobs=str(BLOBS),
        results=str(results),
        scratch=str(results / "scratch"),
        workdir=str(setup.folder),
        import_path=[str(setup.moved_to)],
        gpus=given if all(given) and len(given) == count else list(map(str, range(count))),
        threads=replica.threads,
        host=os.environ[layout.ADDRESS],
        moved_from=setup.moved_from,
        moved_to=str(setup.moved_to),
        point=setup.point,
        objective=setup.objective,
    )


def write_launch(launch: Launch) -> None:
    write_json(_LAUNCH_FILE, serialization.to_json(launch))


class Program:
    """One of ours, under the Python that has the run's packages."""

    def __init__(self, name: str, env: Mapping[str, str]) -> None:
        reader, writer = os.pipe()
        self.output = os.fdopen(reader, "rb", buffering=0)
        command = [packages.python(), str(layout.RUNTIME), name, str(_LAUNCH_FILE)]
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=writer, stderr=writer, bufsize=0
        )
        os.close(writer)


class Supervised:
    """The side of the pod's first process."""

    def __init__(self, program: Program, token: str) -> None:
        self._output, self._process, self._token = program.output, program.process, token

    def output(self) -> Iterator[bytes | events.Event]:
        splitter = event_stream.Splitter(self._token)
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
    _, supervise = prepare_supervisor(launch_file)
    supervise()


def prepare_supervisor(launch_file: str) -> tuple[int, Callable[[], None]]:
    """The descriptor that process 1 writes to, and the supervisor itself."""
    from .. import frameworks
    from ..supervision.supervisor import supervise

    answers = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    launch = Launch.read(Path(launch_file))
    if not launch.gpus:  # a process that has started CUDA cannot fork
        # While the other pods start. Whatever goes wrong, the code will meet it again.
        with contextlib.suppress(Exception):
            frameworks.preload(frameworks.named(launch.config.framework))

    def sync(direction: str) -> None:
        event_stream.write_all(
            1, event_stream.encode(launch.token, events.SyncRequested(direction))
        )
        os.read(answers, 1)

    return answers, lambda: supervise(launch_file, sync)
