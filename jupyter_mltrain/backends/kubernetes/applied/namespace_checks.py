"""What a spec needs of its namespace, found out before anything is created."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from decimal import Decimal

from ....manifests import kinds
from ....manifests.checks.jobs import amount_of
from ....manifests.document import Document, Node
from ..argo.preflight import lacking_for_steps
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import CLAIMS, CONFIG_MAPS, QUOTAS, SECRETS, Object, Resource

_ACCOUNTS = Resource("v1", "serviceaccounts", "ServiceAccount")
# By the field that refers to one: its kind, the key of its name, and the finding's code.
_REFERENCES = {
    "persistentVolumeClaim": (CLAIMS, "claimName", "missing-claim"),
    **dict.fromkeys(
        ("configMap", "configMapRef", "configMapKeyRef"),
        (CONFIG_MAPS, "name", "missing-config-map"),
    ),
    **dict.fromkeys(("secretRef", "secretKeyRef"), (SECRETS, "name", "missing-secret")),
    "secret": (SECRETS, "secretName", "missing-secret"),
}


def namespace_labels(cluster: Cluster) -> dict[str, str] | None:
    """None if the account may not read them."""
    with _if_allowed():
        namespace = cluster.request("GET", f"/api/v1/namespaces/{cluster.namespace}")
        return dict(namespace["metadata"].get("labels", {}))
    return None


def quotas(cluster: Cluster) -> list[Object]:
    with _if_allowed():
        return list(cluster.listing(QUOTAS)["items"])
    return []


def check(cluster: Cluster, document: Document, companions: list[Document]) -> None:
    root = document.root
    known = {(each.kind, each.root["metadata"]["name"].text) for each in companions}
    for name, resource, code in _references(root["spec"]):
        if (resource.kind, name.text) not in known and not {"{", "$"} & {*name.text}:
            known.add((resource.kind, name.text))
            with _if_allowed():
                if cluster.get(resource, name.text) is None:
                    message = f"`{cluster.namespace}` has no {resource.kind} `{name.text}`."
                    name.warn(code, message, "The pods wait until it has been created.")
    for quota in quotas(cluster) if kinds.roles_of(root) else ():
        _check_quota(root, quota)
    if document.kind in (kinds.WORKFLOW, kinds.CRON_WORKFLOW):
        account = (root["spec"]["workflowSpec"] or root["spec"])["serviceAccountName"]
        with _if_allowed():
            if missing := lacking_for_steps(cluster, used := account.text or "default"):
                message = f"The service account `{used}` may not {', '.join(missing)}."
                hint = "Each step would run, and then count as an error. Set `serviceAccountName`."
                account.error("missing-right", message, hint)


def _references(node: Node) -> Iterator[tuple[Node, Resource, str]]:
    for child in node:
        resource, key, code = _REFERENCES.get(str(child.path[-1]), (None, "", ""))
        if resource and child[key] and not child["optional"].value and "memoize" not in child.path:
            yield child[key], resource, code
        elif child.key == "serviceAccountName" and child:
            yield child, _ACCOUNTS, "missing-account"
        yield from _references(child)


def _check_quota(root: Node, quota: Object) -> None:
    """Of one job. What others use just now passes, and the run says so while it waits."""
    roles, status = kinds.roles_of(root), Document(quota).root["status"]
    for hard in (
        () if quota["spec"].get("scopes") or quota["spec"].get("scopeSelector") else status["hard"]
    ):
        side, _, name = hard.key.partition(".") if "." in hard.key else ("requests", "", hard.key)
        if side not in ("requests", "limits") or name not in ("cpu", "memory", kinds.GPU):
            continue
        amounts = [amount_of(r.resources[side][name] or r.resources["limits"][name]) for r in roles]
        total = sum(((a or 0) * r.count for a, r in zip(amounts, roles, strict=True)), Decimal())
        about = f"The quota `{quota['metadata']['name']}`"
        if total > (amount_of(hard) or 0):
            message = f"{about} allows {hard.text} of `{hard.key}`, and one job needs {total:f}."
            roles[0].resources.error("quota", message, "Ask for less. It could never start whole.")
        elif None in amounts and name != kinds.GPU:
            message = f"{about} refuses pods that do not state `{hard.key}`."
            hint = "Add it to `resources`, unless the namespace has a default."
            roles[amounts.index(None)].resources.warn("quota", message, hint)


@contextlib.contextmanager
def _if_allowed() -> Iterator[None]:
    try:
        yield
    except ClusterError as error:
        if error.status not in (403, 404):
            raise
