"""The objects around a run's workload, and what every pod of a run has in common."""

from __future__ import annotations

import math

from ....records.plans import KubernetesPlan
from ....runtime.storage import layout
from .. import labels
from ..client.resources import (
    CLAIMS,
    CONFIG_MAPS,
    JOBS,
    POLICIES,
    SECRETS,
    SERVICES,
    Object,
    Resource,
)
from . import pod_spec
from .pod_template import CONTAINER, merge

Planned = tuple[Resource, Object]

FILE_SERVER_IDLE_SECONDS = 3 * 86400
_VISIT_SECONDS = 120  # a keeper whose files are on a claim can be brought back
_FILE_SERVER_HOST, _USERS_GROUP = "keeper", 100
SMALL = {
    "requests": {"cpu": "10m", "memory": "64Mi"},
    "limits": {"cpu": "1", "memory": "256Mi"},
}
# The keeper goes where the replicas may go, and as the same user.
_FILE_SERVER_INHERITS = (
    *("nodeSelector", "tolerations", "priorityClassName"),
    *("imagePullSecrets", "securityContext", "serviceAccountName"),
)


def make(resource: Resource, name: str, marks: dict[str, str], **fields: object) -> Planned:
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    return resource, {**head, "metadata": {"name": name, "labels": marks}, **fields}


def peers_service(run: str) -> str:
    return f"{run}-peers"  # a TrainJob has a Service with the run's own name


def file_server_host(run: str) -> str:
    return f"{_FILE_SERVER_HOST}.{peers_service(run)}"


def config_map(run: str, record: str, annotations: dict[str, str]) -> Planned:
    """It lists the run for other machines, and owns everything else."""
    resource, body = make(CONFIG_MAPS, run, labels.of(run), data={"run.json": record})
    body["metadata"]["annotations"] = annotations
    return resource, body


def secret(run: str, data: dict[str, str]) -> Planned:
    return make(SECRETS, run, labels.of(run), immutable=True, data=data)


def network(plan: KubernetesPlan, run: str) -> list[Planned]:
    ours = {labels.RUN: run}
    # Names resolve without waiting for readiness.
    names = {"clusterIP": "None", "selector": ours, "publishNotReadyAddresses": True}
    only_peers = {
        "podSelector": {"matchLabels": ours},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": {"matchLabels": ours}}]}],
    }
    policy = [make(POLICIES, run, labels.of(run), spec=only_peers)] if plan.has_policy else []
    return [make(SERVICES, peers_service(run), labels.of(run), spec=names), *policy]


def claim(run: str, size: int) -> Planned:
    storage = {"requests": {"storage": f"{math.ceil(size / 2**30)}Gi"}}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": storage}
    return make(CLAIMS, run, labels.of(run), spec=spec)


def file_server(plan: KubernetesPlan, run: str, suffix: str = "") -> Planned:
    like = plan.templates[plan.chief.role]
    main = next(c for c in like["spec"]["containers"] if c["name"] == CONTAINER)
    own_claim = (run, "") if plan.claim_bytes else None
    idle = _VISIT_SECONDS if plan.store else FILE_SERVER_IDLE_SECONDS
    container = {
        **{
            k: main[k] for k in ("name", "image", "imagePullPolicy", "securityContext") if k in main
        },
        "command": pod_spec.command("keeper", idle, _VISIT_SECONDS if own_claim else idle),
        "resources": SMALL,
    }
    spec = {
        **{key: like["spec"][key] for key in _FILE_SERVER_INHERITS if key in like["spec"]},
        "containers": [container],
        "restartPolicy": "OnFailure",
        "hostname": _FILE_SERVER_HOST,
        "subdomain": peers_service(run),
    }
    if own_claim:  # a new volume is root's, and the image may not run as root
        spec["securityContext"] = {"fsGroup": _USERS_GROUP, **spec.get("securityContext", {})}
    if where := like["spec"].get("affinity", {}).get("nodeAffinity"):
        spec["affinity"] = {"nodeAffinity": where}
    template = {"metadata": like["metadata"], "spec": spec}
    template = in_run(template, run, labels.FILE_SERVER, plan.shared_claim or own_claim)
    job = {"backoffLimit": 10, "ttlSecondsAfterFinished": 0, "template": template}
    return make(JOBS, f"{run}-keeper{suffix}", labels.of(run, labels.FILE_SERVER), spec=job)


def in_run(template: Object, run: str, part: str, object_store: tuple[str, str] | None) -> Object:
    """Give a pod the run's labels, its Secret, room of its own and perhaps the depot's claim."""
    volumes: list[Object] = [
        {"name": "mltrain-run", "secret": {"secretName": run}},
        {"name": "mltrain-local", "emptyDir": {}},
    ]
    mounts: list[Object] = [
        {"name": "mltrain-run", "mountPath": str(layout.SECRET), "readOnly": True},
        {"name": "mltrain-local", "mountPath": str(layout.LOCAL)},
    ]
    if object_store:
        source, theirs = {"claimName": object_store[0]}, template["spec"].get("volumes", ())
        name = next((v["name"] for v in theirs if v.get("persistentVolumeClaim") == source), None)
        volumes += [] if name else [{"name": "mltrain-claim", "persistentVolumeClaim": source}]
        mount = {"name": name or "mltrain-claim", "mountPath": str(layout.CLAIM)}
        mounts.append(mount | ({"subPath": object_store[1]} if object_store[1] else {}))
    additions = {
        "metadata": {"labels": labels.of(run, part)},
        "spec": {"volumes": volumes, "containers": [{"name": CONTAINER, "volumeMounts": mounts}]},
    }
    merged: Object = merge(template, additions)
    merged["metadata"] = pod_spec.without_empty(merged["metadata"])
    return merged
