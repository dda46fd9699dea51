"""The back end that runs replicas as pods in a Kubernetes cluster."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...config.cron import Cron
from ...config.job import JobSpec
from ...config.options import ARGO, Options
from ...config.settings import Settings
from ...errors import Error
from ...manifests.checks import Context
from ...manifests.document import Diagnosis, Document
from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...records.plans import KubernetesPlan, Plan
from ...runtime.events import Finding, Status
from ...runtime.masking import MASK
from ...runtime.storage import layout
from ..base import Image, RemoteBackend, SamplePoints
from ..runners import Execution, StepRunner, TrialRunner
from ..specs import Placement, SpecRequest
from . import cluster_checks, stacks
from .applied.namespace_checks import namespace_labels
from .applied.placement import KubernetesPlacement
from .argo import workflow_objects
from .argo.preflight import plan_workflow
from .client.connection import CONTACT_SECONDS, reach
from .client.kubeconfig import ClusterError, current_target
from .directory import Directory
from .drivers import driver_of
from .jobs import foreign, warm_pool
from .katib.following import LASTING_SECONDS
from .listing import Listed
from .objects import images, run_objects, supporting
from .objects.workloads import KINDS
from .planner import plan_job

_UNASKED_SECONDS = 3.0  # how long to wait for a cluster that the user has not asked for


class KubernetesBackend(RemoteBackend):
    """The back end for a cluster. What depends on the kind of run is left to a driver."""

    name = "cluster"
    engines = (*KINDS, ARGO)
    settling_seconds = LASTING_SECONDS + 4

    def plan(self, spec: JobSpec, settings: Settings) -> tuple[Plan, list[Finding]]:
        return plan_job(spec)

    def image_of(self, options: Options, plan: Plan) -> Image:
        if images.is_named(options):
            return Image.NAMED
        namespace = KubernetesPlan.of(plan).target.namespace
        return Image.INHERITED if images.can_be_inherited(namespace) else Image.DEFAULT

    def describe(self, record: Record, contents: dict[str, Any]) -> list[dict[str, Any]]:
        plan = KubernetesPlan.of(record.plan)
        secret_files = (layout.RUNTIME, layout.SETUP, layout.SMALL_BLOBS)
        masked_secret = {file.name: MASK for file in secret_files}
        annotations = run_objects.engine_annotations(plan)
        planned = [
            *driver_of(record).workloads(),
            *run_objects.supporting_objects(plan, record.name, masked_secret, 0),
            supporting.config_map(record.name, "(the run's options and parameters)", annotations),
        ]
        bodies = [body for _, body in planned]
        if plan.target.namespace:
            for body in bodies:
                body["metadata"]["namespace"] = plan.target.namespace
        return bodies

    def submit(self, home: Home, folder: RunFolder, record: Record) -> None:
        driver_of(record).submit(home, folder)

    def execute(self, home: Home, folder: RunFolder, record: Record) -> Execution:
        return driver_of(record).execute(home, folder)

    def trial_runner(self, home: Home, folder: RunFolder, record: Record) -> TrialRunner:
        return driver_of(record).trial_runner(home, folder)

    def step_runner(self, home: Home, folder: RunFolder, record: Record) -> StepRunner:
        return driver_of(record).step_runner(home, folder)

    def check_can_stop(self, record: Record, parent: Record | None, status: Status) -> None:
        plan = record.plan
        if parent and parent.plan.engine == ARGO and not _can_argo_stop_alone(plan, status):
            message = f"Argo cannot stop {record.name} alone."
            raise Error("cannot-stop", message, f"Stop the whole pipeline, {parent.name}.")
        is_search_or_trial = parent is not None or record.search is not None
        if is_search_or_trial and plan.foreign and not plan.applied:
            message = (
                "This search was made by another tool, and Katib has no way to stop it or its "
                "trials."
            )
            raise Error("cannot-stop", message, "Deleting the search ends it, for everyone.")

    def stacks(
        self, folder: RunFolder, record: Record, engine: str, replicas: list[str]
    ) -> dict[str, str]:
        return stacks.of_replicas(record, engine, replicas)

    def discard(self, home: Home, folder: RunFolder, record: Record) -> None:
        plan = KubernetesPlan.of(record.plan)
        if plan.config.keep_warm:
            warm_pool.release_idle_pods(home, only=plan.target, of_run=record.name)
        if not folder.cleared_file.exists():
            driver_of(record).discard(reach(plan.target), home, folder)

    def place(self, document: Document, request: SpecRequest) -> Placement:
        return KubernetesPlacement(document, request)

    def diagnose(self, options: Options) -> Iterator[Diagnosis]:
        return cluster_checks.diagnose(options)

    def for_this_machine(self, plan: Plan, options: Options) -> Plan:
        cluster = reach(current_target(options.context, options.namespace))
        return replace(KubernetesPlan.of(plan), target=cluster.target)

    def clean(self, home: Home) -> str:
        pods = warm_pool.release_idle_pods(home)
        return f"Warm pods ended: {pods}." if pods else ""

    def is_configured(self, options: Options) -> bool:
        try:
            current_target(options.context, None)
        except ClusterError:
            return False
        return True

    def directory(self, options: Options, *, watched: bool, is_asked_for: bool) -> Directory | None:
        seconds = CONTACT_SECONDS if is_asked_for else _UNASKED_SECONDS
        try:
            target = current_target(options.context, options.namespace)
            directory = Directory(reach(target, seconds))
            if watched:
                directory.keep_current()
            else:
                directory.read_once()
        except Error:
            if is_asked_for:
                raise
            return None
        return directory

    def fetch_spec(self, plan: Plan, context: Context) -> Any:
        cluster_plan = KubernetesPlan.of(plan)
        cluster = reach(cluster_plan.target)
        spec = foreign.fetch(cluster, cluster_plan)
        context.namespace_labels = namespace_labels(cluster)
        return spec

    def plan_pipeline(
        self,
        draft: Record,
        sample: SamplePoints,
        *,
        cron: Cron | None,
        is_forced: bool,
        is_dry_run: bool,
    ) -> Plan:
        return plan_workflow(draft, sample, cron=cron, is_forced=is_forced, is_dry_run=is_dry_run)

    def starts_runs_of(self, schedule: Record) -> bool:
        return schedule.plan.engine == ARGO

    def set_paused(self, schedule: Record, is_paused: bool) -> None:
        workflow_objects.suspend(schedule, is_paused)

    def runs_of(self, schedule: Record) -> tuple[Directory, list[Listed]]:
        directory = Directory(reach(KubernetesPlan.of(schedule.plan).target))
        directory.read_once()
        runs = [run for run in directory.runs() if run.source["metadata"]["name"] == schedule.name]
        return directory, runs


def _can_argo_stop_alone(plan: Plan, status: Status) -> bool:
    """Tell whether a step of a Workflow can be stopped while the rest goes on."""
    is_step_of_argo = isinstance(plan, KubernetesPlan) and bool(plan.name_in_store)
    is_search = is_step_of_argo and plan.search is not None
    is_waiting = status is Status.PENDING  # Argo would make its pod again
    return not (plan.foreign or is_search or is_waiting)
