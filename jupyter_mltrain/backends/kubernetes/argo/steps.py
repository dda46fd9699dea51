"""Follows one step of our Workflow, or one trial of such a step."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import KubernetesPlan
from ....runtime import events
from ....runtime.events import Event, Outcome
from .. import labels
from ..client.resources import PODS, Object
from ..client.watch import Source
from ..jobs.execution import WorkloadExecution
from ..monitoring.outcomes import OutcomeDecider
from ..monitoring.shared_watches import SharedWatches
from ..monitoring.workload_state import Report, WorkloadState
from ..objects.run_objects import RunObjects
from ..objects.workloads import KINDS
from ..searches.plans import is_katib_trial
from ..storage.remote_store import RemoteStore
from .templates import STEP_POD, runs_in_argo_pod
from .workflow_objects import WorkflowObjects

_OWN_OUTCOME_SECONDS = 3.0  # how long to wait for a pod's own outcome, once Argo is done with it


@dataclass
class WorkflowContext:
    """What a Workflow shares with its steps."""

    run_objects: WorkflowObjects
    shared_watches: SharedWatches
    remote_store: RemoteStore
    # Returns Argo's outcome for the step whose pods have this name in their label, once it has one.
    argo_outcome_of: Callable[[str], Outcome | None]
    is_owner: bool


class StepExecution(WorkloadExecution):
    """Follows a step or a trial that Argo launches."""

    def __init__(
        self, home: Home, folder: RunFolder, record: Record, workflow: WorkflowContext
    ) -> None:
        super().__init__(home, folder, record, is_owner=workflow.is_owner)
        self._workflow = workflow
        self._plan = replace(self._plan, fallback=None)
        self._workload = self._plan.workload or ""
        self._name_in_argo = self._workload
        if is_katib_trial(self._plan):  # Argo knows only its Experiment
            self._name_in_argo, _, _ = self._workload.rpartition("-")
        elif runs_in_argo_pod(self._plan):
            self._workload_state.kind = STEP_POD
            # If we gave up on the pod, Argo would make it again.
            self._decider = OutcomeDecider(self._plan, may_give_up=False)

    def _advance(self, report: Report) -> Iterator[Event]:
        has_objects = bool(report.workloads or self._workload_state.pods())
        argo_outcome = self._workflow.argo_outcome_of(self._name_in_argo)
        has_ended_silently = argo_outcome is not None and not self._reported_outcome
        seconds = _OWN_OUTCOME_SECONDS if has_objects else 0
        if self._timers.held("over", has_ended_silently, seconds):
            assert argo_outcome
            self._start_collecting(None if argo_outcome.stopped else argo_outcome)
        if has_objects or self._collection or self._reported_outcome or report.losses:
            yield from super()._advance(report)
        else:
            yield from self._observation.if_new(events.Waiting("Waiting for Argo to start it"))

    def _reach(self) -> tuple[RunObjects, Source, RemoteStore]:
        workflow_objects = self._workflow.run_objects
        shared_watches = self._workflow.shared_watches
        source = shared_watches.source(workflow_objects.workflow, self._belongs_to_step)
        step_objects = _StepObjects(workflow_objects, self._plan, self._workload_state)
        return step_objects, source, self._workflow.remote_store

    def _belongs_to_step(self, item: Object) -> bool:
        return labels.on(item, labels.TRIAL) == self._workload

    def _read_launch_state(self, run_objects: RunObjects) -> None:
        self._is_launched = True

    def _change_engine(self, run_objects: RunObjects, engine: str) -> Iterator[Event]:
        raise AssertionError("a step of a Workflow has no fallback")

    def _launch(self, run_objects: RunObjects) -> Iterator[Event]:
        raise AssertionError("Argo launches it")


class _StepObjects(RunObjects):
    """The pod or the job of one step. Its other objects are those of its Workflow."""

    def __init__(
        self, workflow: WorkflowObjects, plan: KubernetesPlan, workload_state: WorkloadState
    ) -> None:
        super().__init__(workflow.cluster, workflow.record, "")
        self.plan = plan
        self._workload_state = workload_state

    def delete_workloads(self) -> None:
        """End the step if it still runs. Argo must see one that has ended, to learn how it did."""
        report = self._workload_state.report()
        if report.ended or report.replicas[self.plan.chief.name].status.is_final:
            return
        if self._workload_state.kind is STEP_POD:
            for pod in self._workload_state.pods():
                self.cluster.delete(PODS, pod["metadata"]["name"])
        else:  # it is made to fail, as Katib would make a deleted job again
            kind = KINDS[self.plan.engine]
            self.cluster.patch(kind.resource, self.plan.workload or "", kind.expiry())
