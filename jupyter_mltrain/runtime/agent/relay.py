"""Runs the supervisor as a process of its own: it forks, so it cannot share one with threads."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from .. import event_stream, events, serialization
from ..events import Event
from ..files import write_json
from ..job_config import ReplicaPlan
from ..launch import Launch, Peer, join_address
from ..storage import layout
from ..storage.setup import Setup
from . import packages
from .inputs import BLOBS

_LAUNCH_FILE = layout.LOCAL / "launch.json"


# The agent's side.


def launch_for(setup: Setup, replica: ReplicaPlan, results: Path, env: Mapping[str, str]) -> Launch:
    """Return what the supervisor of this pod's replica is told."""
    chief_host = "localhost" if replica == setup.chief else os.environ[layout.CHIEF]
    return Launch(
        run=setup.name,
        token=setup.token,
        password=setup.password,
        replica=replica.name,
        peers=[_as_peer(each) for each in setup.replicas],
        coordinator=join_address(chief_host, layout.COORDINATOR_PORT),
        config=setup.config,
        bundle=str(BLOBS / setup.bundle),
        blobs=str(BLOBS),
        results=str(results),
        scratch=str(results / "scratch"),
        workdir=str(setup.folder),
        import_path=[str(setup.moved_to)],
        gpus=_gpu_ids(replica.gpus, env),
        has_own_devices=replica.has_own_devices,
        threads=replica.threads,
        host=os.environ[layout.ADDRESS],
        moved_from=setup.moved_from,
        moved_to=str(setup.moved_to),
        point=setup.point,
        objective=setup.objective,
    )


def _as_peer(replica: ReplicaPlan) -> Peer:
    """Return a replica with a port for each process. Its host is learnt when the job starts."""
    ports = range(layout.FIRST_TRAINING_PORT, layout.FIRST_TRAINING_PORT + replica.processes)
    return Peer(replica.role, replica.index, [f":{port}" for port in ports])


def _gpu_ids(count: int, env: Mapping[str, str]) -> list[str]:
    """Return the GPUs that the environment names if there are `count`, and else the first ones."""
    visible = env.get("CUDA_VISIBLE_DEVICES", "").split(",")
    # CUDA numbers only whole GPUs, so a part of one is chosen by its name.
    parts = re.findall(r"MIG-[^,]+", env.get("NVIDIA_VISIBLE_DEVICES", ""))
    for named in (visible, parts):
        if all(named) and len(named) == count:
            return named
    return [str(number) for number in range(count)]


def write_launch(launch: Launch) -> None:
    """Write the file that the next supervisor reads."""
    write_json(_LAUNCH_FILE, serialization.to_json(launch))


class Subprocess:
    """One of the agent's programs, started under the Python that has the run's packages."""

    def __init__(self, program: str, env: Mapping[str, str]) -> None:
        reader, writer = os.pipe()
        self.output = os.fdopen(reader, "rb", buffering=0)
        command = [packages.python(), str(layout.RUNTIME), program, str(_LAUNCH_FILE)]
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=writer, stderr=writer, bufsize=0
        )
        os.close(writer)


class SupervisorProcess:
    """The agent's handle on a running supervisor."""

    def __init__(self, child: Subprocess, token: str) -> None:
        self._output = child.output
        self._process = child.process
        self._token = token

    def output(self) -> Iterator[bytes | Event]:
        """Yield the supervisor's text and events until it closes its output."""
        splitter = event_stream.Splitter(self._token)
        while chunk := self._output.read(1 << 16):
            yield from splitter.feed(chunk)

    def resume(self) -> None:
        """Let the process go on from waiting for the agent, as it does after `SyncRequested`."""
        assert self._process.stdin
        self._process.stdin.write(b"\n")

    def stop(self) -> None:
        """Ask the supervisor to leave, which it does when its launch file is gone."""
        _LAUNCH_FILE.unlink(missing_ok=True)

    def wait(self) -> int:
        """Return the exit status. Meanwhile, reap the orphans that we inherit as process 1."""
        while True:
            pid, status = os.wait()
            if pid == self._process.pid:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                return self._process.returncode


# The supervisor's side.


def run_supervisor(launch_file: str) -> None:
    """Run the program `supervisor`."""
    _, supervise = prepare_supervisor(launch_file)
    supervise()


def prepare_supervisor(launch_file: str) -> tuple[int, Callable[[], None]]:
    """Return the descriptor that the agent writes to, and a function that runs the supervisor."""
    from .. import frameworks
    from ..supervision.supervisor import supervise

    from_agent = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    launch = Launch.read(Path(launch_file))
    if not (launch.gpus or launch.has_own_devices):  # a process that has started CUDA cannot fork
        # Import it while the other pods start. If that fails, the worker's own import reports it.
        with contextlib.suppress(Exception):
            frameworks.preload(frameworks.named(launch.config.framework))

    def sync(direction: str) -> None:
        request = events.SyncRequested(direction)
        event_stream.write_all(1, event_stream.encode(launch.token, request))
        if not os.read(from_agent, 1):  # the agent has found that this pod has been replaced
            os._exit(1)

    return from_agent, lambda: supervise(launch_file, sync)
