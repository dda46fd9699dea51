"""Finds the image that a job inherits from the notebook's own pod."""

from __future__ import annotations

import socket

from ..client.connection import Cluster
from ..client.kubeconfig import is_in_pod, own_namespace
from ..client.resources import PODS, Object
from .pod_template import CONTAINER

# What an image that runs as the notebook does, and is as private as it is, needs from its pod.
_INHERITED = ("imagePullSecrets", "securityContext")


def of_own_pod(cluster: Cluster | None) -> Object | None:
    """Return a pod spec with the image of the pod that we are in, if in the job's namespace."""
    if not (cluster and is_in_pod() and cluster.namespace == own_namespace()):
        return None
    pod = cluster.get(PODS, socket.gethostname())
    if pod is None:
        return None
    containers = pod["spec"]["containers"]
    own = next(container for container in containers if container["name"] != "istio-proxy")
    container = {key: own[key] for key in ("image", "securityContext") if key in own}
    spec = {key: pod["spec"][key] for key in _INHERITED if pod["spec"].get(key)}
    return {**spec, "containers": [{"name": CONTAINER, **container}]}
