"""The traps of TFJobs, PyTorchJobs, TrainJobs and Jobs, on their own or as trials."""

from __future__ import annotations

import contextlib
import re
from decimal import Decimal

from ...config.names import job_name
from .. import kinds
from ..arguments import credentials_in
from ..document import Node
from ..kinds import Role
from .context import Context

MOST_REPLICAS, _LONGEST_LABEL, _SUFFIX, _TRIAL_SUFFIX = 1000, 63, 5, 9
_LONGEST = {kinds.EXPERIMENT: 40, kinds.CRON_WORKFLOW: 52}
_LEAST_MEMORY = 1_000_000
_RESOURCE = re.compile(r"(cpu|memory|ephemeral-storage)$|hugepages-|.+/")
_LABEL = re.compile(r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?|.*\$\{trial.*", re.ASCII)
_MESH_LABELS = ("istio-injection", "istio.io/rev")


def longest_name(root: Node) -> int:
    """Each replica gets a Service that is named after the job, its role and its index."""
    kind, roles = root["kind"].text, kinds.roles_of(root)
    added = max((len(f"-{role.name}-{max(role.count - 1, 0)}") for role in roles), default=0)
    added = {kinds.TRAINJOB: added + 6, kinds.JOB: 0}.get(kinds.job_of(root)["kind"].text, added)
    room = _LONGEST_LABEL - added - _TRIAL_SUFFIX * (kind == kinds.EXPERIMENT)
    return min(room, _LONGEST.get(kind, room))


def check_name(root: Node) -> None:
    metadata, kind = root["metadata"], root["kind"].text
    node = metadata["name"] or metadata["generateName"]
    name, room = node.text if metadata["name"] else node.text + "x" * _SUFFIX, longest_name(root)
    is_argos = kind in (kinds.WORKFLOW, kinds.CRON_WORKFLOW, kinds.JOB)
    pattern = r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?" if is_argos else r"[a-z]([a-z0-9-]*[a-z0-9])?"
    if not node:
        metadata.error("missing-field", f"The {kind} has no `metadata.name`.", "Add one.")
    elif not re.fullmatch(pattern, name):
        hint = "Use lower-case letters, digits and dashes, and start with a letter."
        edit = node.set(job_name(node.text)[:room].rstrip("-"))
        node.error("bad-name", f"Kubernetes refuses the name `{node.text:.80}`.", hint, edit)
    elif len(name) > room and metadata["name"]:
        message = (
            f"The name has {len(name)} characters, and those made from it leave room for {room}."
        )
        hint = "Shorten it. A job whose Services cannot be made never gets a status."
        node.error("name-too-long", message, hint, node.set(name[:room].rstrip("-.")))


def check(root: Node, context: Context) -> None:
    job, roles = kinds.job_of(root), kinds.roles_of(root)
    for _, place in credentials_in(root):
        message = "A value looks like a credential, and a spec is open to the whole namespace."
        place.warn("credential-in-spec", message, "Keep it in a Secret, and use `secretKeyRef`.")
    for holder in (root, *(role.template for role in roles)):
        for label in (n for n in holder["metadata"]["labels"] if not _LABEL.fullmatch(n.text)):
            hint = "It takes up to 63 letters, digits and `-_.`. An annotation takes any text."
            label.error("bad-value", f"A label cannot be `{label.text:.70}`.", hint)
    if job["kind"].text not in kinds.JOBS:
        return
    _check_roles(job, roles)
    for role in roles:
        _check_amounts(role.resources)
        _check_command(root, role)
        if job["kind"].text != kinds.TRAINJOB:
            _check_pod(job, role)
            _check_mesh(root, role, context)
        elif context.is_on_a_cluster and not context.has_operator:
            _check_image(role.container)
    if context.has_operator and job["kind"].text in kinds.ROLES:
        _check_restarts(job, roles)
        _check_ending(root, roles)


def _check_roles(job: Node, roles: list[Role]) -> None:
    kind, by_name = job["kind"].text, {role.name: role for role in roles}
    if kind == kinds.TRAINJOB and not job["spec"]["runtimeRef"]["name"]:
        hint = "Add `runtimeRef: {name: torch-distributed}`."
        job["spec"].error("missing-field", "A TrainJob needs a runtime.", hint)
    if not any(role.count > 0 and role.name in ("chief", "master", "worker") for role in roles):
        field = job["spec"][kinds.ROLE_FIELDS.get(kind, "")]
        field.error("missing-field", f"The {kind} has no replica that trains.", "Add a `Worker`.")
    if {"chief", "master"} <= by_name.keys():
        by_name["master"].node.error("bad-value", "It has a Chief and a Master.", "Keep one.")
    for role in roles:
        count = role.node["replicas"]
        if not 0 <= role.count <= MOST_REPLICAS:
            count.error("bad-value", f"It asks for {role.count} replicas.", "Give 0 to 1,000.")
        elif role.name in ("chief", "master") and role.count > 1:
            count.error("bad-value", f"There is one {role.node.key}.", "Write 1.", count.set(1))
        elif kind == kinds.PYTORCHJOB and role.name == "master" and count.value is None:
            count.repair(
                "The Master's `replicas` is written out, as its operator asks.", count.set(1)
            )


def _check_pod(job: Node, role: Role) -> None:
    kind, containers = job["kind"].text, role.pod["containers"]
    if not containers:
        containers.error("missing-field", "The pod has no `containers`.", "Add one, under `spec`.")
        return
    if (main := kinds.CONTAINERS.get(kind)) and not containers.named(main):
        name = containers[0]["name"]
        edits = [] if containers[1] else [name.set(main)]
        message = f"A {kind} needs a container named `{main}`."
        name.error("container-name", message, "Rename the one that trains.", *edits)
    volumes = {volume["name"].text for volume in role.pod["volumes"]}
    for container in (*containers, *role.pod["initContainers"]):
        _check_image(container)
        for mount in (
            m["name"] for m in container["volumeMounts"] if m["name"].text not in volumes
        ):
            message = f"It mounts `{mount.text}`, which is not among the pod's `volumes`."
            mount.error("bad-reference", message, "Add the volume, or correct the name.")
    if kind == kinds.JOB and role.restart_policy not in ("Never", "OnFailure"):
        policy, message = (
            role.pod["restartPolicy"],
            "A Job's pod needs a `restartPolicy` that ends.",
        )
        policy.error("bad-value", message, "Write `Never` or `OnFailure`.", policy.set("Never"))


def _check_image(container: Node) -> None:
    if not container["image"]:
        container.error("no-image", "A container has no `image`.", "Add it, or give `--image`.")


def _check_command(root: Node, role: Role) -> None:
    """Katib joins a trial's words for a shell, and has traps of its own."""
    first = role.container["command"][0]
    if " " in first.text.strip() and root["kind"].text != kinds.EXPERIMENT:
        message = "The command's first word has spaces, and is looked for as one program."
        words = [*first.text.split(), *role.container["command"].value[1:]]
        edits = (
            []
            if re.search(r"""['"\\|&;]""", first.text)
            else [role.container["command"].set(words)]
        )
        first.error("command-split", message, "Give each word an item of its own.", *edits)


def amount_of(node: Node) -> Decimal | None:
    from kubernetes.utils import parse_quantity

    with contextlib.suppress(ValueError, ArithmeticError):
        if re.fullmatch(r"[0-9.]{1,20}([mkMGTPE]|[KMGTPE]i|[eE][0-9]{1,2})?", node.text):
            return Decimal(parse_quantity(node.text))
    return None


def _check_amounts(resources: Node) -> None:
    limits, requests = resources["limits"], resources["requests"]
    for node in (node for node in (*limits, *requests) if "${trial" not in node.text):
        if (amount := amount_of(node)) is None:
            hint = "Write it as in 2, 500m, 2048M or 4Gi."
            node.error("bad-value", f"`{node.text:.40}` is no amount of {node.key}.", hint)
        elif node.key == "memory" and node.text.endswith("m"):
            message, edit = (
                f"`{node.text}` is in thousandths of a byte.",
                node.set(f"{node.text[:-1]}M"),
            )
            node.error("bad-value", message, "Megabytes are `M` or `Mi`.", edit)
        elif node.key == "memory" and 0 < amount < _LEAST_MEMORY:
            node.error("bad-value", f"`{node.text}` is in bytes.", "Add a unit, as in 4Gi.")
        elif "/" in node.key and amount % 1:
            node.error("bad-value", f"{node.key} comes only in whole numbers.", "Round it up.")
        elif node.key == f"{kinds.GPU}s" or not _RESOURCE.match(node.key):
            hint = f"There are cpu, memory, ephemeral-storage and {kinds.GPU}."
            node.error("bad-value", f"There is no resource `{node.key:.60}`.", hint)
    for request in requests:
        asked, most = amount_of(request), amount_of(limits[request.key])
        if request.key == kinds.GPU and asked is not None and asked != most:
            edits = [limits[request.key].set(request.value)] * (most is None)
            message = "GPUs need a limit that equals the request."
            request.error("bad-value", message, "Give both the same number.", *edits)
        elif asked is not None and most is not None and asked > most:
            message = f"It requests more {request.key} than its limit."
            request.error("bad-value", message, "Raise the limit, or lower the request.")


def _check_mesh(root: Node, role: Role, context: Context) -> None:
    marks, labels = role.template["metadata"], context.namespace_labels
    if any(marks[part][kinds.MESH] for part in ("labels", "annotations")):
        return
    edits = [marks[part][kinds.MESH].set("false") for part in ("labels", "annotations")]
    hint = f'Give the pods the label and the annotation `{kinds.MESH}: "false"`.'
    if labels and any(labels.get(label, "disabled") != "disabled" for label in _MESH_LABELS):
        message = "The namespace adds Istio's proxy, which can keep a pod alive after its code."
        role.template.warn("sidecar", message, hint, *edits)
    elif labels is None and context.has_katib and root["kind"].text == kinds.EXPERIMENT:
        message = "Where a namespace adds Istio's proxy, as Kubeflow's do, a trial may never end."
        role.template.note("sidecar", message, hint, *edits)


def _check_restarts(job: Node, roles: list[Role]) -> None:
    limit = job["spec"]["runPolicy"]["backoffLimit"]
    for role in roles:
        policy, own = role.node["restartPolicy"], role.pod["restartPolicy"]
        if own and own.text != role.restart_policy:
            message = (
                f"The pod's `{own.text}` has no effect: the role's `{role.restart_policy}` wins."
            )
            own.warn("restart-policy", message, "Remove it, or give it to the role.", own.remove())
        if role.restart_policy == "ExitCode":
            message = "Under `ExitCode`, a pod that runs out of memory is made again without limit."
            hint = "Use `OnFailure` with a `backoffLimit`, or `Never`."
            edits = [policy.set("OnFailure"), *([] if limit else [limit.set(3)])]
            policy.warn("restarts-for-ever", message, hint, *edits)
        elif role.restart_policy == "Always" and role is roles[0]:
            message = (
                "Under `Always`, code that has finished starts again, so the job cannot succeed."
            )
            edits = [policy.set("OnFailure"), *([] if limit else [limit.set(3)])]
            policy.warn("restarts-for-ever", message, "Use `OnFailure` or `Never`.", *edits)
        elif role.restart_policy != "Never" and not limit:
            message = (
                f"With `{role.restart_policy}` and no limit, code that fails restarts for ever."
            )
            hint = "The job says Running meanwhile. Set `spec.runPolicy.backoffLimit`."
            policy.warn("restarts-for-ever", message, hint, limit.set(3))


def _check_ending(root: Node, roles: list[Role]) -> None:
    job = kinds.job_of(root)
    policy = job["spec"]["runPolicy"]
    deadline, cleaning = policy["activeDeadlineSeconds"], policy["cleanPodPolicy"]
    if deadline and (bare := [r.pod for r in roles if not r.pod["activeDeadlineSeconds"]]):
        message = "The operator has no timer: this deadline fires only when something else happens."
        edits = (pod["activeDeadlineSeconds"].set(deadline.value) for pod in bare)
        deadline.warn("deadline-ignored", message, "Give it to each pod's `spec` too.", *edits)
    is_kept = root is job or root["spec"]["trialTemplate"]["retain"].value
    for role in (role for role in roles if role.name == "ps" and role.count and is_kept):
        if cleaning.text in ("", "None"):
            held = "GPUs" if role.gpus else "cores and memory"
            message = (
                f"Parameter servers never exit, and keep their {held} after the job has ended."
            )
            hint = "Set `spec.runPolicy.cleanPodPolicy` to `Running`."
            role.node.warn("ps-never-ends", message, hint, cleaning.set("Running"))
