"""What differs between TensorFlow and PyTorch: a process's variables, and its session."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import sys
from typing import Any

from ..bundle import Bundle
from ..job import Job
from ..launch import (
    FRAMEWORK_MODULES,
    FRAMEWORK_NAMES,
    NO_FRAMEWORK,
    PYTORCH,
    TENSORFLOW,
    Mode,
    split_address,
)

_PARTS = {
    TENSORFLOW: (".tensorflow.session", "..values.tensors"),
    PYTORCH: (".pytorch.session", "..values.torch_values"),
    NO_FRAMEWORK: (),
}


def preload(framework: str) -> None:
    """Import it and our parts for it, without running an operation, so that forks start at once."""
    for name in _PARTS[framework]:
        importlib.import_module(name, __package__)


def environment(job: Job) -> dict[str, str]:
    launch, rank = job.launch, job.local_rank
    if launch.framework == PYTORCH:
        return _as_torchrun(job)
    one_each = len(launch.me.addresses) > 1
    return {
        "TF_CONFIG": json.dumps(launch.tf_config(rank)),
        "CUDA_VISIBLE_DEVICES": launch.gpus[rank] if one_each else ",".join(launch.gpus),
    }


def _as_torchrun(job: Job) -> dict[str, str]:
    launch = job.launch
    host, port = split_address(launch.trainers[0])
    variables = {
        "MASTER_ADDR": host,
        "MASTER_PORT": port,
        "RANK": job.replica.rank,
        "WORLD_SIZE": job.replica.world_size,
        "LOCAL_RANK": job.local_rank,
        "LOCAL_WORLD_SIZE": len(launch.me.addresses),
        "GROUP_RANK": launch.peers.index(launch.me),
        "GROUP_WORLD_SIZE": len(launch.peers),
        "CUDA_VISIBLE_DEVICES": ",".join(launch.gpus),
    }
    if launch.loopback_only and sys.platform == "linux":
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return {name: str(value) for name, value in variables.items()}


def start_session(job: Job, bundle: Bundle) -> Any:
    """Ready the framework. Where an image lacks it, code that does not import it still runs."""
    framework = job.launch.framework
    if framework == NO_FRAMEWORK or importlib.util.find_spec(FRAMEWORK_MODULES[framework]) is None:
        return _NoFramework(job)
    if framework == PYTORCH:
        from .pytorch.session import Session

        return Session(job)
    from .tensorflow import session

    if job.launch.mode is Mode.COORDINATOR and job.replica.role in ("worker", "ps"):
        session.serve(job)
    return session.Session(job, bundle)


class _NoFramework:
    def __init__(self, job: Job) -> None:
        self._job = job

    def restoring(self) -> Any:
        return contextlib.nullcontext()

    def finish(self) -> None:
        imported = [name for name, module in FRAMEWORK_MODULES.items() if module in sys.modules]
        if imported and self._job.replica.world_size > 1:
            self._job.finding(
                "separate-copies",
                f"The code imported {FRAMEWORK_NAMES[imported[0]]}, but the job was not set up for "
                "it. If the workers trained a model, each trained its own copy, and only the "
                "chief's comes back.",
                f"Add `--framework {imported[0]}`.",
            )
