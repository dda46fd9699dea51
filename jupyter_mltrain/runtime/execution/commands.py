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

from .. import events, failures, frameworks, open_ports, proxies
from ..events import Failure
from ..files import make_folder
from ..job import Job
from ..launch import RUN_VARIABLE, Launch, split_address
from ..spaces import Point, values_of
from .command_metrics import CommandMetrics

PLACEHOLDER = re.compile(r"\$\{trialParameters\.([^}]*)\}")
TRIAL_NAME = "${trialSpec.Name}"
COLLECTED = "[metrics file] "  # marks that file's lines in a log

_CHIEF_ENDED_FILE = "leader-has-ended"
_POLL_SECONDS = 0.1
_PEER_GRACE_SECONDS = 5.0  # how long a replica may outlast the chief before the job ends anyway


def placeholder(name: str) -> str:
    """Return what stands for a parameter in Katib's template of a trial."""
    return f"${{trialParameters.{name}}}"


def is_operator(word: str) -> bool:
    """Tell whether a word could be an operator of a shell, such as `&&` or `2>&1`."""
    return bool(re.fullmatch(r"[\d|&;<>]+", word))


def filled(data: Any, values: Mapping[str, str]) -> Any:
    """Return JSON-like data with these values in place of their placeholders."""
    if isinstance(data, dict):
        return {key: filled(item, values) for key, item in data.items()}
    if isinstance(data, list):
        return [filled(item, values) for item in data]
    if not isinstance(data, str):
        return data
    return re.sub(r"\$\{trial[^}]*\}", lambda found: values.get(found[0], found[0]), data)


def for_trial(data: Any, name: str, point: Point) -> Any:
    """Return a template with the name and the parameters of one trial filled in."""
    values = {placeholder(key): str(value) for key, value in values_of(point).items()}
    return filled(data, {**values, TRIAL_NAME: name})


def peer_variables(
    kind: str, peers: Mapping[str, list[str]], role: str, index: int, processes: str
) -> dict[str, str]:
    """Return the variables that the operator of a kind of job sets for one replica.

    `peers` has the addresses by role, with the chief's first.
    """
    if kind == "Job":
        return {"JOB_COMPLETION_INDEX": str(index)}
    everyone = [address for addresses in peers.values() for address in addresses]
    if kind == "TFJob":
        config = {"cluster": peers, "task": {"type": role, "index": index}, "environment": "cloud"}
        return {"TF_CONFIG": json.dumps(config)} if len(everyone) > 1 else {}
    host, port = split_address(everyone[0])
    rank = everyone.index(peers[role][index])
    variables = {
        "PET_MASTER_ADDR": host,
        "PET_MASTER_PORT": port,
        "PET_NNODES": len(everyone),
        "PET_NODE_RANK": rank,
        "PET_NPROC_PER_NODE": processes,
    }
    if kind == "PyTorchJob":
        processes_per_node = int(processes) if processes.isdecimal() else 1
        variables |= {
            "MASTER_ADDR": host,
            "MASTER_PORT": port,
            "RANK": rank,
            "WORLD_SIZE": len(everyone) * processes_per_node,
            "PYTHONUNBUFFERED": 1,
        }
    return {name: str(value) for name, value in variables.items()}


@dataclass
class Commands:
    """What the replicas of a spec run on this machine. The names of its fields are stored keys."""

    kind: str
    roles: dict[str, dict[str, Any]]  # each has its `words`, its `env` in order, and its `folder`
    processes: str = "1"  # for each node, under torchrun
    waits_for_all: bool = False  # or else the job ends with its chief
    metrics_file: str | None = None
    event_folder: str | None = None
    private: str | None = None  # a path that each trial has its own of

    def run(self, job: Job) -> Failure | None:
        """Run this replica's command to its end, and return its failure if it has one."""
        launch = job.launch
        if launch.why_ports_are_open and self.is_told_of_peers(len(launch.peers)):
            raise open_ports.refusal(launch.why_ports_are_open)
        template = self._with_private_path_moved(job)
        return Commands(**for_trial(template, launch.run, launch.point))._run_as_given(job)

    def is_told_of_peers(self, replicas: int) -> bool:
        """Tell whether each command is given addresses, at which its framework will listen."""
        return self.kind != "Job" and replicas > 1

    def _run_as_given(self, job: Job) -> Failure | None:
        launch = job.launch
        role = self.roles[launch.me.role]
        env = self._environment(launch, role["env"])
        words = [_expand_variables(word, env) for word in role["words"]]
        metrics = self._watch_metrics(job, role["folder"]) if launch.is_chief_replica else None
        try:
            process = subprocess.Popen(
                words,
                cwd=role["folder"],
                env=env,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
            )
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            message = f"{launch.replica} cannot start `{words[0]}`: {reason}."
            hint = "A local run has this machine's programs, and not the image's."
            return Failure("cannot-start", message, hint, launch.replica, is_final=True)
        self._wait(job, process, metrics)
        if process.returncode != 0:
            return failures.command_failed(launch.run, launch.replica, process.returncode)
        if launch.is_chief_replica:
            Path(launch.scratch, _CHIEF_ENDED_FILE).touch()
        return None

    def _wait(
        self, job: Job, process: subprocess.Popen[bytes], metrics: CommandMetrics | None
    ) -> None:
        """Wait for the command. If it outlasts the chief, the job need not wait for it too."""
        launch = job.launch
        is_awaited_worker = self.waits_for_all and launch.me.role == "worker"
        may_be_left = not launch.is_chief_replica and not is_awaited_worker
        while process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            has_ended = process.returncode is not None
            if metrics:
                metrics.send_new(has_ended=has_ended)
            if may_be_left and not has_ended and _has_outlasted_chief(launch):
                job.emit(events.Serving())
                may_be_left = False  # it is said once

    def _watch_metrics(self, job: Job, folder: str) -> CommandMetrics:
        """Start to follow where the command writes its metrics. `folder` is where it runs."""
        metrics_file = Path(folder, self.metrics_file) if self.metrics_file else None
        event_folder = Path(folder, self.event_folder) if self.event_folder else None
        if self.private:
            make_folder(metrics_file.parent if metrics_file else Path(self.event_folder or folder))
        return CommandMetrics(job, metrics_file, event_folder)

    def _with_private_path_moved(self, job: Job) -> Any:
        """Return the fields, with what is written under `private` moved into the run's folder."""
        if not self.private:
            return vars(self)
        new_root = json.dumps(str(job.results / "collected"))[1:-1]  # as it is inside JSON text
        private_path = re.compile(rf"(?<![\w./-]){re.escape(self.private)}(?![\w.-])[\w./-]*")
        metrics_path = Path(self.metrics_file or self.event_folder or "")

        def move(found: re.Match[str]) -> str:
            return found[0] if _is_input(Path(found[0]), metrics_path) else new_root + found[0]

        return json.loads(private_path.sub(move, json.dumps(vars(self))))

    def _environment(self, launch: Launch, variables: list[list[str]]) -> dict[str, str]:
        """Return this process's variables, then the operator's, then those of the spec."""
        peers: dict[str, list[str]] = {}
        for peer in launch.peers:
            peers.setdefault(peer.role, []).append(peer.addresses[0])
        env = {"PYTHONUNBUFFERED": "1", **os.environ, RUN_VARIABLE: launch.results}
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", "")])
        env.update(launch.gpu_variables(launch.gpus))
        for name in frameworks.THREAD_VARIABLES:
            env.setdefault(name, str(launch.threads))
        me = launch.me
        env.update(peer_variables(self.kind, peers, me.role, me.index, self.processes))
        for name, value in variables:
            env[name] = _expand_variables(value, env)
        return env | proxies.bypass(launch, env)


def _has_outlasted_chief(launch: Launch) -> bool:
    """Tell whether the chief ended long enough ago. A parameter server gets no grace."""
    chief_ended = Path(launch.scratch, _CHIEF_ENDED_FILE)
    grace = 0 if launch.me.role == "ps" else _PEER_GRACE_SECONDS
    return chief_ended.exists() and time.time() > chief_ended.stat().st_mtime + grace


def _is_input(path: Path, metrics_path: Path) -> bool:
    """Tell whether a path exists, and is neither above the metrics nor a folder among them."""
    if not path.exists() or metrics_path.is_relative_to(path):
        return False
    return not (path.is_dir() and path.is_relative_to(metrics_path))


def _expand_variables(text: str, env: Mapping[str, str]) -> str:
    """Expand a text as Kubernetes does: `$(NAME)` if it is known, and `$$` to `$`."""

    def value(match: re.Match[str]) -> str:
        return "$" if match[0] == "$$" else env.get(match[1], match[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", value, text)
