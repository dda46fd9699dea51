"""Readies JAX in one process of a job."""

from __future__ import annotations

import jax

from ...job import Job
from ..base import Session


class JaxSession(Session):
    """Reports GPUs that JAX has not used, and tells whether the code has joined its peers."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def has_joined_peers(self) -> bool:
        return bool(jax.process_count() > 1)

    def finish(self) -> None:
        # Asking starts JAX, after which the code could not have joined its peers.
        if self._job.launch.gpus and jax.default_backend() == "cpu":
            self._job.finding(
                "gpu-not-seen",
                "The job was given GPUs, but JAX saw none and ran on the CPU.",
                "Use a CUDA build of JAX, or an `--image` that has one, and check the driver.",
            )
