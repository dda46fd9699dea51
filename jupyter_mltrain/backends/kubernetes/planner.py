"""Plans a job or a search for a cluster."""

from __future__ import annotations

import math
from dataclasses import replace

from ...config.job import JobSpec, Role
from ...config.options import Options
from ...errors import Error
from ...records.plans import KubernetesPlan, Plan, Target, job_config
from ...runtime.events import Finding
from ...runtime.job_config import ReplicaPlan
from .. import ports
from .client.connection import Cluster, reach
from .client.kubeconfig import ClusterError, current_target
from .client.resources import Object
from .jobs import preflight
from .objects import devices, pod_spec
from .objects.workloads import FALLBACK, KINDS, WorkloadKind
from .searches import plans
from .storage import stores

_START_SECONDS = 1800.0  # enough for a new node to pull a large image
_RESULTS_BYTES = 10 << 30


def plan_job(spec: JobSpec) -> tuple[Plan, list[Finding]]:
    """Return the plan and the findings about it. A dry run can do without the cluster."""
    candidates = _candidate_kinds(spec)
    try:
        return _plan_with_cluster(spec, candidates)
    except ClusterError as error:
        if not (spec.options.dry_run and error.is_transient):
            raise
        plan = _draft(spec, candidates[0], None)
        if plan.search:
            return plans.with_engine(None, plan, spec.name)
        return plan, []


def _candidate_kinds(spec: JobSpec) -> list[WorkloadKind]:
    """Return the kinds of workload that the job may run as, in order of preference."""
    if spec.options.keep_warm:
        _check_can_keep_warm(spec.options)
        return [KINDS[FALLBACK]]
    suitable = [kind for kind in KINDS.values() if kind.name in spec.framework.workloads]
    allowed = [kind for kind in suitable if spec.options.workload in (None, kind.name)]
    if not spec.options.workload:
        allowed = [kind for kind in allowed if kind.shows_failure]
    if not allowed:
        raise Error(
            "engine-unavailable",
            f"`--engine {spec.options.engine}` cannot run a {spec.framework.title} job "
            "on a cluster.",
            f"Leave it out, or use one of: {', '.join(kind.name for kind in suitable)}.",
        )
    return allowed


def _check_can_keep_warm(options: Options) -> None:
    if options.retries:
        conflict = "`--retries`, as a lost pod is not replaced"
    elif options.restart_policy == "OnFailure":
        conflict = "`--restart-policy OnFailure`"
    elif options.engine not in (None, FALLBACK):
        conflict = f"`--engine {options.engine}`: it uses Indexed Jobs"
    else:
        return
    raise Error("bad-option", f"`--keep-warm` cannot be used with {conflict}.", "Leave one out.")


def _plan_with_cluster(
    spec: JobSpec, candidates: list[WorkloadKind]
) -> tuple[KubernetesPlan, list[Finding]]:
    """Reach the cluster, and fit the plan to it. A search is checked by one example of a trial."""
    if spec.options.pod_template:  # its own faults come before the cluster's
        pod_spec.by_role(spec, None)
    cluster = reach(current_target(spec.options.context, spec.options.namespace))
    draft, store_findings = stores.admit(
        cluster, _draft(spec, candidates[0], cluster), spec.options
    )
    if not spec.search:
        plan, findings = preflight.admit(cluster, draft, spec.name, candidates)
        return plan, [*findings, *store_findings]
    example = plans.example(draft, spec.name)
    trial_plan, findings = preflight.admit(cluster, example, spec.name, candidates)
    search_plan = replace(trial_plan, workload=None, point_arguments="")
    plan, orchestrator_findings = plans.with_engine(cluster, search_plan, spec.name)
    return plan, [*orchestrator_findings, *findings, *store_findings]


def _draft(spec: JobSpec, kind: WorkloadKind, cluster: Cluster | None) -> KubernetesPlan:
    """Return the plan that the options ask for, before any preflight check."""
    options = spec.options
    if options.retries and options.restart_policy == "Never":
        message = "With `--restart-policy Never`, a lost pod fails the job despite `--retries`."
        raise Error("bad-option", message, "Leave one of them out.")
    config = job_config(options, spec.framework.name, spec.mode, is_local=False)
    results_bytes = options.results_size or _RESULTS_BYTES
    templates = pod_spec.by_role(spec, cluster)
    ports.check_can_be_closed(spec, devices.why_peers_are_hidden(templates, has_mesh=options.mesh))
    return KubernetesPlan(
        engine=kind.name,
        replicas=[
            _plan_replica(spec, role, index, templates[role.name])
            for role in spec.roles
            for index in range(role.count)
        ],
        config=replace(config, start_timeout=config.start_timeout or _START_SECONDS),
        search=spec.search,
        target=cluster.target if cluster else Target(namespace=options.namespace),
        templates=templates,
        restart_policy=options.restart_policy,
        queue=options.queue,
        has_one_job=bool(options.queue) and len(spec.roles) > 1,
        workdir=options.workdir,
        moved_from=spec.folder,
        store=options.store,
        claim_bytes=None if options.store else results_bytes,
    )


def _plan_replica(spec: JobSpec, role: Role, index: int, template: Object) -> ReplicaPlan:
    processes = spec.processes(role)
    cores = role.cpu_limit or role.cpu
    return ReplicaPlan(
        name=f"{role.name}-{index}",
        role=role.name,
        index=index,
        processes=processes,
        # Without a limit on threads, a framework starts one for each of the node's cores.
        threads=math.ceil(cores / processes) if cores else None,
        gpus=role.gpus,
        has_own_devices=devices.asks_for_gpus(template),
    )
