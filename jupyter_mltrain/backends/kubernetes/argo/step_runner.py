"""Follows our Workflow. Argo starts the steps, and they report as any job's replicas do."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from ....config.options import DIRECT
from ....errors import Error
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import ArgoPlan, KubernetesPlan, Plan
from ....runtime import events
from ....runtime.events import Event, Failure, Finding, Outcome
from ....runtime.storage import layout
from ...direct import DirectStepRunner
from ...runners import Execution, TrialRunner
from .. import labels
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import EVENTS, PODS, WORKFLOWS, Object
from ..client.waiting import Timers
from ..jobs.lifecycle import Lifecycle, cut_off_outcome
from ..jobs.retrying import insist
from ..monitoring.observation import out_of_touch
from ..monitoring.shared_watches import SharedWatches
from ..monitoring.workload_state import WorkloadState, is_file_server
from ..objects.workloads import FALLBACK, KINDS
from ..storage.payload import Payload
from ..storage.remote_store import RemoteStore
from . import status, templates
from .steps import StepExecution, WorkflowContext
from .trial_runner import StepTrialRunner
from .workflow_objects import WorkflowObjects


class ArgoStepRunner(DirectStepRunner):
    """Follows the steps that Argo starts, and starts them itself if Argo turns out not to run."""

    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__(home, outlives_recorder=True)
        self.is_ready = False
        self.starts_steps = False
        self._folder = folder
        self._record = record
        self._plan = ArgoPlan.of(record.plan)
        self._lifecycle = Lifecycle(home, folder, record, self._get_objects)
        self._timers = Timers()
        self._run_objects: WorkflowObjects | None = None
        self._file_server = WorkloadState(KINDS[FALLBACK], self._plan.owner or record.name, [])
        self._workflow: Object | None = None
        self._ended_nodes: dict[str, Object] = {}  # by the name in their pods' label
        self._has_started = False  # any of its steps
        self._lacks_results = False

    def observe(self, event: Event) -> None:
        match event:
            case events.EngineChosen() if event.name == DIRECT:
                self.is_ready = True
                self.starts_steps = True
                self.blocking_findings = []
            case events.FindingAdded(finding=Finding(code="not-fetched")):
                self._lacks_results = True
            case events.NodeChanged() if event.started:
                self._has_started = True

    def advance(self) -> Iterator[Event]:
        if self.starts_steps:
            return
        if self._lifecycle.was_cut_off:
            yield cut_off_outcome()
            return
        try:
            yield from self._advance(self._run_objects or self._connect())
        except ClusterError as error:
            self.blocking_findings = [out_of_touch(error)]
            time.sleep(0.5)

    def plan_for(self, key: str, plan: Plan) -> Plan:
        if self.starts_steps:
            return plan
        run_objects = self._context.run_objects
        return replace(
            KubernetesPlan.of(plan),
            workload=f"{run_objects.workflow}-{key}",
            name_in_store=layout.stored_as(run_objects.run, run_objects.workflow, key),
        )

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        if self.starts_steps:
            return super().execute(folder, record)
        return StepExecution(self._home, folder, record, self._context)

    def trial_runner(self, folder: RunFolder, record: Record) -> TrialRunner:
        if self.starts_steps:
            return super().trial_runner(folder, record)
        return StepTrialRunner(self._home, record, self._context)

    def close(self) -> None:
        has_workflow = not self.starts_steps and not self._lifecycle.was_cut_off
        with contextlib.suppress(ClusterError):  # `advance` says why
            if has_workflow and not self.is_closed:
                run_objects = self._get_objects()
                run_objects.terminate()
                run_objects.delete_children()
            self.is_closed = True

    def release(self, outcome: Outcome | None) -> None:
        lifecycle = self._lifecycle
        if self.starts_steps:
            lifecycle.release(None, has_started=self._has_data_in_store(), is_collected=True)
        elif not self._plan.owner:
            has_started = self._has_started or not lifecycle.is_owner or self._has_data_in_store()
            is_collected = not self._lacks_results
            lifecycle.release(outcome, has_started=has_started, is_collected=is_collected)
        elif self.is_closed and self._folder.path.exists():
            # The objects are its schedule's, but Argo may have made one more job as it stopped.
            with contextlib.suppress(Error):
                insist(self._get_objects().delete_children)

    def _has_data_in_store(self) -> bool:
        """Tell whether submitting the pipeline has put data in the store."""
        if not self._folder.path.exists():
            return False
        return bool(Payload(self._home, self._folder, self._record, self._plan).large)

    def _get_objects(self) -> WorkflowObjects:
        reader = self._home.identity()
        if self._run_objects:
            return self._run_objects
        return WorkflowObjects(Cluster(self._plan.target), self._folder, self._record, reader)

    def _connect(self) -> WorkflowObjects:
        """Watch the Workflow and the file server, and set up what the steps share."""
        run_objects = self._get_objects()

        def is_our_workflow(item: Object) -> bool:
            return bool(item["metadata"]["name"] == run_objects.workflow)

        selector = labels.selector(run_objects.run)
        shared_watches = SharedWatches(run_objects.cluster, selector, labelSelector=selector)
        file_server_name = labels.file_server_name(run_objects.run)
        watch_file_server = shared_watches.source(file_server_name, is_file_server)
        watch_workflow = shared_watches.source("", is_our_workflow)
        watch_file_server(EVENTS, self._file_server.apply)
        self._watches = [
            watch_file_server(PODS, self._file_server.apply),
            watch_workflow(WORKFLOWS, self._on_workflow),
        ]
        self._context = WorkflowContext(
            run_objects=run_objects,
            shared_watches=shared_watches,
            remote_store=RemoteStore(run_objects, self._file_server.pods),
            argo_outcome_of=self._argo_outcome_of,
            is_owner=self._lifecycle.is_owner,
        )
        self._run_objects = run_objects
        return run_objects

    def _on_workflow(self, change: str, workflow: Object) -> None:
        """Keep the Workflow as the watch has seen it, and the nodes of steps that have ended."""
        for node in (status.nodes_of(workflow) or {}).values():
            name = status.parameters(node, "inputs").get(templates.NAME)
            # This pod has its search's name too, but only the search's DAG says when that is over.
            picks_best = node.get("templateName", "").endswith(templates.BEST_TRIAL_SUFFIX)
            if name and not picks_best and status.status_of(workflow, node).is_final:
                self._ended_nodes.setdefault(name, node)
        self._workflow = None if change == "DELETED" else workflow

    def _argo_outcome_of(self, name: str) -> Outcome | None:
        """Return a step's outcome if its pods report none, or None until Argo is done with it."""
        workflow = self._workflow
        node = self._ended_nodes.get(name)
        if workflow is None or workflow["spec"].get("shutdown"):
            return Outcome(stopped=True)
        if node:
            return Outcome(status.failure_of(node, "It"))
        if not status.status_of(workflow).is_final:
            return None
        ended_nodes = list(self._ended_nodes.values())  # a copy, as the watch's thread adds to them
        errors = (each for each in ended_nodes if each.get("phase") == "Error")
        cause = next(errors, workflow["status"])
        return Outcome(status.failure_of(cause, "The Workflow"))

    def _advance(self, run_objects: WorkflowObjects) -> Iterator[Event]:
        """Get ready to follow the steps, once Argo has picked up the Workflow or it has gone."""
        for watch in self._watches:
            if error := watch.error:
                raise error
        if not all(watch.has_listed for watch in self._watches):
            return
        self.blocking_findings = self._file_server.report().blocking_findings
        if self.is_ready:
            return
        workflow = self._workflow
        if workflow is None:
            if self._timers.every("looking", 0.5):
                self.is_ready = _has_workflow_gone(run_objects)
        elif workflow.get("status", {}).get("phase"):
            self.is_ready = True
        elif self._timers.held("ignored", True, status.IGNORED_SECONDS):
            yield from self._do_without_argo(run_objects)

    def _do_without_argo(self, run_objects: WorkflowObjects) -> Iterator[Event]:
        """Start the steps ourselves if we may. Otherwise say what is wrong, and fail in the end."""
        if self._lifecycle.is_owner and not self._plan.is_forced:
            hint = (
                "This machine starts the steps instead, so it must stay on. Add `--engine "
                "direct` to do that without waiting for Argo."
            )
            insist(run_objects.delete_workloads)
            yield events.FindingAdded(Finding("no-operator", status.NO_CONTROLLER, hint))
            yield events.EngineChosen(DIRECT)
            return
        hint = "Tell your administrator, or use `--engine direct`, which needs no Argo."
        finding = Finding("no-operator", status.NO_CONTROLLER, hint)
        self.blocking_findings.append(finding)
        if self._timers.held("for good", self._lifecycle.is_owner, self._plan.config.start_timeout):
            yield events.OutcomeDecided(Outcome(Failure.from_finding(finding)))


def _has_workflow_gone(run_objects: WorkflowObjects) -> bool:
    """Tell whether a Workflow that the watch lacks has gone, and is not still to come."""
    is_being_submitted = labels.UNLAUNCHED in (run_objects.annotations() or {})
    if is_being_submitted:
        return False
    return not run_objects.cluster.get(WORKFLOWS, run_objects.workflow)
