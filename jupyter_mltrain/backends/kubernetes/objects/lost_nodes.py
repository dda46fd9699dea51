"""Gets pods off a node that has stopped answering. It needs no right to see nodes."""

from __future__ import annotations

from ..client.connection import Cluster
from ..client.kubeconfig import unless_refused
from ..client.resources import PODS, Object

# Kubernetes gives a node up after 50 s of silence, and by default leaves its pods 300 s more.
TOLERATION = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 5,
}

_BY_TAINT = "DeletionByTaintManager"


def is_silent(pod: Object) -> bool:
    """Tell whether a pod's node has stopped answering.

    The control plane then marks the pod as not ready, and leaves the rest as the node last said.
    """
    conditions = _conditions(pod)
    is_unready = conditions.get("Ready", {}).get("status") == "False"
    had_ready_containers = conditions.get("ContainersReady", {}).get("status") == "True"
    return is_unready and had_ready_containers and not pod["spec"].get("readinessGates")


def is_stranded(pod: Object) -> bool:
    """Tell whether a pod has been given up on a node that does not answer, and so cannot end."""
    # This condition comes a moment before the deletion.
    is_driven_off = _conditions(pod).get("DisruptionTarget", {}).get("reason") == _BY_TAINT
    if is_silent(pod):
        return is_driven_off or "deletionTimestamp" in pod["metadata"]
    return is_driven_off and pod["status"].get("phase") == "Pending"


def remove(cluster: Cluster, pod: Object) -> None:
    """Remove a stranded pod without its node's word, which frees its name for a replacement."""
    metadata = pod["metadata"]
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
    with unless_refused():  # it has gone already, or is not ours to delete
        cluster.request("DELETE", cluster.path(PODS, metadata["name"]), body=options)


def _conditions(pod: Object) -> dict[str, Object]:
    return {each["type"]: each for each in pod.get("status", {}).get("conditions", ())}
