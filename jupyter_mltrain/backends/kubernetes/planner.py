"""Plans a job or a search for a cluster."""

from __future__ import annotations

import dataclasses
import math

from ...config.job import JobSpec, Role
from ...config.options import Options
from ...errors import Error
from ...records.plans import (
    KubernetesPlan,
    Plan,
    Target,
    job_config,
)
from ...runtime.events import Finding
from ...runtime.job_config import ReplicaPlan
from .client.connection import Cluster, reach
from .client.kubeconfig import ClusterError, current_target
from .jobs import preflight
from .objects import pod_spec
from .objects.workloads import FALLBACK, KINDS, WorkloadKind
from .searches import plans

_START_SECONDS = 1800.0  # enough for a new node to pull a large image
_RESULTS_BYTES = 10 << 30


def plan_job(spec: JobSpec) -> tuple[Plan, list[Finding]]:
    candidates = _candidates(spec)
    try:
        plan, findings = _fitted(spec, candidates)
    except ClusterError as error:
        if not (spec.options.dry_run and error.may_pass):
            raise
        plan, findings = _draft(spec, candidates[0], None), []
        if plan.search:
            plan, findings = plans.with_engine(None, plan, spec.name)
    return plan, findings


def _candidates(spec: JobSpec) -> list[WorkloadKind]:
    if spec.options.keep_warm:
        _check_can_be_kept(spec.options)
        return [KINDS[FALLBACK]]
    suitable = [kind for kind in KINDS.values() if kind.name in spec.framework.workloads]
    forced = [kind for kind in suitable if spec.options.workload in (None, kind.name)]
    if not forced:
        raise Error(
            "engine-unavailable",
            f"`--engine {spec.options.engine}` cannot run a {spec.framework.title} job "
            "on a cluster.",
            f"Leave it out, or use one of: {', '.join(kind.name for kind in suitable)}.",
        )
    return forced


def _check_can_be_kept(options: Options) -> None:
    clashes = {
        "`--retries`, as a lost pod is not replaced": options.retries,
        "`--restart-policy OnFailure`": options.restart_policy == "OnFailure",
        f"`--engine {options.engine}`: it uses Indexed Jobs": options.engine
        not in (None, FALLBACK),
    }
    for clash in filter(clashes.get, clashes):
        raise Error("bad-option", f"`--keep-warm` cannot go with {clash}.", "Leave one out.")


def _fitted(spec: JobSpec, candidates: list[WorkloadKind]) -> tuple[KubernetesPlan, list[Finding]]:
    if spec.options.pod_template:  # its own faults come before the cluster's
        pod_spec.by_role(spec, None)
    cluster = reach(current_target(spec.options.context, spec.options.namespace))
    draft = _draft(spec, candidates[0], cluster)
    if not spec.search:
        return preflight.admit(cluster, draft, spec.name, candidates)
    trial, findings = preflight.admit(
        cluster, plans.example(draft, spec.name), spec.name, candidates
    )
    of_search = dataclasses.replace(trial, workload=None, point_words="")
    plan, passed_over = plans.with_engine(cluster, of_search, spec.name)
    return plan, [*passed_over, *findings]


def _draft(spec: JobSpec, kind: WorkloadKind, cluster: Cluster | None) -> KubernetesPlan:
    options = spec.options
    if options.retries and options.restart_policy == "Never":
        message = "With `--restart-policy Never`, a lost pod fails the job despite `--retries`."
        raise Error("bad-option", message, "Leave one of them out.")
    config = job_config(options, spec.framework.name, spec.mode, is_local=False)
    return KubernetesPlan(
        engine=kind.name,
        replicas=[_replica(spec, role, n) for role in spec.roles for n in range(role.count)],
        target=cluster.target if cluster else Target(namespace=options.namespace),
        config=dataclasses.replace(config, start_timeout=config.start_timeout or _START_SECONDS),
        templates=pod_spec.by_role(spec, cluster),
        restart_policy=options.restart_policy,
        queue=options.queue,
        workdir=options.workdir,
        moved_from=spec.folder,
        store=options.store,
        claim_bytes=None if options.store else options.results_size or _RESULTS_BYTES,
        search=spec.search,
    )


def _replica(spec: JobSpec, role: Role, index: int) -> ReplicaPlan:
    """Without a limit on threads, a framework starts one for each of the node's cores."""
    processes, cores = spec.processes(role), role.cpu_limit or role.cpu
    threads = math.ceil(cores / processes) if cores else None
    return ReplicaPlan(f"{role.name}-{index}", role.name, index, processes, threads, role.gpus)
