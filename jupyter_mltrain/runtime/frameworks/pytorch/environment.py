"""The variables that torchrun would give a process."""

from __future__ import annotations

import sys

from ...job import Job
from ...launch import split_address


def variables(job: Job) -> dict[str, str]:
    """Return the variables that tell a process its rank, its peers and its GPUs."""
    launch = job.launch
    host, port = split_address(launch.trainers[0])
    values = {
        "MASTER_ADDR": host,
        "MASTER_PORT": port,
        "RANK": job.replica.rank,
        "WORLD_SIZE": job.replica.world_size,
        "LOCAL_RANK": job.local_rank,
        "LOCAL_WORLD_SIZE": len(launch.me.addresses),
        "GROUP_RANK": launch.peers.index(launch.me),
        "GROUP_WORLD_SIZE": len(launch.peers),
        **launch.gpu_variables(launch.gpus),
    }
    if launch.loopback_only and sys.platform == "linux":
        values |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return {name: str(value) for name, value in values.items()}
