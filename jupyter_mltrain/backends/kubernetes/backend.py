"""Plans a job for a cluster, submits it and takes it away again."""

from __future__ import annotations

import dataclasses
import math
import warnings
from typing import Any

from ...config.job import JobSpec, Role
from ...config.options import ARGO, DIRECT, KATIB, OPTUNA, Options
from ...config.settings import Settings
from ...errors import Error
from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...runtime import event_stream
from ...runtime.bundle import Program
from ...runtime.launch import FRAMEWORK_NAMES
from ...runtime.masking import MASK
from ...runtime.storage import layout
from ..base import Execution, Plan, TrialRunner
from .applied import fallback
from .argo import workflow_objects, writing
from .client.connection import Cluster, reach
from .client.kubeconfig import ClusterError, Target
from .jobs import foreign, preflight, warm_pool
from .jobs.collect_results import clear_away
from .jobs.job import JobExecution, objects_of
from .jobs.lifecycle import taken_back_on_failure
from .katib.foreign import ForeignTrialRunner
from .objects import pod_spec, run_objects, supporting
from .objects.workloads import FALLBACK, KINDS, WorkloadKind
from .plan import ClusterPlan
from .searches import plans
from .searches.trial_runner import KubernetesTrialRunner
from .storage.payload import Payload

_START_SECONDS = 1800.0  # enough for a new node to pull a large image
_RESULTS_BYTES = 10 << 30


class KubernetesBackend:
    def plan(self, spec: JobSpec, settings: Settings) -> tuple[Plan, list[event_stream.Event]]:
        candidates = _candidates(spec)
        try:
            plan, findings = _fitted(spec, candidates)
        except ClusterError as error:
            if not (spec.options.dry_run and error.may_pass):
                raise
            plan, findings = _draft(spec, candidates[0], None), []
            if plan.search:
                plan, findings = plans.with_engine(None, plan, spec.name)
        return dataclasses.asdict(plan), findings

    def describe(self, record: Record, contents: dict[str, Any]) -> list[dict[str, Any]]:
        plan, run = ClusterPlan.of(record.plan), record.name
        write = (
            plans.described if plan.search else KINDS.get(plan.engine, KINDS[FALLBACK]).workloads
        )
        files = (layout.RUNTIME, layout.SETUP, layout.SMALL_BLOBS)
        planned = [
            *(
                [writing.main_object(record, record.steps)]
                if record.is_pipeline
                else write(plan, run)
            ),
            *run_objects.supporting_objects(plan, run, {file.name: MASK for file in files}, 0),
            supporting.config_map(
                run, "(the run's options and parameters)", run_objects.engine_notes(plan)
            ),
        ]
        if namespace := plan.place.namespace:
            for _, body in planned:
                body["metadata"]["namespace"] = namespace
        return [body for _, body in planned]

    def prepare(self, home: Home, plan: Plan, program: Program) -> None:
        pass

    def submit(self, home: Home, folder: RunFolder, record: Record) -> None:
        if record.plan.get("applied"):
            fallback.submit(home, folder, record)
            return
        if record.is_pipeline:
            workflow_objects.submit(home, folder, record)
            return
        plan = ClusterPlan.of(record.plan)
        folder.mark_cleared()
        payload = Payload(home, folder, record, plan)
        target = objects_of(reach(plan.place), home, folder, record)
        if not plan.keep_warm and any(replica["gpus"] for replica in plan.replicas):
            warm_pool.release_idle_pods(home, only=plan.place)
        with taken_back_on_failure(folder, target.remove):
            target.create(payload.secret_data(), payload.large_bytes, is_listed=not folder.parent)

    def execute(self, home: Home, folder: RunFolder, record: Record) -> Execution:
        if record.plan["foreign"]:
            return foreign.ForeignExecution(folder, record)
        if record.plan.get("applied"):
            return fallback.AppliedExecution(home, folder, record)
        return JobExecution(home, folder, record)

    def trial_runner(self, home: Home, folder: RunFolder, record: Record) -> TrialRunner:
        if record.plan["foreign"]:
            return ForeignTrialRunner(folder, record)
        if record.plan.get("applied"):
            return fallback.AppliedTrialRunner(home)
        return KubernetesTrialRunner(home, folder, record)

    def discard(self, home: Home, folder: RunFolder, record: Record) -> None:
        plan = ClusterPlan.of(record.plan)
        if plan.keep_warm:
            warm_pool.release_idle_pods(home, only=plan.place, of_run=record.name)
        if folder.cleared_file.exists():
            return
        cluster = reach(plan.place)
        if plan.foreign:
            foreign.delete(cluster, plan)
        elif plan.applied:
            fallback.discard(cluster, folder, record)
        elif record.is_pipeline:
            workflow_objects.discard(cluster, home, folder, record)
        elif left := clear_away(objects_of(cluster, home, folder, record), folder):
            warnings.warn(left, stacklevel=1)


def _candidates(spec: JobSpec) -> list[WorkloadKind]:
    if spec.options.keep_warm:
        _check_can_be_kept(spec.options)
        return [KINDS[FALLBACK]]
    suitable = [kind for kind in KINDS.values() if spec.framework in kind.frameworks]
    of_no_kind = (None, KATIB, OPTUNA, ARGO, DIRECT)
    forced = [kind for kind in suitable if spec.options.engine in (*of_no_kind, kind.name)]
    if not forced:
        raise Error(
            "engine-unavailable",
            f"`--engine {spec.options.engine}` cannot run a {FRAMEWORK_NAMES[spec.framework]} job "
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


def _fitted(
    spec: JobSpec, candidates: list[WorkloadKind]
) -> tuple[ClusterPlan, list[event_stream.Event]]:
    if spec.options.pod_template:  # its own faults come before the cluster's
        pod_spec.by_role(spec, None)
    cluster = reach(Target.here(spec.options.context, spec.options.namespace))
    draft = _draft(spec, candidates[0], cluster)
    if not spec.search:
        return preflight.admit(cluster, draft, spec.name, candidates)
    trial, findings = preflight.admit(
        cluster, plans.example(draft, spec.name), spec.name, candidates
    )
    of_search = dataclasses.replace(trial, workload=None, point_words="")
    plan, passed_over = plans.with_engine(cluster, of_search, spec.name)
    return plan, [*passed_over, *findings]


def _draft(spec: JobSpec, kind: WorkloadKind, cluster: Cluster | None) -> ClusterPlan:
    options = spec.options
    if options.retries and options.restart_policy == "Never":
        message = "With `--restart-policy Never`, a lost pod fails the job despite `--retries`."
        raise Error("bad-option", message, "Leave one of them out.")
    return ClusterPlan(
        engine=kind.name,
        replicas=[_replica(spec, role, n) for role in spec.roles for n in range(role.count)],
        target=dataclasses.asdict(
            cluster.target if cluster else Target(namespace=options.namespace)
        ),
        framework=spec.framework,
        mode=spec.mode.value,
        templates=pod_spec.by_role(spec, cluster),
        retries=options.retries,
        restart_policy=options.restart_policy,
        timeout=options.timeout,
        start_timeout=options.start_timeout or _START_SECONDS,
        queue=options.queue,
        workdir=options.workdir,
        moved_from=spec.folder,
        store=options.store,
        claim_bytes=None if options.store else options.results_size or _RESULTS_BYTES,
        keep_warm=options.keep_warm,
        search=spec.search.to_json() if spec.search else None,
    )


def _replica(spec: JobSpec, role: Role, index: int) -> dict[str, Any]:
    """Without a limit on threads, a framework starts one for each of the node's cores."""
    processes, cores = spec.processes(role), role.cpu_limit or role.cpu
    return {
        "name": f"{role.name}-{index}",
        "role": role.name,
        "index": index,
        "processes": processes,
        "threads": cores and math.ceil(cores / processes),
        "gpus": role.gpus,
    }
