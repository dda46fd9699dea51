"""Creates, pauses and removes the objects of a pipeline or a schedule on Argo."""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import replace

from ....config.options import ARGO
from ....errors import Error
from ....records.folder import EventReader, Record, RunFolder
from ....records.home import Home
from ....records.plans import ArgoPlan, KubernetesPlan
from ....records.steps import PipelineSnapshot
from ....runtime.storage.layout import Paths
from .. import labels
from ..client.connection import Cluster, reach
from ..client.resources import CRON_WORKFLOWS, EXPERIMENTS, WORKFLOWS, Resource
from ..client.waiting import after
from ..jobs.cleanup import clear_away
from ..jobs.lifecycle import launch_failure, rolled_back_on_failure
from ..objects.run_objects import RunObjects
from ..objects.workloads import KINDS
from ..searches.plans import uses_katib
from ..storage.payload import Payload
from ..storage.remote_store import RemoteStore
from . import depends, writing
from .templates import runs_in_argo_pod

_FILE_SERVER_SECONDS = 45


class WorkflowObjects(RunObjects):
    """The objects of a pipeline or a schedule.

    A run that a schedule has started has only its Workflow to itself. Its `run` is the schedule.
    """

    def __init__(self, cluster: Cluster, folder: RunFolder, record: Record, reader: str) -> None:
        plan = ArgoPlan.of(record.plan)
        super().__init__(cluster, replace(record, name=plan.owner or record.name), reader)
        self.workflow = plan.workflow or record.name
        self._folder = folder
        self._has_cron = plan.cron is not None

    @property
    def is_started_by_schedule(self) -> bool:
        return self.workflow != self.run

    def launch(self, engine: str) -> None:
        steps = [step for step in self.record.steps if self._folder.sent_bundle(step.key).exists()]
        if any(step.joins for step in steps):
            state = EventReader(self._folder, self.record).refresh()
            assert isinstance(state, PipelineSnapshot)
            steps = [depends.without_met_joins(step, state.nodes) for step in steps]
        self._create([writing.main_object(self.record, steps)])
        self._annotate({labels.UNLAUNCHED: None})

    def terminate(self) -> None:
        """Have Argo end its own pods. The jobs and searches that they have created go on."""
        self.cluster.patch(WORKFLOWS, self.workflow, {"spec": {"shutdown": "Terminate"}})

    def delete_workloads(self) -> None:
        if self._has_cron and not self.is_started_by_schedule:
            self.cluster.delete(CRON_WORKFLOWS, self.run)
        self.cluster.delete(WORKFLOWS, self.workflow)
        self.delete_children()

    def delete_children(self) -> None:
        """Delete the steps' Experiments and jobs by name, as the garbage collector can be slow."""
        step_plans = [KubernetesPlan.of(step.work.plan) for step in self.record.steps]
        job_plans = [plan for plan in step_plans if not runs_in_argo_pod(plan)]
        if any(map(uses_katib, job_plans)):
            self._delete_children_of_kind(EXPERIMENTS, f"{labels.SEARCH}={self.run}")
        for resource in {KINDS[plan.engine].resource for plan in job_plans}:
            self._delete_children_of_kind(resource, f"{labels.selector(self.run)},{labels.TRIAL}")

    def _delete_children_of_kind(self, resource: Resource, selector: str) -> None:
        for item in self.cluster.listing(resource, labelSelector=selector)["items"]:
            name = item["metadata"]["name"]
            if name.startswith(f"{self.workflow}-"):  # a schedule's other runs share the labels
                self.cluster.delete(resource, name)


def submit(home: Home, folder: RunFolder, record: Record) -> None:
    """Create the objects and send all data, as nothing may depend on this machine afterwards."""
    plan = ArgoPlan.of(record.plan)
    folder.mark_cleared()
    payload = Payload(home, folder, record, plan)
    run_objects = WorkflowObjects(reach(plan.target), folder, record, home.identity())
    with rolled_back_on_failure(folder, run_objects.remove):
        run_objects.create(payload.secret_data(), payload.large_bytes, is_listed=plan.cron is None)
        if payload.large:
            _upload(payload, run_objects)
            run_objects.launch(ARGO)


def discard(cluster: Cluster, home: Home, folder: RunFolder, record: Record) -> None:
    """Remove what is left of a pipeline, a schedule or one run of a schedule."""
    run_objects = WorkflowObjects(cluster, folder, record, home.identity())
    if run_objects.is_started_by_schedule:
        _discard_scheduled_run(run_objects)
    elif what_is_left := clear_away(run_objects, folder):
        warnings.warn(what_is_left, stacklevel=1)


def suspend(record: Record, is_paused: bool) -> None:
    """Pause or resume the CronWorkflow of a schedule, which is ours or one that we applied."""
    plan = KubernetesPlan.of(record.plan)
    name = plan.foreign.name if plan.foreign else record.name
    patched = reach(plan.target).patch(CRON_WORKFLOWS, name, {"spec": {"suspend": is_paused}})
    if not patched:
        message = f"The CronWorkflow {name} is no longer in the cluster."
        raise Error("no-such-schedule", message, "Schedule it again, or delete the schedule.")


def _upload(payload: Payload, run_objects: WorkflowObjects) -> None:
    """Send the data that is too large for the Secret."""
    try:
        remote_store = RemoteStore(run_objects, run_objects.pods)
        with remote_store.open(after(run_objects.plan.config.start_timeout)) as store:
            payload.send(store)
    except OSError as error:
        failure = launch_failure(error)
        raise Error(failure.code, failure.message, failure.hint) from None


def _discard_scheduled_run(run_objects: WorkflowObjects) -> None:
    """Remove a run's Workflow and its files. The rest belongs to its schedule."""
    run_objects.delete_workloads()
    if run_objects.annotations() is None:
        return
    run_folder = Paths(f"{run_objects.run}/{run_objects.workflow}").run
    remote_store = RemoteStore(run_objects, run_objects.pods)
    with contextlib.suppress(OSError), remote_store.open(after(_FILE_SERVER_SECONDS)) as store:
        store.remove(list(store.sizes(run_folder)))
