"""Checks that a namespace has what a spec needs, before anything is created."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from ....manifests import kinds
from ....manifests.checks.jobs import amount_of
from ....manifests.document import Document, Node
from ....manifests.kinds import Role
from ..argo import service_accounts
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import (
    CLAIMS,
    CONFIG_MAPS,
    QUOTAS,
    SECRETS,
    SERVICE_ACCOUNTS,
    Object,
    Resource,
)


class _ReferenceField(NamedTuple):
    """A field of a spec that refers to another object."""

    resource: Resource
    name_key: str  # the key, within the field, of that object's name
    code: str  # of the finding that the object is missing


_REFERENCE_FIELDS = {
    "persistentVolumeClaim": _ReferenceField(CLAIMS, "claimName", "missing-claim"),
    "configMap": _ReferenceField(CONFIG_MAPS, "name", "missing-config-map"),
    "configMapRef": _ReferenceField(CONFIG_MAPS, "name", "missing-config-map"),
    "configMapKeyRef": _ReferenceField(CONFIG_MAPS, "name", "missing-config-map"),
    "secret": _ReferenceField(SECRETS, "secretName", "missing-secret"),
    "secretRef": _ReferenceField(SECRETS, "name", "missing-secret"),
    "secretKeyRef": _ReferenceField(SECRETS, "name", "missing-secret"),
}


def namespace_labels(cluster: Cluster) -> dict[str, str] | None:
    """Return the namespace's labels, or None if the account may not read them."""
    with _if_allowed():
        namespace = cluster.request("GET", f"/api/v1/namespaces/{cluster.namespace}")
        return dict(namespace["metadata"].get("labels", {}))
    return None


def quotas(cluster: Cluster) -> list[Object]:
    """Return the namespace's quotas, or none if the account may not read them."""
    with _if_allowed():
        return list(cluster.listing(QUOTAS)["items"])
    return []


def check(cluster: Cluster, document: Document, companions: list[Document]) -> None:
    """Add to a document's findings what it needs and its namespace lacks."""
    root = document.root
    _check_references(cluster, root["spec"], companions)
    if roles := kinds.roles_of(root):
        for quota in quotas(cluster):
            _check_quota(roles, quota)
    if document.kind in (kinds.WORKFLOW, kinds.CRON_WORKFLOW):
        _check_workflow_account(cluster, root["spec"]["workflowSpec"] or root["spec"])


def _check_references(cluster: Cluster, spec: Node, companions: list[Document]) -> None:
    """Warn once of each object that the spec names, and neither its file nor the cluster has."""
    known = {(each.kind, each.root["metadata"]["name"].text) for each in companions}
    for name, resource, code in _references(spec):
        has_placeholder = "{" in name.text or "$" in name.text
        if has_placeholder or (resource.kind, name.text) in known:
            continue
        known.add((resource.kind, name.text))
        with _if_allowed():
            if cluster.get(resource, name.text) is None:
                message = f"`{cluster.namespace}` has no {resource.kind} `{name.text}`."
                name.warn(code, message, "The pods wait until it has been created.")


def _references(node: Node) -> Iterator[tuple[Node, Resource, str]]:
    """Yield the name of each object that the pods need, with its resource and a finding's code."""
    for child in node:
        field = _REFERENCE_FIELDS.get(str(child.path[-1]))
        # Argo creates the ConfigMap of a `memoize` itself.
        is_required = not child["optional"].value and "memoize" not in child.path
        if field and child[field.name_key] and is_required:
            yield child[field.name_key], field.resource, field.code
        elif child.key == "serviceAccountName" and child:
            yield child, SERVICE_ACCOUNTS, "missing-account"
        yield from _references(child)


def _check_workflow_account(cluster: Cluster, workflow_spec: Node) -> None:
    field = workflow_spec["serviceAccountName"]
    account = field.text or "default"
    with _if_allowed():
        if missing := service_accounts.missing_for_steps(cluster, account):
            message = f"The service account `{account}` may not {', '.join(missing)}."
            hint = (
                "Argo would run each step and then count it as an error. Set "
                "`serviceAccountName` to an account that has those rights."
            )
            field.error("missing-right", message, hint)


def _check_quota(roles: list[Role], quota: Object) -> None:
    """Check that one job fits a quota.

    What others use just now is left out: that passes, and the run says so while it waits.
    """
    if quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"):
        return
    for hard_limit in Document(quota).root["status"]["hard"]:
        _check_hard_limit(roles, hard_limit, quota["metadata"]["name"])


def _check_hard_limit(roles: list[Role], hard_limit: Node, quota_name: str) -> None:
    """Check one job against one line of a quota, such as `requests.cpu: 8`."""
    key = hard_limit.key
    side, resource = key.split(".", 1) if "." in key else ("requests", key)
    if side not in ("requests", "limits") or resource not in ("cpu", "memory", kinds.GPU):
        return
    total = Decimal()
    roles_without_amount = []
    for role in roles:
        amount = amount_of(role.resources[side][resource] or role.resources["limits"][resource])
        if amount is None:
            roles_without_amount.append(role)
        elif amount:
            total += amount * role.count
    subject = f"The quota `{quota_name}`"
    if total > (amount_of(hard_limit) or 0):
        message = f"{subject} allows {hard_limit.text} of `{key}`, and one job needs {total:f}."
        roles[0].resources.error(
            "quota",
            message,
            "Ask for less, as the quota would never let all of the job's pods start.",
        )
    elif roles_without_amount and resource != kinds.GPU:
        message = f"{subject} refuses pods that do not state `{key}`."
        hint = "Add it to `resources`, unless the namespace has a default."
        roles_without_amount[0].resources.warn("quota", message, hint)


@contextlib.contextmanager
def _if_allowed() -> Iterator[None]:
    """Skip the rest of the block if the account may not ask, or the cluster has no such API."""
    try:
        yield
    except ClusterError as error:
        if error.status not in (403, 404):
            raise
