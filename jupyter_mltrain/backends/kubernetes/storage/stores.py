"""A `store`: whether it can be used, how S3 is reached, and removing a run from it."""

from __future__ import annotations

import contextlib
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
    if plan.shared_claim:
        _check_claim(cluster, plan.shared_claim[0])
        return
    hint = "Check the bucket, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
    access = s3_access(plan)
    if not access:
        raise Error("bad-store", f"There are no credentials for {plan.store}.", hint)
    try:
        bucket, probe = open_s3(access, timeout=5), f"{Paths.RUNS}.writable"
        object_store.write_json(bucket, probe, {})
        bucket.remove([probe])
    except (OSError, ValueError) as error:
        raise Error("bad-store", f"{plan.store} cannot be written: {error}.", hint) from None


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


def s3_access(plan: KubernetesPlan) -> dict[str, str] | None:
    """From the usual variables, or else from botocore's profiles and roles if it is installed."""
    if not plan.uses_s3:
        return None
    access = {"url": plan.store or "", **s3.access_in(os.environ)}
    if "key" not in access:
        with contextlib.suppress(Exception):  # it has many ways to say that there are none
            session = importlib.import_module("botocore.session").get_session()
            key, secret, token = session.get_credentials().get_frozen_credentials()[:3]
            region = session.get_config_variable("region") or "us-east-1"
            access = {
                "region": region,
                **access,
                "key": key,
                "secret": secret,
                "token": token or "",
            }
    return access if access.keys() >= {"key", "secret"} else None


def open_s3(access: Mapping[str, str], timeout: float = 60) -> s3.S3Store:
    return s3.S3Store(**access, timeout=timeout)


def erase(store: object_store.ObjectStore, run: str) -> None:
    """Remove a run's files, and the blobs that no other run uses."""
    paths = Paths(run)
    unused = set(object_store.read_json(store, paths.uses) or ())
    store.remove([path for path in store.sizes(paths.run) if path != paths.uses])
    for path in store.sizes(Paths.USES) if unused else ():
        if path != paths.uses:
            unused -= set(object_store.read_json(store, path) or ())
    store.remove([*(Paths.BLOBS + digest for digest in unused), paths.uses])
