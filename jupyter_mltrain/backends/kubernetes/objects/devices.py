"""Reads from a pod template which of its node's devices and networks the pod gets."""

from __future__ import annotations

import re

from ..client.resources import Object
from .pod_template import main_container

GPU_RESOURCE = re.compile(r"gpu|^nvidia\.com/")
_GPU_VARIABLES = {"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"}


def asks_for_gpus(template: Object) -> bool:
    """Tell whether the training container asks for a GPU: by a resource, a claim or a variable."""
    container = main_container(template)
    resources = container.get("resources", {})
    limits = resources.get("limits", {})
    variables = {variable["name"] for variable in container.get("env", ())}
    return (
        any(GPU_RESOURCE.search(name) and str(limits[name]) != "0" for name in limits)
        or bool(resources.get("claims"))
        or bool(variables & _GPU_VARIABLES)
    )


def why_peers_are_hidden(templates: dict[str, Object], *, has_mesh: bool) -> str:
    """Say why a replica could not tell its peers from strangers by address, if it could not."""
    if has_mesh:
        return "with `--mesh`, every connection seems to come from the pod's own proxy"
    if any(template["spec"].get("hostNetwork") for template in templates.values()):
        return "with `hostNetwork`, a pod shares its address with everything on its node"
    return ""
