"""The image for a job that names none."""

from __future__ import annotations

import importlib.metadata
import re
import socket
import sys

from ....errors import Error
from ....runtime.launch import NO_FRAMEWORK, PYTORCH
from ..client.connection import Cluster
from ..client.kubeconfig import is_in_pod, own_namespace
from ..client.resources import PODS, Object
from .pod_template import CONTAINER

_TENSORFLOW_PACKAGES = ("tensorflow", "tensorflow-cpu", "tensorflow-macos", "tensorflow-aarch64")
_USUAL_CUDA = "12.6"  # for a notebook whose own PyTorch has none
# What an image that runs as the notebook does, and is as private as it is, needs from its pod.
_INHERITED = ("imagePullSecrets", "securityContext")


def of_own_pod(cluster: Cluster | None) -> Object | None:
    """A pod spec with the image of the pod that we are in, if it is in the job's namespace."""
    if not (cluster and is_in_pod() and cluster.namespace == own_namespace()):
        return None
    pod = cluster.get(PODS, socket.gethostname())
    if pod is None:
        return None
    own = next(c for c in pod["spec"]["containers"] if c["name"] != "istio-proxy")
    container = {key: own[key] for key in ("image", "securityContext") if key in own}
    spec = {key: pod["spec"][key] for key in _INHERITED if pod["spec"].get(key)}
    return {**spec, "containers": [{"name": CONTAINER, **container}]}


def matching(framework: str, with_gpus: bool) -> str:
    if framework == NO_FRAMEWORK:
        return f"python:{sys.version_info.major}.{sys.version_info.minor}"
    if framework == PYTORCH:
        cuda = getattr(getattr(sys.modules.get("torch"), "version", None), "cuda", None)
        return f"pytorch/pytorch:{_release('torch')}-cuda{cuda or _USUAL_CUDA}-cudnn9-runtime"
    return f"tensorflow/tensorflow:{_release(*_TENSORFLOW_PACKAGES)}{'-gpu' * with_gpus}"


def _release(*packages: str) -> str:
    for package in packages:
        try:
            return re.split(r"\+|\.post", importlib.metadata.version(package))[0]
        except importlib.metadata.PackageNotFoundError:
            continue
    message = f"The default image matches the notebook's `{packages[0]}`, which is not installed."
    raise Error("missing-package", message, "Install it, or name an image with `--image`.")
