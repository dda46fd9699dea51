"""Readies PyTorch in one process of a job."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ... import gpus, open_ports
from ...job import Job
from ..base import Session
from ..patching import replaces_everywhere
from . import heap, shards, trainers
from .splitting.loop import Loop


class PyTorchSession(Session):
    """Sets the threads and the GPU of a process, and splits a loop until the code joins a group."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.loop: Loop | None = None
        self._has_ever_joined = False
        if job.launch.threads:  # a fork has read its variables already
            torch.set_num_threads(job.launch.threads)
        if job.launch.gpus and torch.cuda.is_available():
            torch.cuda.set_device(job.local_rank)
        elif job.launch.gpus:
            has_gpu_build = torch.backends.cuda.is_built()
            build = "a CUDA build of `torch`"
            gpus.report_unseen(job, "PyTorch", has_gpu_build=has_gpu_build, build=build)
        else:
            heap.keep_freed_memory()
        if torch.distributed.is_available():
            replaces_everywhere(torch.distributed.init_process_group)(self._join)
        if job.replica.world_size > 1 and job.launch.config.strategy == "none":
            register_optimizer_step_pre_hook(self._notice_training_alone)
        elif job.replica.world_size > 1:
            self.loop = Loop(job)
            self.loop.install()
        trainers.install(job)
        shards.gather_before_leaving()

    def has_joined_peers(self) -> bool:
        return bool(torch.distributed.is_available() and torch.distributed.is_initialized())

    def finish(self) -> None:
        if self.loop:
            self.loop.finish()
        shards.gather()

    def _join(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Stand in for `init_process_group`. Code that calls it distributes itself from then on."""
        if self._job.launch.why_ports_are_open:
            raise open_ports.refusal(self._job.launch.why_ports_are_open)
        self._has_ever_joined = True
        if self.loop:
            self.loop.is_on = False
        return original(*args, **kwargs)

    def _notice_training_alone(self, *_: Any) -> None:
        if not self._has_ever_joined:
            self._job.finding(
                "separate-copies",
                "Each worker trains its own copy of the model, and only the chief's comes back.",
                "To train one model, remove `--strategy none`.",
            )
