"""Fits a plan to a cluster, and has the cluster pass it, before anything is created."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from ....errors import Error
from ....records.plans import (
    KubernetesPlan,
)
from ....runtime.events import Finding
from ....views import wording
from ..client import rbac
from ..client.connection import Cluster, missing_right
from ..client.kubeconfig import ClusterError
from ..client.resources import JOBS
from ..objects import supporting
from ..objects.workloads import FALLBACK, KINDS, TFJob, TrainJob, WorkloadKind
from ..storage import stores

_KUEUE = "kueue.x-k8s.io"


def admit(
    cluster: Cluster, plan: KubernetesPlan, run: str, candidates: list[WorkloadKind]
) -> tuple[KubernetesPlan, list[Finding]]:
    account = rbac.Rights(cluster)
    missing = account.missing(rbac.ALWAYS | ({} if plan.uses_s3 else rbac.EXEC))
    if missing := missing or account.missing(rbac.KEEP_WARM if plan.config.keep_warm else {}):
        raise missing_right(missing, cluster.namespace)
    plan = dataclasses.replace(plan, has_policy=not account.missing(rbac.POLICY))
    # The server checks a Job's pods in full, which a custom resource's schema does not.
    for _, body in KINDS[FALLBACK].workloads(plan, run):
        cluster.create(JOBS, body, dry_run=True)
    if plan.store:
        stores.check(cluster, plan)
    elif account.missing(rbac.OWN_CLAIM) or not _has_default_class(cluster, plan, run):
        plan = dataclasses.replace(plan, claim_bytes=None)
    chosen, passed_over = _choose(cluster, account, plan, run, candidates)
    return chosen, [*passed_over, *_remarks(cluster, chosen)]


def _has_default_class(cluster: Cluster, plan: KubernetesPlan, run: str) -> bool:
    """Storage classes are not ours to list, but admission names the default in a trial claim."""
    try:
        claim = cluster.create(*supporting.claim(run, plan.claim_bytes or 0), dry_run=True)
    except ClusterError as error:
        if error.code != "refused":  # as by a quota
            raise
        return False
    return bool(claim and claim["spec"].get("storageClassName"))


def _choose(
    cluster: Cluster,
    account: rbac.Rights,
    plan: KubernetesPlan,
    run: str,
    candidates: list[WorkloadKind],
) -> tuple[KubernetesPlan, list[Finding]]:
    passed_over: list[Finding] = []
    *preferred, last = candidates
    for kind in (kind for kind in preferred if cluster.serves(kind.resource)):
        try:
            chosen = _try(cluster, account, plan, run, kind)
            return dataclasses.replace(chosen, fallback=last.name), passed_over
        except Error as error:
            if error.code == "cluster-unreachable":
                raise
            message = f"It does not run as a {kind.resource.kind}. {error.message}"
            hint = "Another engine runs it in the same way. `--engine` chooses one outright."
            passed_over.append(Finding(code="fallback", message=message, hint=hint))
    if last.name == FALLBACK:
        return dataclasses.replace(plan, engine=FALLBACK), passed_over
    if not cluster.serves(last.resource):
        message = f"The cluster has no {last.resource.kind} API."
        raise Error("engine-unavailable", message, "Leave `--engine` out, or use `--engine job`.")
    return _try(cluster, account, plan, run, last), passed_over


def _try(
    cluster: Cluster, account: rbac.Rights, plan: KubernetesPlan, run: str, kind: WorkloadKind
) -> KubernetesPlan:
    if missing := account.missing({kind.resource: rbac.WORKLOAD}):
        raise missing_right(missing, cluster.namespace)
    plan = dataclasses.replace(plan, engine=kind.name)
    if isinstance(kind, TrainJob):
        plan = dataclasses.replace(plan, patches_runtime=_takes_runtime_patches(cluster, kind, run))
    for resource, body in kind.workloads(plan, run):
        cluster.create(resource, body, dry_run=True)
    return plan


def _takes_runtime_patches(cluster: Cluster, kind: WorkloadKind, run: str) -> bool:
    """Trainer 2.2 replaced a field without changing the API's version."""
    spec = {"runtimeRef": {"name": "torch-distributed"}, "podTemplateOverrides": []}
    try:
        cluster.create(*supporting.make(kind.resource, run, {}, spec=spec), dry_run=True)
    except ClusterError as error:
        return "podTemplateOverrides" in error.message
    return False


def _remarks(cluster: Cluster, plan: KubernetesPlan) -> Iterator[Finding]:
    if not (plan.store or plan.claim_bytes):
        yield Finding(
            code="results-in-pod",
            message="There is no store and no claim to be had, so uncollected results wait in a "
            f"small pod, for {supporting.FILE_SERVER_IDLE_SECONDS // 86400} days at most.",
            hint="To keep them safe from evictions, set `--store` to a claim or an S3 URL.",
        )
    if plan.engine == TFJob.name and plan.config.retries and list(plan.counts) != ["worker"]:
        yield Finding(
            code="retries-limited",
            message="A TFJob outlives an evicted worker, but not an evicted pod of another role.",
            hint="With `--engine job`, `--retries` covers every role.",
        )
    if plan.config.keep_warm and (gpus := plan.gpus):
        yield Finding(
            code="kept-warm",
            message=f"Its pods hold {wording.counted(gpus, 'GPU')} for "
            f"{wording.duration(plan.config.keep_warm)} after it ends.",
            hint="`mltrain clean` ends them sooner.",
        )
    if plan.queue and all(g["name"] != _KUEUE for g in cluster.request("GET", "/apis")["groups"]):
        yield Finding(
            code="no-kueue",
            message="The cluster has no Kueue, so the job waits until someone resumes it.",
            hint="Leave `--queue` out.",
        )
