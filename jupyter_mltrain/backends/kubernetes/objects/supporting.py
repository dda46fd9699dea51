"""Writes the objects around a run's workload, and what every pod of a run has in common."""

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
from . import pod_spec, small_pods
from .pod_template import CONTAINER, merge

Planned = tuple[Resource, Object]  # an object that is yet to be created

_SHORT_IDLE_SECONDS = 120  # a file server whose files are on a claim can be brought back
# With retries, a Job that has failed goes on making pods, up to ten minutes apart, which ask why.
_RETRIED_IDLE_SECONDS = 720
_FILE_SERVER_HOST = "keeper"


def make(resource: Resource, name: str, its_labels: dict[str, str], **fields: object) -> Planned:
    """Return an object of this kind with these top-level fields."""
    body = {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": name, "labels": its_labels},
        **fields,
    }
    return resource, body


def reference_to(resource: Resource, owner: Object) -> Object:
    """Return what another object lists to be deleted with this one."""
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": resource.api_version, "kind": resource.kind, **identity}


def peers_service(run: str) -> str:
    """Return the name of the Service that gives the run's pods their host names."""
    return f"{run}-peers"  # a TrainJob has a Service with the run's own name


def file_server_host(run: str) -> str:
    """Return the name at which the replicas reach the file server."""
    return f"{_FILE_SERVER_HOST}.{peers_service(run)}"


def config_map(run: str, record: str, annotations: dict[str, str]) -> Planned:
    """Return the ConfigMap that lists the run for other machines, and owns everything else."""
    resource, body = make(CONFIG_MAPS, run, labels.of(run), data={"run.json": record})
    body["metadata"]["annotations"] = annotations
    return resource, body


def secret(run: str, data: dict[str, str]) -> Planned:
    """Return the Secret that every pod of the run mounts."""
    is_renewed = layout.RENEWED_KEYS.name in data
    return make(SECRETS, run, labels.of(run), immutable=not is_renewed, data=data)


def network(plan: KubernetesPlan, run: str) -> list[Planned]:
    """Return the run's headless Service, and its network policy if it has one."""
    own_pods = {labels.RUN: run}
    # Names resolve without waiting for readiness.
    service = {"clusterIP": "None", "selector": own_pods, "publishNotReadyAddresses": True}
    planned = [make(SERVICES, peers_service(run), labels.of(run), spec=service)]
    if plan.has_policy:
        only_peers = {
            "podSelector": {"matchLabels": own_pods},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": {"matchLabels": own_pods}}]}],
        }
        planned.append(make(POLICIES, run, labels.of(run), spec=only_peers))
    return planned


def claim(run: str, size: int) -> Planned:
    """Return the run's own claim, with room for so many bytes."""
    resources = {"requests": {"storage": f"{math.ceil(size / 2**30)}Gi"}}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": resources}
    return make(CLAIMS, run, labels.of(run), spec=spec)


def file_server(plan: KubernetesPlan, run: str, suffix: str = "") -> Planned:
    """Return the Job of a file server, whose pod takes after the chief's."""
    own_claim = (run, "") if plan.claim_bytes else None
    template = small_pods.of_file_server(plan, run)
    template = small_pods.running(template, "keeper", *_idle_seconds(plan))
    template["spec"] |= {
        "restartPolicy": "OnFailure",
        "hostname": _FILE_SERVER_HOST,
        "subdomain": peers_service(run),
    }
    template = attach_to_run(template, run, labels.FILE_SERVER, plan.shared_claim or own_claim)
    job = {"backoffLimit": 10, "ttlSecondsAfterFinished": 0, "template": template}
    name = labels.file_server_name(run) + suffix
    return make(JOBS, name, labels.of(run, labels.FILE_SERVER), spec=job)


def _idle_seconds(plan: KubernetesPlan) -> tuple[float, float]:
    """Return how long the file server may be idle: while the job goes on, and once it is over."""
    # Replicas may come after days in a queue, and results that nobody has collected never expire.
    idle_seconds = _SHORT_IDLE_SECONDS if plan.store else math.inf
    if not plan.claim_bytes:
        return idle_seconds, idle_seconds
    return idle_seconds, _RETRIED_IDLE_SECONDS if plan.config.retries else _SHORT_IDLE_SECONDS


def attach_to_run(
    template: Object, run: str, part: str, store_claim: tuple[str, str] | None
) -> Object:
    """Return a pod template with the run's labels, its Secret and a volume of its own.

    `store_claim` is a claim and a folder in it, which are mounted as the object store.
    """
    volumes: list[Object] = [
        {"name": "mltrain-run", "secret": {"secretName": run}},
        {"name": "mltrain-local", "emptyDir": {}},
    ]
    mounts: list[Object] = [
        {"name": "mltrain-run", "mountPath": str(layout.SECRET), "readOnly": True},
        {"name": "mltrain-local", "mountPath": str(layout.LOCAL)},
    ]
    if store_claim:
        claim_name, folder = store_claim
        source = {"claimName": claim_name}
        volume_name = _volume_of_claim(template, source)
        if not volume_name:
            volume_name = "mltrain-claim"
            volumes.append({"name": volume_name, "persistentVolumeClaim": source})
        mount = {"name": volume_name, "mountPath": str(layout.CLAIM)}
        if folder:
            mount["subPath"] = folder
        mounts.append(mount)

    additions = {
        "metadata": {"labels": labels.of(run, part)},
        "spec": {"volumes": volumes, "containers": [{"name": CONTAINER, "volumeMounts": mounts}]},
    }
    merged: Object = merge(template, additions)
    merged["metadata"] = pod_spec.without_empty(merged["metadata"])
    return merged


def _volume_of_claim(template: Object, source: Object) -> str | None:
    """Return the name of the volume that a template already has for a claim, if any."""
    for volume in template["spec"].get("volumes", ()):
        if volume.get("persistentVolumeClaim") == source:
            name: str | None = volume["name"]
            return name
    return None
