"""Finds out whether a job's pods have AWS credentials of their own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from ....records.plans import KubernetesPlan
from ..client.connection import Cluster
from ..client.kubeconfig import unless_refused
from ..client.resources import PODS, SECRETS, SERVICE_ACCOUNTS, Object
from ..objects.pod_template import CONTAINER

# With any of these, boto3 finds credentials.
_VARIABLES = {
    "AWS_ACCESS_KEY_ID",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
}
_ROLE_ANNOTATION = "eks.amazonaws.com/role-arn"


def has_credentials(cluster: Cluster, plan: KubernetesPlan, env: Mapping[str, str]) -> bool:
    """Tell whether they are known to. `env` is `--env`, whose secrets are in no template."""
    # A node's role cannot be seen from here, so the user says that it is wanted.
    wants_nodes_role = env.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
    if wants_nodes_role or env.keys() & _VARIABLES:
        return True
    spec = plan.templates[plan.chief.role]["spec"]
    return (
        _names_credentials(cluster, spec)
        or _has_role(cluster, spec)
        or _names_credentials(cluster, _as_admitted(cluster, plan.templates[plan.chief.role]))
    )


def _names_credentials(cluster: Cluster, spec: Object) -> bool:
    """Tell whether a pod's spec gives its training container keys, a role or a folder `.aws`."""
    container = next(each for each in spec["containers"] if each["name"] == CONTAINER)
    paths = [PurePosixPath(mount["mountPath"]) for mount in container.get("volumeMounts", ())]
    has_folder = any(".aws" in path.parts for path in paths)
    return has_folder or not _VARIABLES.isdisjoint(_variable_names(cluster, container))


def _variable_names(cluster: Cluster, container: Object) -> Iterator[str]:
    yield from (variable["name"] for variable in container.get("env", ()))
    for source in container.get("envFrom", ()):
        if "secretRef" in source:
            with unless_refused():
                secret = cluster.get(SECRETS, source["secretRef"]["name"]) or {}
                yield from (source.get("prefix", "") + key for key in secret.get("data", ()))


def _has_role(cluster: Cluster, spec: Object) -> bool:
    with unless_refused():
        account = cluster.get(SERVICE_ACCOUNTS, spec.get("serviceAccountName", "default"))
        return bool(account and _ROLE_ANNOTATION in account["metadata"].get("annotations", ()))
    return False


def _as_admitted(cluster: Cluster, template: Object) -> Object:
    """Return the spec with what webhooks would add to it, such as that of EKS Pod Identity."""
    metadata = {**template.get("metadata", {}), "generateName": "mltrain-"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    with unless_refused():
        pod = cluster.create(PODS, pod, dry_run=True) or pod
    return dict(pod["spec"])
