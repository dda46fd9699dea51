"""The variables that tell a TensorFlow process its peers and its GPUs."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...job import Job
    from ...launch import Launch


def variables(job: Job) -> dict[str, str]:
    """Return TF_CONFIG, and the GPUs that this process may use."""
    launch = job.launch
    has_several_processes = len(launch.me.addresses) > 1
    gpus = [launch.gpus[job.local_rank]] if has_several_processes else launch.gpus
    return {
        "TF_CONFIG": json.dumps(_tf_config(launch, job.local_rank)),
        **launch.gpu_variables(gpus),
    }


def _tf_config(launch: Launch, local_rank: int) -> dict[str, Any]:
    """Describe the job's processes, and this one's place among them, as TF_CONFIG does."""
    cluster: dict[str, list[str]] = {}
    task = {}
    for peer in launch.peers:
        # TensorFlow would wait for a listed evaluator, which starts no server.
        if peer.role == "evaluator" and peer is not launch.me:
            continue
        for position, address in enumerate(peer.addresses):
            # There is one chief, so the other processes of its replica count as workers.
            role = "worker" if peer.role == "chief" and position > 0 else peer.role
            members = cluster.setdefault(role, [])
            if peer is launch.me and position == local_rank:
                task = {"type": role, "index": len(members)}
            members.append(address)
    return {"cluster": cluster, "task": task, "environment": "cloud"}
