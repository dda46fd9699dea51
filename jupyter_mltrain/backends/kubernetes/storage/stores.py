"""Checks the store that `--store` names, and removes a run from a store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ....config.options import Options
from ....errors import Error
from ....records.plans import KubernetesPlan
from ....runtime.events import Finding
from ....runtime.storage import object_store
from ....runtime.storage.layout import Paths
from .. import labels
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import CLAIMS
from . import aws, pod_identity


def admit(
    cluster: Cluster, plan: KubernetesPlan, options: Options
) -> tuple[KubernetesPlan, list[Finding]]:
    """Check the plan's store. Return the plan with how its pods get in, and findings about that."""
    node_selector = plan.templates[plan.chief.role]["spec"].get("nodeSelector", {})
    check(cluster, plan, node_selector, may_write=not options.dry_run)
    if not plan.uses_s3:
        return plan, []
    if pod_identity.has_credentials(cluster, plan, options.env):
        return replace(plan, has_aws_identity=True), []
    return plan, [_lent_keys_finding()]


def check(
    cluster: Cluster,
    plan: KubernetesPlan,
    node_selector: Mapping[str, str],
    *,
    may_write: bool,
) -> None:
    """Raise `bad-store` if the plan's store cannot be used."""
    if plan.shared_claim:
        claim, _ = plan.shared_claim
        _check_claim(cluster, claim, node_selector)
    elif plan.store:
        _check_s3(plan.store, may_write=may_write)


def _check_claim(cluster: Cluster, name: str, node_selector: Mapping[str, str]) -> None:
    try:
        claim = cluster.get(CLAIMS, name)
    except ClusterError as error:
        if error.code == "missing-right":  # the pods will tell
            return
        raise
    if claim is None:
        message = f"The store's claim `{name}` is not in the namespace `{cluster.namespace}`."
        raise Error("bad-store", message, "Check its name, and `--namespace`.")
    # A volume that has been bound may allow more than its claim asked for.
    modes = claim.get("status", {}).get("accessModes") or claim["spec"]["accessModes"]
    is_for_one_node = "ReadWriteOnce" in modes
    if "ReadWriteMany" in modes or (is_for_one_node and labels.NODE in node_selector):
        return
    message = (
        f"The store's claim `{name}` is {' and '.join(modes)}, and a run's pods write to it "
        "together, from any node."
    )
    hint = "Use a ReadWriteMany claim or S3, or leave `--store` out."
    if is_for_one_node:
        hint += f" Or keep all pods on one node, with `--node-selector {labels.NODE}=NODE`."
    raise Error("bad-store", message, hint)


def _check_s3(url: str, *, may_write: bool) -> None:
    account = aws.logged_in(url)
    probe = f"{Paths.RUNS}.writable"
    try:
        bucket = account.open(url, timeout=5)
        bucket.sizes(f"{probe}/")
        if may_write:
            object_store.write_json(bucket, probe, {})
            bucket.remove([probe])
    except OSError as error:
        raise Error("bad-store", f"{url} cannot be used: {error}.", aws.HINT) from None


def _lent_keys_finding() -> Finding:
    message = (
        "The pods have no AWS credentials that can be seen from here, so yours are in the run's "
        "Secret until its results are collected. If they expire, they are renewed only while this "
        "machine is on and logged in."
    )
    hint = "Give the pods their own, with `--secret` or with a `--service-account` that has a role."
    return Finding("aws-keys-lent", message, hint)


def erase(store: object_store.ObjectStore, run: str) -> None:
    """Remove a run's files, and the blobs that no other run uses."""
    paths = Paths(run)
    unused = set(object_store.read_json(store, paths.uses) or ())
    store.remove([path for path in store.sizes(paths.run) if path != paths.uses])
    if unused:
        for path in store.sizes(Paths.USES):
            if path != paths.uses:
                unused -= set(object_store.read_json(store, path) or ())
    unused_blobs = [Paths.BLOBS + digest for digest in unused]
    store.remove([*unused_blobs, paths.uses])
