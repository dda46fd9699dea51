"""Readies PyTorch in one process of a job. The code joins the group itself, as under torchrun."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ... import gpus, open_ports
from ...job import Job
from ..base import Session
from ..patching import replaces_everywhere


class PyTorchSession(Session):
    """Sets the threads and the GPU of a process, and reports workers that train apart."""

    def __init__(self, job: Job) -> None:
        self._job = job
        if job.launch.threads:  # a fork has read its variables already
            torch.set_num_threads(job.launch.threads)
        if job.launch.gpus and torch.cuda.is_available():
            torch.cuda.set_device(job.local_rank)
        elif job.launch.gpus:
            has_gpu_build = torch.backends.cuda.is_built()
            build = "a CUDA build of `torch`"
            gpus.report_unseen(job, "PyTorch", has_gpu_build=has_gpu_build, build=build)
        if job.launch.why_ports_are_open and torch.distributed.is_available():
            refuse = open_ports.refusing(job.launch.why_ports_are_open)
            replaces_everywhere(torch.distributed.init_process_group)(refuse)
        if job.replica.world_size > 1:
            register_optimizer_step_pre_hook(self._notice_training_alone)

    def has_joined_peers(self) -> bool:
        return bool(torch.distributed.is_available() and torch.distributed.is_initialized())

    def _notice_training_alone(self, *_: Any) -> None:
        if not self.has_joined_peers():
            self._job.finding(
                "separate-copies",
                "The workers update weights without having joined one another, so each trains "
                "its own copy of the model, and only the chief's comes back.",
                "Call `torch.distributed.init_process_group()`, and wrap the model in "
                "`DistributedDataParallel`.",
            )
