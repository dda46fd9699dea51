"""Finds a service account that has the rights which the pods of a Workflow need."""

from __future__ import annotations

import re

from ....errors import Error
from ..client import rbac
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import WORKFLOWS, Resource

USE_DIRECT_HINT = (
    "With `--engine direct`, the pipeline runs without Argo and needs no such account."
)

_TASK_RESULTS = Resource(WORKFLOWS.api_version, "workflowtaskresults", "WorkflowTaskResult")
# Without these rights, a step would run to its end and then count as an error.
NEEDS_OF_ANY_STEP: rbac.Needs = {_TASK_RESULTS: ("create", "patch")}


def choose(cluster: Cluster, needs: rbac.Needs, named: str | None, *, is_forced: bool) -> str:
    """Return the account that the user named, our own or the default. Raise if it lacks a right."""
    own_account = _own_account(cluster)
    account = named or own_account or "default"
    try:
        missing = _missing_rights(cluster, account, needs, is_own=account == own_account)
    except ClusterError as error:
        if error.status != 403:
            raise
        if named or is_forced:  # we may not ask, and take the user's word
            return account
        message = "Name an account that may run Argo's steps with `--service-account`."
        raise Error("engine-unavailable", message, USE_DIRECT_HINT) from None
    if missing:
        message = f"The service account `{account}` may not {', '.join(missing)}, as Argo needs."
        hint = f"Name another with `--service-account`. {USE_DIRECT_HINT}"
        raise Error("missing-right", message, hint)
    return account


def missing_for_steps(cluster: Cluster, account: str) -> list[str]:
    """Return the rights that any step needs and an account lacks. Raise if we may not ask."""
    is_own = account == _own_account(cluster)
    return _missing_rights(cluster, account, NEEDS_OF_ANY_STEP, is_own=is_own)


def _own_account(cluster: Cluster) -> str | None:
    """Return the namespace's service account as which we are signed in, if it is one."""
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    try:
        review = cluster.request("POST", path, body={})
    except ClusterError as error:
        if error.is_transient:
            raise
        return None
    user = review["status"]["userInfo"]["username"]
    match = re.fullmatch(f"system:serviceaccount:{cluster.namespace}:(.+)", user)
    return match[1] if match else None


def _missing_rights(
    cluster: Cluster, account: str, needs: rbac.Needs, *, is_own: bool
) -> list[str]:
    if is_own:
        return rbac.Rights(cluster).missing(needs)
    return [
        f"{verb} {resource.plural}"
        for resource, verbs in needs.items()
        for verb in verbs
        if not _is_allowed(cluster, account, verb, resource)
    ]


def _is_allowed(cluster: Cluster, account: str, verb: str, resource: Resource) -> bool:
    """Ask the cluster whether another account has one right."""
    namespace = cluster.namespace
    spec = {
        "user": f"system:serviceaccount:{namespace}:{account}",
        "groups": [
            "system:authenticated",
            "system:serviceaccounts",
            f"system:serviceaccounts:{namespace}",
        ],
        "resourceAttributes": {
            "group": resource.group,
            "resource": resource.plural,
            "verb": verb,
            "namespace": namespace,
        },
    }
    path = f"/apis/authorization.k8s.io/v1/namespaces/{namespace}/localsubjectaccessreviews"
    body = {"metadata": {"namespace": namespace}, "spec": spec}
    return bool(cluster.request("POST", path, body=body)["status"]["allowed"])
