"""Writes the pods of a run that train nothing, such as its file server."""

from __future__ import annotations

from ....records.plans import KubernetesPlan
from .. import labels
from ..client.resources import Object
from . import pod_spec
from .pod_template import CONTAINER, main_container, merge

RESOURCES = {
    "requests": {"cpu": "10m", "memory": "64Mi"},
    "limits": {"cpu": "1", "memory": "256Mi"},
}

_FROM_POD = ("priorityClassName", "imagePullSecrets", "securityContext", "serviceAccountName")
_FROM_CONTAINER = ("name", "image", "imagePullPolicy", "securityContext")
# The labels for a node's own name, its zone and its kind of processor say nothing of GPUs.
_GENERAL_LABELS = ("kubernetes.io/", "topology.kubernetes.io/")


def of(plan: KubernetesPlan) -> Object:
    """Return the template of a plan's small pods, as its namespace has admitted it."""
    return plan.small_pod or draft(plan)


def draft(plan: KubernetesPlan) -> Object:
    """Return a pod with the chief's image and user, which holds no node with GPUs."""
    chief = plan.templates[plan.chief.role]
    container = {**pick(main_container(chief), _FROM_CONTAINER), "resources": RESOURCES}
    spec = {
        **pick(chief["spec"], _FROM_POD),
        **pod_spec.without_empty(_placement(chief)),
        "automountServiceAccountToken": False,
        "containers": [container],
    }
    template = {"metadata": chief["metadata"], "spec": spec}
    if plan.store or plan.claim_bytes:  # its files outlast it
        movable = {labels.SAFE_TO_EVICT: "true", labels.DO_NOT_DISRUPT: None}
        template = merge(template, {"metadata": {"annotations": movable}})
    if plan.config.retries and not plan.store:
        template = merge(template, {"spec": {"affinity": _away_from_replicas({})}})
    return template


def of_file_server(plan: KubernetesPlan, run: str) -> Object:
    """Return the file server's pod. If it avoids replicas, they are now those of this run."""
    template = of(plan)
    if "podAntiAffinity" in template["spec"].get("affinity", ()):
        template = merge(template, {"spec": {"affinity": _away_from_replicas({labels.RUN: run})}})
    return template


def in_place_of_chief(plan: KubernetesPlan) -> Object:
    """Return a small pod that has the chief's variables and volumes too."""
    chief = plan.templates[plan.chief.role]
    container = {
        **pick(main_container(chief), ("env", "envFrom", "volumeMounts")),
        "name": CONTAINER,
    }
    spec = {**pick(chief["spec"], ("volumes",)), "containers": [container]}
    return dict(merge(of(plan), {"spec": spec}))


def running(template: Object, *arguments: object) -> Object:
    """Return a pod that runs one of the agent's programs."""
    container = {"name": CONTAINER, "command": pod_spec.command(*arguments)}
    return dict(merge(template, {"spec": {"containers": [container]}}))


def pick(fields: Object, keys: tuple[str, ...]) -> Object:
    return {key: fields[key] for key in keys if key in fields}


def _placement(chief: Object) -> Object:
    """Return where the chief may go, without what takes it to its GPUs."""
    spec = chief["spec"]
    selector = spec.get("nodeSelector", {})
    affinity = pick(spec.get("affinity", {}), ("nodeAffinity",))
    tolerations = list(spec.get("tolerations", ()))
    if gpu_tolerations := pod_spec.gpu_tolerations(main_container(chief).get("resources", {})):
        selector = {
            key: value for key, value in selector.items() if key.startswith(_GENERAL_LABELS)
        }
        affinity = {}
        for toleration in gpu_tolerations:
            if toleration in tolerations:  # only once, as the user may have given it too
                tolerations.remove(toleration)
    return {"nodeSelector": selector, "affinity": affinity, "tolerations": tolerations}


def _away_from_replicas(of_run: dict[str, str]) -> Object:
    """Prefer a node with no replica, or at least no chief, as this pod backs the chief up."""
    is_replica = {**of_run, labels.PART: labels.TRAINING}
    is_first = [{index: "0"} for index in (labels.COMPLETION_INDEX, labels.REPLICA_INDEX)]
    terms = [
        {"labelSelector": {"matchLabels": is_replica | more}, "topologyKey": labels.NODE}
        for more in ({}, *is_first)
    ]
    weighted = [{"weight": 100, "podAffinityTerm": term} for term in terms]
    return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": weighted}}
