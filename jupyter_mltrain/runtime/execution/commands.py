"""The commands of a spec: what an operator would tell them, and running them as processes."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import events, failures, frameworks, serialization
from ..events import Failure
from ..files import make_folder
from ..job import Job
from ..launch import RUN_VARIABLE, split_address
from ..spaces import Point, values_of
from ..tfevents import EventFiles

PLACEHOLDER, TRIAL_NAME = re.compile(r"\$\{trialParameters\.([^}]*)\}"), "${trialSpec.Name}"
COLLECTED = "[metrics file] "  # marks its lines in a log
_POLL_SECONDS, _PEER_SECONDS = 0.1, 5.0


def placeholder(name: str) -> str:
    return f"${{trialParameters.{name}}}"


def is_operator(word: str) -> bool:
    return bool(re.fullmatch(r"[\d|&;<>]+", word))


def filled(data: Any, values: Mapping[str, str]) -> Any:
    if isinstance(data, dict):
        return {key: filled(item, values) for key, item in data.items()}
    if isinstance(data, list):
        return [filled(item, values) for item in data]
    if not isinstance(data, str):
        return data
    return re.sub(r"\$\{trial[^}]*\}", lambda found: values.get(found[0], found[0]), data)


def for_trial(data: Any, name: str, point: Point) -> Any:
    values = {placeholder(key): str(value) for key, value in values_of(point).items()}
    return filled(data, {**values, TRIAL_NAME: name})


def peer_variables(
    kind: str, peers: Mapping[str, list[str]], role: str, index: int, processes: str
) -> dict[str, str]:
    """As the operator of that kind sets them. `peers` has addresses by role, the leader's first."""
    everyone = [address for addresses in peers.values() for address in addresses]
    if kind == "Job":
        return {"JOB_COMPLETION_INDEX": str(index)}
    if kind == "TFJob":
        config = {"cluster": peers, "task": {"type": role, "index": index}, "environment": "cloud"}
        return {"TF_CONFIG": json.dumps(config)} if everyone[1:] else {}
    (host, port), rank = split_address(everyone[0]), everyone.index(peers[role][index])
    chief = {"MASTER_ADDR": host, "MASTER_PORT": port}
    variables = {f"PET_{name}": value for name, value in chief.items()}
    variables.update(PET_NNODES=len(everyone), PET_NODE_RANK=rank, PET_NPROC_PER_NODE=processes)
    if kind == "PyTorchJob":
        size = len(everyone) * (int(processes) if processes.isdecimal() else 1)
        variables.update(chief, RANK=rank, WORLD_SIZE=size, PYTHONUNBUFFERED=1)
    return {name: str(value) for name, value in variables.items()}


@dataclass
class Commands:
    kind: str
    roles: dict[str, dict[str, Any]]  # each has its `words`, its `env` in order, and its `folder`
    processes: str = "1"  # for each node, under torchrun
    waits_for_all: bool = False  # or else the job ends with its leader
    metrics_file: str | None = None
    event_folder: str | None = None
    private: str | None = None  # a path that each trial has its own of

    def run(self, job: Job) -> Failure | None:
        launch = job.launch
        own = Commands(**for_trial(self._moved(vars(self), job), launch.run, launch.point))
        role, ended = own.roles[launch.me.role], Path(launch.scratch, "leader-has-ended")
        env = own._environment(job, role["env"])
        words = [_expanded(word, env) for word in role["words"]]
        outputs = _Outputs(job, own, role["folder"]) if launch.is_chief_replica else None
        try:
            process = subprocess.Popen(
                words,
                cwd=role["folder"],
                env=env,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
            )
        except (OSError, ValueError) as error:
            message = (
                f"{launch.replica} cannot start `{words[0]}`: {getattr(error, 'strerror', error)}."
            )
            hint = "A local run has this machine's programs, and not the image's."
            return Failure("cannot-start", message, hint, launch.replica, is_final=True)
        is_needed = launch.is_chief_replica or (self.waits_for_all and launch.me.role == "worker")
        patience, is_spare = 0 if launch.me.role == "ps" else _PEER_SECONDS, False
        while process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            if outputs:
                outputs.send_new(has_ended=process.returncode is not None)
            if not (is_needed or is_spare) and ended.exists():
                is_spare = time.time() > ended.stat().st_mtime + patience
                if is_spare and process.returncode is None:
                    job.emit(events.Serving())
        if process.returncode:
            return _failure(job, process.returncode)
        if launch.is_chief_replica:
            ended.touch()
        return None

    def _moved(self, data: Any, job: Job) -> Any:
        if not self.private:
            return data
        home = json.dumps(str(job.results / "collected"))[1:-1]
        path = re.compile(rf"(?<![\w./-]){re.escape(self.private)}(?![\w.-])[\w./-]*")
        written = Path(self.metrics_file or self.event_folder or "")

        def move(found: re.Match[str]) -> str:
            told = Path(found[0])
            is_input = told.exists() and not written.is_relative_to(told)
            is_input &= not (told.is_dir() and told.is_relative_to(written))
            return found[0] if is_input else home + found[0]

        return json.loads(path.sub(move, json.dumps(data)))

    def _environment(self, job: Job, variables: list[list[str]]) -> dict[str, str]:
        launch, peers = job.launch, dict[str, list[str]]()
        for peer in launch.peers:
            peers.setdefault(peer.role, []).append(peer.addresses[0])
        env = {"PYTHONUNBUFFERED": "1", **os.environ, RUN_VARIABLE: launch.results}
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", "")])
        env["CUDA_VISIBLE_DEVICES"] = ",".join(launch.gpus)
        for name in frameworks.THREAD_VARIABLES:
            env.setdefault(name, str(launch.threads))
        env.update(
            peer_variables(self.kind, peers, launch.me.role, launch.me.index, self.processes)
        )
        for name, value in variables:
            env[name] = _expanded(value, env)
        return env


class _Outputs:
    """What the leader's command writes, apart from what was there before."""

    def __init__(self, job: Job, commands: Commands, folder: str) -> None:
        self._job, self._events = job, None
        self._file = Path(folder, commands.metrics_file) if commands.metrics_file else None
        if commands.private:
            make_folder(self._file.parent if self._file else Path(commands.event_folder or folder))
        if commands.event_folder:
            self._events = EventFiles(str(Path(folder, commands.event_folder)), time.time())
        self._seen, self._unfinished, self._stamp = b"", b"", (0, 0)
        self._new_bytes()

    def send_new(self, *, has_ended: bool) -> None:
        for scalars in self._events.read_new() if self._events else ():
            self._job.emit(serialization.from_json(events.ScalarsRead, scalars))
        *lines, self._unfinished = (self._new_bytes() + b"\n" * has_ended).split(b"\n")
        for line in filter(None, lines):
            self._job.emit(events.MetricsLineRead(line.decode(errors="replace")[-1000:]))

    def _new_bytes(self) -> bytes:
        """From the start of the unfinished line. The file may be written anew, or added to."""
        with contextlib.suppress(OSError):
            stat = self._file and self._file.stat()
            if self._file and stat and self._stamp != (stamp := (stat.st_mtime_ns, stat.st_size)):
                seen, self._seen, self._stamp = self._seen, self._file.read_bytes(), stamp
                if self._seen.startswith(seen):
                    return self._unfinished + self._seen[len(seen) :]
                return self._unfinished + b"\n" + self._seen
        return self._unfinished


def _expanded(text: str, env: Mapping[str, str]) -> str:
    """As Kubernetes does: `$(NAME)` if it is known, and `$$` for `$`."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda m: env.get(m[1], m[0]) if m[0] != "$$" else "$", text
    )


def _failure(job: Job, status: int) -> Failure:
    launch = job.launch
    if status < 0:
        return failures.lost(launch.run, launch.replica, status)
    hint = f"`mltrain logs {launch.run}` shows what it printed."
    message = f"{launch.replica} exited with status {status}."
    return Failure("replica-lost", message, hint, launch.replica)
