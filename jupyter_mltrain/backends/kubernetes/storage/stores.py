"""Checks the store that `--store` names, finds the keys to S3, and removes a run from a store."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping

from ....errors import Error
from ....records.plans import KubernetesPlan
from ....runtime.storage import object_store, s3
from ....runtime.storage.layout import Paths
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import CLAIMS


def check(cluster: Cluster, plan: KubernetesPlan) -> None:
    """Raise `bad-store` if the plan's store cannot be used."""
    if plan.shared_claim:
        claim, _ = plan.shared_claim
        _check_claim(cluster, claim)
    else:
        _check_s3(plan)


def _check_claim(cluster: Cluster, name: str) -> None:
    try:
        claim = cluster.get(CLAIMS, name)
    except ClusterError as error:
        if error.code == "missing-right":  # the pods will tell
            return
        raise
    if claim is None:
        message = f"The store's claim `{name}` is not in the namespace `{cluster.namespace}`."
        raise Error("bad-store", message, "Check its name, and `--namespace`.")


def _check_s3(plan: KubernetesPlan) -> None:
    hint = "Check the bucket, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
    access = s3_access(plan)
    if not access:
        raise Error("bad-store", f"There are no credentials for {plan.store}.", hint)
    probe = f"{Paths.RUNS}.writable"
    try:
        bucket = open_s3(access, timeout=5)
        object_store.write_json(bucket, probe, {})
        bucket.remove([probe])
    except (OSError, ValueError) as error:
        raise Error("bad-store", f"{plan.store} cannot be written: {error}.", hint) from None


def s3_access(plan: KubernetesPlan) -> dict[str, str] | None:
    """Return the arguments of `S3Store`, or None if the plan has no S3 or this machine no keys.

    The keys come from the usual variables, or else from botocore's profiles and roles.
    """
    if not plan.uses_s3:
        return None
    access = {"url": plan.store or "", **s3.access_in(os.environ)}
    if "key" not in access:
        from_botocore = _access_from_botocore()
        if "region" in access:
            from_botocore.pop("region", None)
        access |= from_botocore
    return access if "key" in access and "secret" in access else None


def _access_from_botocore() -> dict[str, str]:
    """Return the keys and the region that botocore finds, if it is installed and finds any."""
    try:
        session = importlib.import_module("botocore.session").get_session()
        key, secret, token = session.get_credentials().get_frozen_credentials()[:3]
        region = session.get_config_variable("region") or s3.DEFAULT_REGION
    except Exception:  # it has many ways to say that there are none
        return {}
    return {"region": region, "key": key, "secret": secret, "token": token or ""}


def open_s3(access: Mapping[str, str], timeout: float = 60) -> s3.S3Store:
    """Return the store for what `s3_access` gives."""
    return s3.S3Store(**access, timeout=timeout)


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
