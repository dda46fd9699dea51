"""The pod of each role, from the options. It is the same under every engine and for every name."""

from __future__ import annotations

from typing import Any

from ....config.job import JobSpec, Role
from ....config.options import Options
from ....errors import Error
from ....runtime.masking import find_secrets
from ....runtime.storage import layout
from .. import labels
from ..client.connection import Cluster
from ..client.resources import Object
from . import images, pod_template
from .pod_template import CONTAINER, merge

GPU = "nvidia.com/gpu"

_SHARED_MEMORY = 2 << 30  # it costs only what is used, and the usual 64 MB fail PyTorch's loaders
_UNITS = {"Gi": 1 << 30, "Mi": 1 << 20, "G": 10**9, "M": 10**6}


def by_role(spec: JobSpec, cluster: Cluster | None) -> dict[str, Object]:
    options = spec.options
    given = pod_template.read(options.pod_template) if options.pod_template else {}
    named = options.image or any(
        container["name"] == CONTAINER and "image" in container
        for container in given.get("spec", {}).get("containers", ())
    )
    inherited = None if named else images.of_own_pod(cluster)
    with_gpus = any(role.gpus for role in spec.roles)
    framework = spec.image_for if spec.framework.is_plain_python else spec.framework
    image = options.image if named or inherited else framework.default_image(with_gpus)
    return {
        role.name: merge(merge({"spec": inherited or {}}, _template(role, options, image)), given)
        for role in spec.roles
    }


def command(*arguments: object) -> list[str]:
    return ["python3", str(layout.RUNTIME), *map(str, arguments)]


def quantity(size: int) -> str:
    """In the unit that it was most likely written in."""
    exact = [(size // unit, suffix) for suffix, unit in _UNITS.items() if size % unit == 0]
    return "{}{}".format(*min(exact)) if exact else str(size)


def without_empty(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def _template(role: Role, options: Options, image: str | None) -> Object:
    volumes, mounts = _volumes(options)
    container = {
        "name": CONTAINER,
        "image": image,
        "command": command("standby" if options.keep_warm else "replica"),
        # Credentials are in the bundle only. Kubernetes would expand `$(NAME)`, and `$$` to `$`.
        "env": [
            {"name": name, "value": value.replace("$", "$$")}
            for name, value in options.env.items()
            if not any(find_secrets(name, value))
        ],
        "envFrom": [{"secretRef": {"name": name}} for name in options.secret if ":" not in name],
        "resources": _resources(role),
        "volumeMounts": mounts,
    }
    tolerations = [*options.toleration, *([f"{GPU}:NoSchedule"] if role.gpus else [])]
    spec = {
        "containers": [without_empty(container)],
        "volumes": volumes,
        "nodeSelector": options.node_selector,
        "tolerations": [_toleration(text) for text in tolerations],
        "imagePullSecrets": [{"name": name} for name in options.pull_secret],
        "serviceAccountName": options.service_account,
    }
    # A mesh's proxy would outlive the code. Newer meshes read the label, older ones the annotation.
    mesh = {} if options.mesh else {labels.MESH: "false"}
    return {"metadata": {"labels": mesh, "annotations": mesh}, "spec": without_empty(spec)}


def _resources(role: Role) -> Object:
    def amounts(cpu: float | None, memory: int | None) -> Object:
        cores = cpu and (f"{cpu:.0f}" if cpu.is_integer() else f"{round(cpu * 1000)}m")
        gpus = str(role.gpus) if role.gpus else None
        return without_empty({"cpu": cores, "memory": memory and quantity(memory), GPU: gpus})

    limits = amounts(role.cpu_limit or role.cpu, role.memory_limit or role.memory)
    return without_empty({"requests": amounts(role.cpu, role.memory), "limits": limits})


def _volumes(options: Options) -> tuple[list[Object], list[Object]]:
    shared_memory = {"medium": "Memory", "sizeLimit": quantity(options.shm or _SHARED_MEMORY)}
    wanted: list[tuple[Object, str, str]] = [({"emptyDir": shared_memory}, "/dev/shm", "")]
    for text in options.volume:
        folder, _, path = text.partition(":")
        claim, _, sub_path = folder.partition("/")
        wanted.append(({"persistentVolumeClaim": {"claimName": claim}}, path, sub_path))
    for text in options.secret:
        name, _, path = text.partition(":")
        # Variables are mounted too, so that the runtime knows which values to mask.
        wanted.append(
            ({"secret": {"secretName": name}}, path or f"{layout.USER_SECRETS}/{name}", "")
        )

    sources: list[Any] = []  # a pod that names one claim in two volumes never starts
    mounts: dict[str, Object] = {}
    for source, path, sub_path in wanted:
        sources += [source] * (source not in sources)
        if path in mounts:
            message = f"Two volumes would be mounted at {path}."
            raise Error("bad-option", message, "Give each `--volume` and `--secret` its own path.")
        mount = {"name": f"mltrain-{sources.index(source)}", "mountPath": path}
        mounts[path] = mount | ({"subPath": sub_path} if sub_path else {})
    return [{"name": f"mltrain-{n}", **source} for n, source in enumerate(sources)], [
        *mounts.values()
    ]


def _toleration(text: str) -> Object:
    """As `kubectl taint` writes a taint: KEY[=VALUE][:EFFECT]."""
    taint, _, effect = text.partition(":")
    key, is_equal, value = taint.partition("=")
    fields = {"key": key, "operator": "Equal" if is_equal else "Exists", "value": value}
    return {name: part for name, part in {**fields, "effect": effect}.items() if part}
