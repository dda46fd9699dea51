"""Finds a job's image, if the user names one or it inherits that of the notebook's own pod."""

from __future__ import annotations

import socket

from ....config.options import Options
from ..client.connection import Cluster
from ..client.kubeconfig import is_in_pod, own_namespace
from ..client.resources import PODS, Object
from . import pod_template
from .pod_template import CONTAINER

# What an image that runs as the notebook does, and is as private as it is, needs from its pod.
_INHERITED = ("imagePullSecrets", "securityContext")


def is_named(options: Options) -> bool:
    """Tell whether `--image` or `--pod-template` gives the training container an image."""
    template = pod_template.read(options.pod_template) if options.pod_template else {}
    containers = template.get("spec", {}).get("containers", ())
    in_template = any(each["name"] == CONTAINER and "image" in each for each in containers)
    return bool(options.image) or in_template


def can_be_inherited(namespace: str | None) -> bool:
    """Tell whether we are in a pod of this namespace."""
    return is_in_pod() and namespace == own_namespace()


def of_own_pod(cluster: Cluster | None) -> Object | None:
    """Return a pod spec with the image of the pod that we are in, if in the job's namespace."""
    if not (cluster and can_be_inherited(cluster.namespace)):
        return None
    pod = cluster.get(PODS, socket.gethostname())
    if pod is None:
        return None
    containers = pod["spec"]["containers"]
    own = next(container for container in containers if container["name"] != "istio-proxy")
    container = {key: own[key] for key in ("image", "securityContext") if key in own}
    spec = {key: pod["spec"][key] for key in _INHERITED if pod["spec"].get(key)}
    return {**spec, "containers": [{"name": CONTAINER, **container}]}
