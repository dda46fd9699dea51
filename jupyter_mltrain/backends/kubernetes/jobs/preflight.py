"""Fits a plan to a cluster, and has the cluster check it, before anything is created."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....errors import Error
from ....records.plans import KubernetesPlan
from ....runtime.events import Finding
from ....views import wording
from .. import labels
from ..client import rbac
from ..client.connection import Cluster, missing_right
from ..client.kubeconfig import ClusterError
from ..client.resources import CRON_JOBS, JOBS
from ..objects import supporting
from ..objects.pod_template import main_container
from ..objects.workloads import FALLBACK, KINDS, TFJob, TrainJob, WorkloadKind
from . import mounted
from .admission import Admission

_KUEUE_GROUP = "kueue.x-k8s.io"
_START_TIMER_RIGHTS: rbac.Needs = {CRON_JOBS: ("create", "get", "delete"), JOBS: ("patch",)}


def admit(
    cluster: Cluster, plan: KubernetesPlan, run: str, candidates: list[WorkloadKind]
) -> tuple[KubernetesPlan, list[Finding]]:
    """Return the plan as this cluster can run it, and the findings about that. Raise if it cannot.

    `candidates` are the kinds of workload to try, in order of preference.
    """
    rights = rbac.Rights(cluster)
    _check_rights(cluster, rights, plan)
    plan = replace(plan, has_policy=not rights.missing(rbac.POLICY))
    if not plan.store and (
        rights.missing(rbac.OWN_CLAIM) or not _has_default_storage_class(cluster, plan, run)
    ):
        plan = replace(plan, claim_bytes=None)
    if plan.gpus:
        plan = replace(plan, has_start_timer=not rights.missing(_START_TIMER_RIGHTS))
    if plan.config.keep_warm:
        plan = mounted.with_versions(cluster, plan)
    plan, findings = Admission(cluster, rights, run).fit(plan)
    plan, queue_findings = _try_jobs(cluster, plan, run)
    plan, fallback_findings = _choose_workload(cluster, rights, plan, run, candidates)
    return plan, [*fallback_findings, *findings, *queue_findings, *_findings_about(cluster, plan)]


def _try_jobs(
    cluster: Cluster, plan: KubernetesPlan, run: str
) -> tuple[KubernetesPlan, list[Finding]]:
    """Make the file server's Job and the replicas' as a dry run, which shows any default queue."""
    _, file_server = supporting.file_server(plan, run)
    admitted = cluster.create(JOBS, file_server, dry_run=True) or file_server
    findings = []
    if default_queue := labels.on(admitted, labels.QUEUE):
        waiting = "the run's file server waits" if plan.queue else "it and its file server wait"
        message = f"The namespace queues every job, so {waiting} in the queue `{default_queue}`."
        hint = "`--queue` chooses another for the replicas. An S3 `--store` needs no file server."
        if not (plan.queue and plan.uses_s3):
            findings.append(Finding("default-queue", message, hint))
        queue = plan.queue or default_queue
        plan = replace(plan, queue=queue, has_one_job=len(plan.counts) > 1)
    # The server checks a Job's pods in full, which a custom resource's schema does not.
    for _, body in KINDS[FALLBACK].workloads(plan, run):
        cluster.create(JOBS, body, dry_run=True)
    return plan, findings


def _check_rights(cluster: Cluster, rights: rbac.Rights, plan: KubernetesPlan) -> None:
    """Raise if the account lacks a right that the job needs with any kind of workload."""
    needed = rbac.ALWAYS if plan.uses_s3 else rbac.ALWAYS | rbac.EXEC
    missing = rights.missing(needed)
    if not missing and plan.config.keep_warm:
        missing = rights.missing(rbac.KEEP_WARM)
    if missing:
        raise missing_right(missing, cluster.namespace)


def _has_default_storage_class(cluster: Cluster, plan: KubernetesPlan, run: str) -> bool:
    """Make a claim as a dry run, in which the server names the default. We may not list classes."""
    resource, body = supporting.claim(run, plan.claim_bytes or 0)
    try:
        claim = cluster.create(resource, body, dry_run=True)
    except ClusterError as error:
        if error.code == "refused":  # as by a quota
            return False
        raise
    return bool(claim and claim["spec"].get("storageClassName"))


def _choose_workload(
    cluster: Cluster,
    rights: rbac.Rights,
    plan: KubernetesPlan,
    run: str,
    candidates: list[WorkloadKind],
) -> tuple[KubernetesPlan, list[Finding]]:
    """Return the plan for the first candidate that is accepted, and why earlier ones were not."""
    findings: list[Finding] = []
    *preferred, last = candidates
    for kind in preferred:
        if not cluster.serves(kind.resource):
            continue
        try:
            chosen = _plan_as(cluster, rights, plan, run, kind)
        except Error as error:
            if error.code == "cluster-unreachable":
                raise
            message = f"It does not run as a {kind.resource.kind}. {error.message}"
            hint = (
                "It runs in the same way with another engine. To choose the engine yourself, add "
                "`--engine`."
            )
            findings.append(Finding("fallback", message, hint))
        else:
            return replace(chosen, fallback=last.name), findings
    if last.name == FALLBACK:  # which has been checked already
        return replace(plan, engine=FALLBACK), findings
    if not cluster.serves(last.resource):
        message = f"The cluster has no {last.resource.kind} API."
        raise Error("engine-unavailable", message, "Leave `--engine` out, or use `--engine job`.")
    return _plan_as(cluster, rights, plan, run, last), findings


def _plan_as(
    cluster: Cluster, rights: rbac.Rights, plan: KubernetesPlan, run: str, kind: WorkloadKind
) -> KubernetesPlan:
    """Return the plan for this kind of workload. Raise if the cluster would refuse it."""
    if missing := rights.missing({kind.resource: rbac.WORKLOAD}):
        raise missing_right(missing, cluster.namespace)
    plan = replace(plan, engine=kind.name)
    if isinstance(kind, TrainJob):
        plan = replace(plan, patches_runtime=_takes_runtime_patches(cluster, kind, run))
    for resource, body in kind.workloads(plan, run):
        cluster.create(resource, body, dry_run=True)
    return plan


def _takes_runtime_patches(cluster: Cluster, kind: WorkloadKind, run: str) -> bool:
    """Tell whether Trainer is 2.2 or later, which replaced a field in the same API version."""
    spec = {"runtimeRef": {"name": "torch-distributed"}, "podTemplateOverrides": []}
    resource, body = supporting.make(kind.resource, run, {}, spec=spec)
    try:
        cluster.create(resource, body, dry_run=True)
    except ClusterError as error:
        return "podTemplateOverrides" in error.message  # Kubernetes names the unknown field
    return False


def _findings_about(cluster: Cluster, plan: KubernetesPlan) -> Iterator[Finding]:
    """Yield what the user should know about how the plan runs on this cluster."""
    if not (plan.store or plan.claim_bytes):
        yield Finding(
            "results-in-pod",
            "The run has no `--store`, and the cluster cannot give it a volume. Until its "
            "results are fetched, they are kept in a small pod.",
            "They are lost if that pod is evicted. To prevent that, add `--store pvc://CLAIM` or "
            "`--store s3://BUCKET`.",
        )
    if plan.engine == TFJob.name and plan.config.retries and list(plan.counts) != ["worker"]:
        yield Finding(
            "retries-limited",
            "A TFJob outlives an evicted worker, but not an evicted pod of another role.",
            "With `--engine job`, `--retries` covers every role.",
        )
    if plan.engine == FALLBACK and plan.has_one_job and _do_roles_differ_in_size(plan):
        yield Finding(
            "roles-alike",
            "To be admitted together, all its roles run in one Job, so every pod asks for as "
            "many GPUs and cores, and as much memory, as the largest.",
            "As a TFJob, each role asks for its own.",
        )
    if plan.config.keep_warm and plan.gpus:
        gpus = wording.counted(plan.gpus, "GPU")
        duration = wording.duration(plan.config.keep_warm)
        yield Finding(
            "kept-warm",
            f"Its pods hold {gpus} for {duration} after it ends.",
            "`mltrain clean` ends them sooner.",
        )
    if plan.queue and not _has_kueue(cluster):
        yield Finding(
            "no-kueue",
            "The cluster has no Kueue, so the job waits until someone resumes it.",
            "Leave `--queue` out.",
        )


def _do_roles_differ_in_size(plan: KubernetesPlan) -> bool:
    first, *others = (main_container(pod).get("resources") for pod in plan.templates.values())
    return any(resources != first for resources in others)


def _has_kueue(cluster: Cluster) -> bool:
    groups = cluster.request("GET", "/apis")["groups"]
    return any(group["name"] == _KUEUE_GROUP for group in groups)
