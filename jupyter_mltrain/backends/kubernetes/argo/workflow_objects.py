"""Creating and removing the objects of a pipeline or a schedule on Argo."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings

from ....config.options import ARGO, KATIB
from ....errors import Error
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import (
    ArgoPlan,
    KubernetesPlan,
)
from ....runtime.storage.layout import Paths
from .. import labels
from ..client.connection import Cluster, reach
from ..client.resources import CRON_WORKFLOWS, EXPERIMENTS, WORKFLOWS, Resource
from ..client.waiting import after
from ..jobs.collect_results import clear_away
from ..jobs.lifecycle import launch_failure, taken_back_on_failure
from ..objects.run_objects import RunObjects
from ..objects.workloads import KINDS
from ..storage.payload import Payload
from ..storage.remote_store import RemoteStore
from . import writing

_FILE_SERVER_SECONDS = 45


class WorkflowObjects(RunObjects):
    def __init__(self, cluster: Cluster, folder: RunFolder, record: Record, reader: str) -> None:
        plan = ArgoPlan.of(record.plan)
        super().__init__(
            cluster, dataclasses.replace(record, name=plan.owner or record.name), reader
        )
        self._folder, self.workflow = folder, plan.workflow or record.name

    def launch(self, engine: str) -> None:
        steps = [s for s in self.record.steps if self._folder.sent_bundle(s.key).exists()]
        self._create([writing.main_object(self.record, steps)])
        self._annotate({labels.UNLAUNCHED: None})

    def terminate(self) -> None:
        """Argo ends its own pods, but not the jobs and searches that they have created."""
        self.cluster.patch(WORKFLOWS, self.workflow, {"spec": {"shutdown": "Terminate"}})

    def delete_workloads(self) -> None:
        if ArgoPlan.of(self.record.plan).cron and self.workflow == self.run:
            self.cluster.delete(CRON_WORKFLOWS, self.run)
        self.cluster.delete(WORKFLOWS, self.workflow)
        self.delete_children()

    def delete_children(self) -> None:
        """By name, as the garbage collector can be slow."""
        plans = [KubernetesPlan.of(step.work.plan) for step in self.record.steps]
        made = [plan for plan in plans if not writing.is_pod(plan)]
        jobs = {KINDS[plan.engine].resource for plan in made}
        if any(plan.search and plan.search.engine == KATIB for plan in made):
            self._delete_named_after_it(EXPERIMENTS, f"{labels.SEARCH}={self.run}")
        for resource in jobs:
            self._delete_named_after_it(resource, f"{labels.selector(self.run)},{labels.TRIAL}")

    def _delete_named_after_it(self, resource: Resource, selector: str) -> None:
        for item in self.cluster.listing(resource, labelSelector=selector)["items"]:
            if item["metadata"]["name"].startswith(f"{self.workflow}-"):
                self.cluster.delete(resource, item["metadata"]["name"])


def submit(home: Home, folder: RunFolder, record: Record) -> None:
    """It sends large data too before it returns, as nothing may depend on this machine then."""
    plan = KubernetesPlan.of(record.plan)
    folder.mark_cleared()
    payload = Payload(home, folder, record, plan)
    target = WorkflowObjects(reach(plan.target), folder, record, home.identity())
    with taken_back_on_failure(folder, target.remove):
        is_listed = not ArgoPlan.of(record.plan).cron
        target.create(payload.secret_data(), payload.large_bytes, is_listed=is_listed)
        if payload.large:
            _send(payload, target)
            target.launch(ARGO)


def _send(payload: Payload, target: WorkflowObjects) -> None:
    try:
        with RemoteStore(target, target.pods).open(
            after(target.plan.config.start_timeout)
        ) as object_store:
            payload.send(object_store)
    except OSError as error:
        failure = launch_failure(error)
        raise Error(failure.code, failure.message, failure.hint) from None


def discard(cluster: Cluster, home: Home, folder: RunFolder, record: Record) -> None:
    target = WorkflowObjects(cluster, folder, record, home.identity())
    if target.workflow == target.run:
        if left := clear_away(target, folder):
            warnings.warn(left, stacklevel=1)
        return
    target.delete_workloads()  # the rest is its schedule's
    if target.annotations() is not None:
        remote_store = RemoteStore(target, target.pods)
        with (
            contextlib.suppress(OSError),
            remote_store.open(after(_FILE_SERVER_SECONDS)) as object_store,
        ):
            object_store.remove(
                list(object_store.sizes(Paths(f"{target.run}/{target.workflow}").run))
            )


def suspend(record: Record, is_paused: bool) -> None:
    changes = {"spec": {"suspend": is_paused}}
    plan = KubernetesPlan.of(record.plan)
    name = plan.foreign.name if plan.foreign else record.name
    if not reach(plan.target).patch(CRON_WORKFLOWS, name, changes):
        message = f"The CronWorkflow {name} is no longer in the cluster."
        raise Error("no-such-schedule", message, "Schedule it again, or delete the schedule.")
