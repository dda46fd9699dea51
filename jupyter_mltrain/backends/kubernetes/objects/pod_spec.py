"""Writes the pod of each role from the options. It is the same in every workload and run."""

from __future__ import annotations

from decimal import Decimal

from ....config.job import JobSpec, Role
from ....config.options import Options
from ....errors import Error
from ....runtime.masking import find_secrets
from ....runtime.storage import layout
from .. import labels
from ..client.connection import Cluster
from ..client.resources import Object
from . import images, lost_nodes, pod_template
from .pod_template import CONTAINER, main_container, merge

GPU = "nvidia.com/gpu"
STAYS_PUT = {labels.SAFE_TO_EVICT: "false", labels.DO_NOT_DISRUPT: "true"}  # for autoscalers

_SHARED_MEMORY = 2 << 30  # it costs only what is used, and the usual 64 MB fail PyTorch's loaders
_TOKEN_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
_UNITS = {"Gi": 1 << 30, "Mi": 1 << 20, "G": 10**9, "M": 10**6}


def by_role(spec: JobSpec, cluster: Cluster | None) -> dict[str, Object]:
    """Return the pod template of each role.

    What is inherited from the notebook's pod is at the bottom, and `--pod-template` on top.
    """
    options = spec.options
    users_template = pod_template.read(options.pod_template) if options.pod_template else {}
    is_image_named = images.is_named(options)
    inherited = None if is_image_named else images.of_own_pod(cluster)
    image = options.image if is_image_named or inherited else _default_image(spec)

    templates = {}
    for role in spec.roles:
        ours = merge({"spec": inherited or {}}, _template(role, options, image))
        templates[role.name] = _with_defaults(merge(ours, users_template))
    return templates


def covering(templates: dict[str, Object]) -> Object:
    """Return one pod that any of these roles could run in."""
    roomiest = max(templates.values(), key=lambda pod: len(pod["spec"].get("tolerations", ())))
    asked = [main_container(pod).get("resources", {}) for pod in templates.values()]
    resources: Object = {}
    for side in ("requests", "limits"):
        amounts = [each.get(side, {}) for each in asked]
        resources[side] = {}
        for name in sorted({name for each in amounts for name in each}):
            stated = [each[name] for each in amounts if name in each]
            is_unlimited = side == "limits" and "/" not in name and len(stated) < len(amounts)
            if not is_unlimited:
                resources[side][name] = max(stated, key=quantity)
    container = main_container(roomiest)
    others = [each for each in roomiest["spec"]["containers"] if each is not container]
    resources = container.get("resources", {}) | resources
    containers = [container | {"resources": without_empty(resources)}, *others]
    return roomiest | {"spec": roomiest["spec"] | {"containers": containers}}


def with_token_covered(template: Object) -> Object:
    """Return a pod that keeps the account's token from only the code, if it was to have none.

    This is for pods whose other containers need the token, or that cannot be told to leave it out.
    """
    if template["spec"].get("automountServiceAccountToken") is not False:
        return template
    mount = {"name": "mltrain-no-token", "mountPath": _TOKEN_FOLDER, "readOnly": True}
    spec = {
        "automountServiceAccountToken": None,
        "volumes": [{"name": mount["name"], "emptyDir": {}}],
        "containers": [
            {"name": template["spec"]["containers"][0]["name"], "volumeMounts": [mount]}
        ],
    }
    return dict(merge(template, {"spec": spec}))


def gpu_tolerations(resources: Object) -> list[Object]:
    """Return the tolerations for nodes with the devices that a container asks for."""
    devices = [name for name in resources.get("limits", ()) if "/" in name]
    if any(name.startswith("nvidia.com/") for name in devices):  # as MIG nodes have this taint too
        devices.append(GPU)
    return [_toleration(f"{name}:NoSchedule") for name in dict.fromkeys(devices)]


def quantity(text: object) -> Decimal:
    """Return an amount of a resource as a number."""
    from kubernetes.utils import parse_quantity  # a dry run may do without this slow import

    return Decimal(parse_quantity(text))


def command(*arguments: object) -> list[str]:
    """Return the command that runs one of the agent's programs."""
    return ["python3", str(layout.RUNTIME), *map(str, arguments)]


def without_empty(fields: Object) -> Object:
    """Return the fields that are not None, an empty list or an empty dict."""
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def _with_defaults(template: Object) -> Object:
    """Add what depends on the user's template, or has to give way to it."""
    spec = template["spec"]
    for_gpus = gpu_tolerations(main_container(template).get("resources", {}))
    defaults: Object = {"tolerations": [*for_gpus, lost_nodes.TOLERATION]}  # the first match counts
    if not spec.keys() & {"serviceAccountName", "automountServiceAccountToken"}:
        defaults["automountServiceAccountToken"] = False
    return dict(merge(template, {"spec": defaults}))


def _default_image(spec: JobSpec) -> str:
    with_gpus = any(role.gpus for role in spec.roles)
    framework = spec.image_for if spec.framework.is_plain_python else spec.framework
    return framework.default_image(with_gpus)


def _template(role: Role, options: Options, image: str | None) -> Object:
    """Return the pod template that the options give a role."""
    volumes, mounts = _volumes_and_mounts(options)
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
        "resources": _resources(role, options.gpu_resource or GPU),
        "volumeMounts": mounts,
    }
    spec = {
        "containers": [without_empty(container)],
        "volumes": volumes,
        "nodeSelector": options.node_selector,
        "tolerations": [_toleration(taint) for taint in options.toleration],
        "imagePullSecrets": [{"name": name} for name in options.pull_secret],
        "serviceAccountName": options.service_account,
    }
    # A mesh's proxy would outlive the code. Newer meshes read the label, older ones the annotation.
    mesh = {} if options.mesh else {labels.MESH: "false"}
    metadata = {"labels": mesh, "annotations": mesh | STAYS_PUT}
    return {"metadata": metadata, "spec": without_empty(spec)}


def _resources(role: Role, gpu_resource: str) -> Object:
    gpus = {gpu_resource: str(role.gpus)} if role.gpus else {}
    requests = _amounts(role.cpu, role.memory)
    limits = _amounts(role.cpu_limit or role.cpu, role.memory_limit or role.memory)
    return without_empty({"requests": requests | gpus, "limits": limits | gpus})


def _amounts(cores: float | None, memory: int | None) -> Object:
    """Return a container's requests or limits."""
    amounts = {}
    if cores:
        amounts["cpu"] = f"{cores:.0f}" if cores.is_integer() else f"{round(cores * 1000)}m"
    if memory:
        amounts["memory"] = _as_quantity(memory)
    return amounts


def _as_quantity(size: int) -> str:
    """Return a number of bytes in the unit that it was most likely written in."""
    exact = [(size // unit, suffix) for suffix, unit in _UNITS.items() if size % unit == 0]
    if not exact:
        return str(size)
    count, suffix = min(exact)
    return f"{count}{suffix}"


def _volumes_and_mounts(options: Options) -> tuple[list[Object], list[Object]]:
    """Return the pod's volumes, and where the container mounts them."""
    sources: list[Object] = []
    mounts: dict[str, Object] = {}  # by path

    def mount(source: Object, path: str, sub_path: str = "") -> None:
        if source not in sources:  # a pod that names one claim in two volumes never starts
            sources.append(source)
        if path in mounts:
            message = f"Two volumes would be mounted at {path}."
            raise Error("bad-option", message, "Give each `--volume` and `--secret` its own path.")
        mounts[path] = {"name": f"mltrain-{sources.index(source)}", "mountPath": path}
        if sub_path:
            mounts[path]["subPath"] = sub_path

    shared_memory = {"medium": "Memory", "sizeLimit": _as_quantity(options.shm or _SHARED_MEMORY)}
    mount({"emptyDir": shared_memory}, "/dev/shm")
    for text in options.volume:
        folder, _, path = text.partition(":")
        claim, _, sub_path = folder.partition("/")
        mount({"persistentVolumeClaim": {"claimName": claim}}, path, sub_path)
    for text in options.secret:
        name, _, path = text.partition(":")
        # Variables are mounted too, so that the runtime knows which values to mask.
        mount({"secret": {"secretName": name}}, path or f"{layout.USER_SECRETS}/{name}")

    volumes = [{"name": f"mltrain-{number}", **source} for number, source in enumerate(sources)]
    return volumes, list(mounts.values())


def _toleration(taint: str) -> Object:
    """Return the toleration of a taint, written as for `kubectl taint`: KEY[=VALUE][:EFFECT]."""
    key_and_value, _, effect = taint.partition(":")
    key, equals_sign, value = key_and_value.partition("=")
    fields = {
        "key": key,
        "operator": "Equal" if equals_sign else "Exists",
        "value": value,
        "effect": effect,
    }
    return {name: text for name, text in fields.items() if text}
