"""Checks TFJobs, PyTorchJobs, TrainJobs and Jobs, on their own or as an Experiment's trial."""

from __future__ import annotations

import contextlib
import re
from decimal import Decimal

from ...config.names import job_name
from .. import kinds
from ..arguments import credentials_in
from ..document import Node
from ..kinds import Role
from . import run_policies
from .context import Context

MOST_REPLICAS = 1000

_LONGEST_DNS_LABEL = 63
_GENERATED_SUFFIX_LENGTH = 5  # what Kubernetes adds to a `generateName`
_TRIAL_SUFFIX_LENGTH = 9  # what Katib adds to an Experiment's name for each trial
_TRAINJOB_SUFFIX_LENGTH = 6  # room for the further parts in the names of a TrainJob's pods
_NAME = re.compile(r"[a-z]([a-z0-9-]*[a-z0-9])?")
_NAME_WITH_DOTS = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")
_LONGEST_NAMES = {kinds.EXPERIMENT: 40, kinds.CRON_WORKFLOW: 52}
_LEAST_MEMORY = 1_000_000
_RESOURCE = re.compile(r"(cpu|memory|ephemeral-storage)$|hugepages-|.+/")
_LABEL = re.compile(r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?|.*\$\{trial.*", re.ASCII)
_MESH_LABELS = ("istio-injection", "istio.io/rev")


def longest_name(root: Node) -> int:
    """Return how long an object's name may be, so that the names made from it still fit.

    Each replica gets a Service that is named after the job, its role and its index.
    """
    kind = root["kind"].text
    job_kind = kinds.job_of(root)["kind"].text
    room = _LONGEST_DNS_LABEL
    if job_kind != kinds.JOB:
        suffixes = [f"-{role.name}-{max(role.count - 1, 0)}" for role in kinds.roles_of(root)]
        room -= max(map(len, suffixes), default=0)
    if job_kind == kinds.TRAINJOB:
        room -= _TRAINJOB_SUFFIX_LENGTH
    if kind == kinds.EXPERIMENT:
        room -= _TRIAL_SUFFIX_LENGTH
    return min(room, _LONGEST_NAMES.get(kind, room))


def check_name(root: Node) -> None:
    """Check that an object has a name that Kubernetes and its operator accept."""
    kind = root["kind"].text
    metadata = root["metadata"]
    node = metadata["name"] or metadata["generateName"]
    name = node.text if metadata["name"] else node.text + "x" * _GENERATED_SUFFIX_LENGTH
    room = longest_name(root)
    allows_dots = kind in (kinds.WORKFLOW, kinds.CRON_WORKFLOW, kinds.JOB)
    pattern = _NAME_WITH_DOTS if allows_dots else _NAME
    if not node:
        metadata.error("missing-field", f"The {kind} has no `metadata.name`.", "Add one.")
    elif not pattern.fullmatch(name):
        hint = "Use lower-case letters, digits and dashes, and start with a letter."
        edit = node.set(job_name(node.text)[:room].rstrip("-"))
        node.error("bad-name", f"Kubernetes refuses the name `{node.text:.80}`.", hint, edit)
    elif len(name) > room and metadata["name"]:
        message = (
            f"The name has {len(name)} characters, but only {room} fit, because the names of its "
            "pods and Services are longer."
        )
        hint = "Shorten it. A job whose Services cannot be made never gets a status."
        node.error("name-too-long", message, hint, node.set(name[:room].rstrip("-.")))


def check(root: Node, context: Context) -> None:
    """Check the credentials and labels of any spec, and the roles and pods of a job."""
    job = kinds.job_of(root)
    roles = kinds.roles_of(root)
    _check_credentials(root)
    _check_labels(root)
    for role in roles:
        _check_labels(role.template)
    if job["kind"].text not in kinds.JOBS:
        return
    _check_roles(job, roles)
    for role in roles:
        _check_resources(role.resources)
        _check_command(root, role)
        if job["kind"].text != kinds.TRAINJOB:
            _check_pod(job, role)
            _check_mesh(root, role, context)
        elif context.is_on_a_cluster and not context.has_operator:
            _check_image(role.container)
    if context.has_operator and job["kind"].text in kinds.ROLES:
        run_policies.check(root, roles)


def _check_credentials(root: Node) -> None:
    """Warn of each credential that is written in the spec."""
    for _, holder in credentials_in(root):
        message = "A value looks like a credential, and a spec is open to the whole namespace."
        holder.warn("credential-in-spec", message, "Keep it in a Secret, and use `secretKeyRef`.")


def _check_labels(owner: Node) -> None:
    """Check the values of the labels of an object or a pod template."""
    for label in owner["metadata"]["labels"]:
        if not _LABEL.fullmatch(label.text):
            hint = "It takes up to 63 letters, digits and `-_.`. An annotation takes any text."
            label.error("bad-value", f"A label cannot be `{label.text:.70}`.", hint)


def _check_roles(job: Node, roles: list[Role]) -> None:
    """Check that a job has replicas that train, and a valid count for each role."""
    kind = job["kind"].text
    by_name = {role.name: role for role in roles}
    if kind == kinds.TRAINJOB and not job["spec"]["runtimeRef"]["name"]:
        hint = "Add `runtimeRef: {name: torch-distributed}`."
        job["spec"].error("missing-field", "A TrainJob needs a runtime.", hint)
    if not any(role.count > 0 and role.name in ("chief", "master", "worker") for role in roles):
        field = job["spec"][kinds.ROLE_FIELDS.get(kind, "")]
        field.error("missing-field", f"The {kind} has no replica that trains.", "Add a `Worker`.")
    if "chief" in by_name and "master" in by_name:
        by_name["master"].node.error("bad-value", "It has a Chief and a Master.", "Keep one.")
    for role in roles:
        count = role.node["replicas"]
        if not 0 <= role.count <= MOST_REPLICAS:
            count.error("bad-value", f"It asks for {role.count} replicas.", "Give 0 to 1,000.")
        elif role.name in ("chief", "master") and role.count > 1:
            message = f"A job can have only one {role.node.key}."
            count.error("bad-value", message, "Write 1.", count.set(1))
        elif kind == kinds.PYTORCHJOB and role.name == "master" and count.value is None:
            count.repair(
                "The Master's `replicas` is written out, as its operator asks.", count.set(1)
            )


def _check_pod(job: Node, role: Role) -> None:
    """Check the containers, mounts and restart policy of a role's pod."""
    kind = job["kind"].text
    containers = role.pod["containers"]
    if not containers:
        containers.error("missing-field", "The pod has no `containers`.", "Add one, under `spec`.")
        return
    required_name = kinds.CONTAINERS.get(kind)
    if required_name and not containers.named(required_name):
        name = containers[0]["name"]
        is_only_container = not containers[1]
        edits = [name.set(required_name)] if is_only_container else []
        message = f"A {kind} needs a container named `{required_name}`."
        name.error("container-name", message, "Rename the one that trains.", *edits)
    for container in (*containers, *role.pod["initContainers"]):
        _check_image(container)
        _check_mounts(container, role.pod)
    if kind == kinds.JOB and role.restart_policy not in ("Never", "OnFailure"):
        policy = role.pod["restartPolicy"]
        message = "A Job's pod needs a `restartPolicy` that lets it end."
        policy.error("bad-value", message, "Write `Never` or `OnFailure`.", policy.set("Never"))


def _check_mounts(container: Node, pod: Node) -> None:
    """Check that the pod has each volume that a container mounts."""
    volumes = {volume["name"].text for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        name = mount["name"]
        if name.text not in volumes:
            message = f"It mounts `{name.text}`, which is not among the pod's `volumes`."
            name.error("bad-reference", message, "Add the volume, or correct the name.")


def _check_image(container: Node) -> None:
    if not container["image"]:
        container.error("no-image", "A container has no `image`.", "Add it, or give `--image`.")


def _check_command(root: Node, role: Role) -> None:
    """Report a command whose first word is really several."""
    if root["kind"].text == kinds.EXPERIMENT:  # Katib runs it in a shell, which splits it
        return
    command = role.container["command"]
    first = command[0]
    if " " in first.text.strip():
        message = "The command's first word has spaces, and is looked for as one program."
        has_shell_syntax = re.search(r"""['"\\|&;]""", first.text)
        edits = [] if has_shell_syntax else [command.set([*first.text.split(), *command.value[1:]])]
        first.error("command-split", message, "Give each word an item of its own.", *edits)


def amount_of(node: Node) -> Decimal | None:
    """Return the value of a Kubernetes quantity, or None if the node does not hold one."""
    from kubernetes.utils import parse_quantity

    with contextlib.suppress(ValueError, ArithmeticError):
        if re.fullmatch(r"[0-9.]{1,20}([mkMGTPE]|[KMGTPE]i|[eE][0-9]{1,2})?", node.text):
            return Decimal(parse_quantity(node.text))
    return None


def _check_resources(resources: Node) -> None:
    """Check a container's limits and requests."""
    for node in (*resources["limits"], *resources["requests"]):
        if "${trial" not in node.text:
            _check_amount(node)
    for request in resources["requests"]:
        _check_request(request, resources["limits"][request.key])


def _check_amount(node: Node) -> None:
    """Check that a limit or a request is a sensible quantity of a resource that exists."""
    amount = amount_of(node)
    if amount is None:
        hint = "Write it as in 2, 500m, 2048M or 4Gi."
        node.error("bad-value", f"`{node.text:.40}` is not an amount of {node.key}.", hint)
    elif node.key == "memory" and node.text.endswith("m"):
        message = f"`{node.text}` is in thousandths of a byte."
        edit = node.set(node.text.removesuffix("m") + "M")
        node.error("bad-value", message, "Megabytes are `M` or `Mi`.", edit)
    elif node.key == "memory" and 0 < amount < _LEAST_MEMORY:
        node.error("bad-value", f"`{node.text}` is in bytes.", "Add a unit, as in 4Gi.")
    elif "/" in node.key and amount % 1 != 0:
        node.error("bad-value", f"{node.key} comes only in whole numbers.", "Round it up.")
    elif node.key == f"{kinds.GPU}s" or not _RESOURCE.match(node.key):
        hint = f"There are cpu, memory, ephemeral-storage and {kinds.GPU}."
        node.error("bad-value", f"There is no resource `{node.key:.60}`.", hint)


def _check_request(request: Node, limit: Node) -> None:
    """Check a request against the limit of the same resource."""
    requested = amount_of(request)
    allowed = amount_of(limit)
    if requested is None:
        return
    if request.key == kinds.GPU and requested != allowed:
        edits = [limit.set(request.value)] if allowed is None else []
        message = "GPUs need a limit that equals the request."
        request.error("bad-value", message, "Give both the same number.", *edits)
    elif allowed is not None and requested > allowed:
        message = f"It requests more {request.key} than its limit."
        request.error("bad-value", message, "Raise the limit, or lower the request.")


def _check_mesh(root: Node, role: Role, context: Context) -> None:
    """Report pods that may get Istio's proxy, unless the spec makes that choice itself."""
    metadata = role.template["metadata"]
    switches = [metadata["labels"][kinds.MESH], metadata["annotations"][kinds.MESH]]
    if any(switches):
        return
    labels = context.namespace_labels
    edits = [switch.set("false") for switch in switches]
    hint = f'Give the pods the label and the annotation `{kinds.MESH}: "false"`.'
    if labels and any(labels.get(label, "disabled") != "disabled" for label in _MESH_LABELS):
        message = "The namespace adds Istio's proxy, which can keep a pod alive after its code."
        role.template.warn("sidecar", message, hint, *edits)
    elif labels is None and context.has_katib and root["kind"].text == kinds.EXPERIMENT:
        message = "Where a namespace adds Istio's proxy, as Kubeflow's do, a trial may never end."
        role.template.note("sidecar", message, hint, *edits)
