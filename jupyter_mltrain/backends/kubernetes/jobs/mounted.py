"""Notes on pods the versions of the Secrets and config maps that they read when they start."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ....records.plans import KubernetesPlan
from ....runtime.values.blobs import digest_of
from .. import labels
from ..client.connection import Cluster
from ..client.resources import CONFIG_MAPS, SECRETS, Resource
from ..objects.pod_template import merge

# The fields of a pod that refer to one.
_REFERENCES = {
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), SECRETS),
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), CONFIG_MAPS),
}


def with_versions(cluster: Cluster, plan: KubernetesPlan) -> KubernetesPlan:
    """Return a plan whose pods differ from any that were started before one of them changed."""
    versions = []
    for resource, name in sorted(set(_references(plan.templates))):
        metadata = (cluster.get(resource, name) or {}).get("metadata", {})
        versions.append(f"{metadata.get('uid')} {metadata.get('resourceVersion')}")
    if not versions:
        return plan
    note = {"metadata": {"annotations": {labels.MOUNTED: digest_of(str(versions).encode())[:16]}}}
    return replace(plan, templates={role: merge(pod, note) for role, pod in plan.templates.items()})


def _references(value: Any) -> Iterator[tuple[Resource, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in _REFERENCES or not isinstance(item, dict):
                yield from _references(item)
            elif name := item.get("secretName") or item.get("name"):
                yield _REFERENCES[key], name
