"""Readies JAX in one process of a job."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys

import jax

from ... import gpus
from ...job import Job
from ..base import Session

_PRINT_BACKEND = "import jax; print(jax.default_backend())"


class JaxSession(Session):
    """Checks that JAX sees the GPUs, and tells whether the code has joined its peers."""

    def __init__(self, job: Job) -> None:
        if job.launch.gpus and _default_backend() == "cpu":
            has_gpu_build = importlib.util.find_spec("jax_plugins") is not None
            gpus.report_unseen(job, "JAX", has_gpu_build=has_gpu_build, build="`jax[cuda12]`")

    def has_joined_peers(self) -> bool:
        return bool(jax.process_count() > 1)


def _default_backend() -> str:
    """Ask another process, as asking starts JAX, after which the code could not join its peers."""
    env = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [sys.executable, "-c", _PRINT_BACKEND]
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True).stdout.strip()
