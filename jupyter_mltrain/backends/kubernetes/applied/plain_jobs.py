"""Writes a spec's job as a Job for each replica, with what its operator would have added.

Nothing of ours runs in the pods, so each replica's variables have to be written out in full.
"""

from __future__ import annotations

import copy

from ....manifests import kinds
from ....manifests.document import Document, Node
from ....manifests.kinds import Role
from ....runtime.execution import commands
from .. import labels
from ..client.resources import JOBS, SERVICES, Object
from ..objects import supporting
from ..objects.pod_spec import without_empty
from ..objects.pod_template import merge
from ..objects.supporting import Planned

_PORTS = {kinds.TFJOB: 2222, kinds.PYTORCHJOB: 23456, kinds.TRAINJOB: 29500}
_DEFAULT_BACKOFF_LIMIT = 6  # a Job's own
_TRAINER_FIELDS = ("image", "command", "args", "env")  # those that a container has too
# Only an operator acts on these.
_UNSUPPORTED_IN_SPEC = (
    "elasticPolicy",
    "enableDynamicWorker",
    "initializer",
    "podSpecOverrides",
    "podTemplateOverrides",
    "runtimePatches",
    "runtimeRef",
)
_UNSUPPORTED_IN_RUN_POLICY = ("schedulingPolicy", "managedBy", "ttlSecondsAfterFinished")


def left_out(job: Node) -> list[str]:
    """Return what a job asks for and will not get as plain Jobs."""
    fields = [job["spec"][name] for name in _UNSUPPORTED_IN_SPEC]
    fields += [job["spec"]["runPolicy"][name] for name in _UNSUPPORTED_IN_RUN_POLICY]
    names = [f"`{field.key}`" for field in fields if field.value]
    return names + kinds.ignored_counts(job)


def labels_of(run: str, name: str) -> dict[str, str]:
    """Return our labels for a job's objects. `name` is the run's own, or its trial's."""
    return labels.of(run, labels.TRAINING) | {labels.TRIAL: name}


def objects_for(job: Object, run: str, name: str) -> list[Planned]:
    """Return the Service through which the replicas find each other, and then their Jobs."""
    root = Document(job).root
    roles = kinds.roles_of(root)
    our_labels = labels_of(run, name)
    job_labels = (root["metadata"]["labels"].value or {}) | our_labels
    service = supporting.peers_service(name)
    service_spec = {"clusterIP": "None", "selector": our_labels, "publishNotReadyAddresses": True}
    planned = [supporting.make(SERVICES, service, our_labels, spec=service_spec)]

    port = _PORTS.get(job["kind"], 0)
    peers = {
        role.name: [f"{_host(name, role, index)}.{service}:{port}" for index in range(role.count)]
        for role in roles
    }
    for role, index in kinds.replicas_of(roles):
        host = _host(name, role, index)
        processes = kinds.processes_of(root, role)
        variables = commands.peer_variables(job["kind"], peers, role.name, index, processes)
        additions = {
            "metadata": {
                "labels": our_labels | {labels.ROLE: role.name},
                "annotations": {labels.COMPLETION_INDEX: str(index)},
            },
            "spec": {
                "hostname": host,
                "subdomain": service,
                "restartPolicy": "OnFailure" if _may_restart(role) else "Never",
            },
        }
        template = merge(_pod_template(role, variables), additions)
        spec = _job_spec(root, role, template)
        planned.append(supporting.make(JOBS, host, dict(job_labels), spec=spec))
    return planned


def _host(name: str, role: Role, index: int) -> str:
    return f"{name}-{role.name}-{index}"


def _may_restart(role: Role) -> bool:
    return role.restart_policy != "Never"


def _job_spec(job: Node, role: Role, template: Object) -> Object:
    """Return the spec of one replica's Job, which follows the run policy of the whole."""
    policy = kinds.run_policy(job)
    backoff_limit = policy["backoffLimit"].value
    if not _may_restart(role):
        backoff_limit = 0
    elif backoff_limit is None:
        backoff_limit = _DEFAULT_BACKOFF_LIMIT
    is_suspended = policy["suspend"].value or job["metadata"]["labels"][labels.QUEUE]
    spec = {
        "backoffLimit": backoff_limit,
        "activeDeadlineSeconds": policy["activeDeadlineSeconds"].value,
        "suspend": True if is_suspended else None,
        "template": template,
    }
    return without_empty(spec)


def _pod_template(role: Role, variables: dict[str, str]) -> Object:
    """Return a copy of a role's pod template, whose main container is first and has `variables`."""
    container = dict(role.container.value or {})
    if not role.template:  # a TrainJob has a trainer in place of a template
        container = {key: value for key, value in container.items() if key in _TRAINER_FIELDS}
        container |= without_empty({"name": "node", "resources": role.resources.value})
    our_env = [{"name": name, "value": value} for name, value in variables.items()]
    container["env"] = [*our_env, *(container.get("env") or ())]
    others = [each.value for each in role.pod["containers"] if each.path != role.container.path]
    pod = (role.pod.value or {}) | {"containers": [container, *others]}
    template = (role.template.value or {}) | {"spec": pod}
    return dict(copy.deepcopy(template))
