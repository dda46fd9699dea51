"""Creates a user's spec as it is, and the other objects of its file."""

from __future__ import annotations

import copy
import time

from ....config import names
from ....manifests import kinds, submarine
from ....manifests.checks.jobs import longest_name
from ....manifests.document import Document
from .. import labels
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import EVENTS, PODS, Object, Resource
from ..client.waiting import after
from ..monitoring.diagnosis import ARGO_LABEL
from ..monitoring.observation import IGNORED_SECONDS
from ..objects.pod_template import merge
from ..objects.workloads import KIND_OF

_POLL_SECONDS = 0.1


def create_spec(cluster: Cluster, resource: Resource, document: Document) -> Object | None:
    """Create the spec's object under a name that is free, and return it as the cluster has it."""
    body = copy.deepcopy(document.data)
    name = document.root["metadata"]["name"].text
    body["metadata"]["name"] = name
    if name == submarine.PLACEHOLDER_NAME:
        body["metadata"]["name"] = submarine.new_id()
    elif not name or cluster.get(resource, name):
        random_suffix = names.new_run_name("").removeprefix("-")
        add_suffix(body, random_suffix, longest_name(document.root))
    return cluster.create(resource, body) or cluster.get(resource, body["metadata"]["name"])


def add_suffix(body: Object, suffix: str, most_characters: int) -> None:
    """Add a suffix to an object's name, and keep the name that it had in an annotation."""
    metadata = body["metadata"]
    stem = (metadata.get("name") or metadata["generateName"]).rstrip("-")
    room = most_characters - len(suffix) - 1
    metadata["name"] = f"{stem[:room].rstrip('-.')}-{suffix}"
    metadata["annotations"] = (metadata.get("annotations") or {}) | {labels.JOB: stem}


def is_ignored(cluster: Cluster, resource: Resource, created: Object) -> bool:
    """Wait a few seconds for an operator to react to a new object, and tell whether none has."""
    is_late = after(IGNORED_SECONDS)
    try:
        while not _has_operator_reacted(cluster, resource, created):
            if is_late():
                return True
            time.sleep(_POLL_SECONDS)
    except ClusterError:  # it exists, and its run will say what is wrong
        pass
    return False


def _has_operator_reacted(cluster: Cluster, resource: Resource, created: Object) -> bool:
    name = created["metadata"]["name"]
    current = cluster.get(resource, name) or {}
    if current.get("status"):
        return True
    # A quota or a long name leaves a job with no status, but with a pod or an event.
    kind = KIND_OF.get(created["kind"])
    pod_label = kind.pod_label if kind else ARGO_LABEL
    if cluster.listing(PODS, labelSelector=f"{pod_label}={name}")["items"]:
        return True
    about_it = f"involvedObject.uid={created['metadata']['uid']}"
    return bool(cluster.listing(EVENTS, fieldSelector=about_it)["items"])


def create_companions(cluster: Cluster, companions: list[Document], *, dry_run: bool) -> list[str]:
    """Create the other objects of a spec's file, and name those that were there and have changed.

    One that is there takes the file's values, as with `kubectl apply`.
    """
    changed = []
    for document in companions:
        body = copy.deepcopy(document.data)
        namespace = body["metadata"].pop("namespace", None)
        if namespace and namespace != cluster.namespace:
            continue  # it goes with another of the file's specs
        resource = Resource(body["apiVersion"], kinds.COMPANIONS[document.kind], document.kind)
        already_exists = cluster.create(resource, body, dry_run=dry_run) is None
        if already_exists and not dry_run:
            name = body["metadata"]["name"]
            existing = cluster.get(resource, name) or {}
            if merge(existing, body) != existing:
                cluster.patch(resource, name, body)
                changed.append(f"the {document.kind} `{name}`")
    return changed
