"""Tells from the code's words whether a PyTorch job is a loop for one process."""

from __future__ import annotations

from ...job_config import Mode
from ..planning import Distribution, JobRequest

# Such code may join the workers itself. If it updates weights without that, it is split after all.
_MAY_DISTRIBUTE_ITSELF = {
    *("distributed", "distribution", "init_process_group", "DistributedDataParallel"),
    *("accelerate", "Accelerator", "lightning", "pytorch_lightning", "Fabric", "deepspeed"),
}


def plan(request: JobRequest, distribution: Distribution) -> None:
    """Make the job data-parallel, unless it may distribute itself."""
    words = request.words
    if not request.may_distribute:
        distribution.why_plain = "`--strategy` is none"
    elif words & _MAY_DISTRIBUTE_ITSELF or any(word.endswith("Trainer") for word in words):
        distribution.why_plain = "the code may distribute itself"
    elif request.training_processes > 1:
        distribution.mode = Mode.DATA_PARALLEL
