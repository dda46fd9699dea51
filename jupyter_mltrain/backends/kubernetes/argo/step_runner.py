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
from ....records.plans import (
    ArgoPlan,
    KubernetesPlan,
    Plan,
)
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
from ..jobs import collect_results
from ..jobs.lifecycle import Lifecycle, cut_off_outcome
from ..monitoring.observation import out_of_touch
from ..monitoring.shared_watches import SharedWatches
from ..monitoring.workload_state import WorkloadState, is_file_server
from ..objects.workloads import FALLBACK, KINDS
from ..storage.payload import Payload
from ..storage.remote_store import RemoteStore
from . import status, writing
from .steps import STOPPED, Shared, StepExecution, StepTrialRunner
from .workflow_objects import WorkflowObjects

_IGNORED_SECONDS = 10.0  # its controller reacts to a new Workflow within one


class ArgoStepRunner(DirectStepRunner):
    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__(home, outlives_recorder=True)
        self._folder, self._record, self._plan = folder, record, ArgoPlan.of(record.plan)
        self.is_ready = self.starts_steps = False
        self._lifecycle, self._timers = Lifecycle(home, folder, record, self._deploy), Timers()
        self._run_objects: WorkflowObjects | None = None
        self._file_server = WorkloadState(KINDS[FALLBACK], self._plan.owner or record.name, [])
        self._workflow: Object | None = None
        self._endings: dict[str, Object] = {}  # the nodes that are over, by their pods' label
        self._is_incomplete = self._has_started = False

    def observe(self, event: Event) -> None:
        if isinstance(event, events.EngineChosen) and event.name == DIRECT:
            self.is_ready = self.starts_steps = True
            self.blocking_findings = []
        elif isinstance(event, events.FindingAdded) and event.finding.code == "not-fetched":
            self._is_incomplete = True
        elif isinstance(event, events.NodeChanged) and event.started:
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
        run, workflow = self._shared.run_objects.run, self._shared.run_objects.workflow
        return replace(
            KubernetesPlan.of(plan),
            workload=f"{workflow}-{key}",
            stored_as=layout.stored_as(run, workflow, key),
        )

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        if self.starts_steps:
            return super().execute(folder, record)
        return StepExecution(self._home, folder, record, self._shared)

    def trial_runner(self, folder: RunFolder, record: Record) -> TrialRunner:
        if self.starts_steps:
            return super().trial_runner(folder, record)
        return StepTrialRunner(self._home, record, self._shared)

    def close(self) -> None:
        with contextlib.suppress(ClusterError):  # `advance` says why
            if not (self.is_closed or self.starts_steps or self._lifecycle.was_cut_off):
                self._deploy().terminate()
                self._deploy().delete_children()
            self.is_closed = True

    def release(self, outcome: Outcome | None) -> None:
        if self.starts_steps:
            self._lifecycle.release(None, has_started=self._has_sent(), is_collected=True)
        elif not self._plan.owner:
            has_started = self._has_started or not self._lifecycle.is_owner or self._has_sent()
            self._lifecycle.release(
                outcome, has_started=has_started, is_collected=not self._is_incomplete
            )
        elif self.is_closed and self._folder.path.exists():  # it may have made one more
            with contextlib.suppress(Error):
                collect_results.insist(self._deploy().delete_children)

    def _has_sent(self) -> bool:
        """Whether its submit has put data in the store."""
        is_there = self._folder.path.exists()
        return is_there and bool(Payload(self._home, self._folder, self._record, self._plan).large)

    def _deploy(self) -> WorkflowObjects:
        parts = (self._folder, self._record, self._home.identity())
        return self._run_objects or WorkflowObjects(Cluster(self._plan.target), *parts)

    def _connect(self) -> WorkflowObjects:
        run_objects = self._deploy()
        ours = labels.selector(run_objects.run)
        shared_watches = SharedWatches(run_objects.cluster, ours, labelSelector=ours)
        file_server = shared_watches.source(f"{run_objects.run}-keeper", is_file_server)
        own = shared_watches.source(
            "", lambda item: item["metadata"]["name"] == run_objects.workflow
        )
        file_server(EVENTS, self._file_server.apply)
        self._watches = [file_server(PODS, self._file_server.apply), own(WORKFLOWS, self._note)]
        remote_store, is_owner = (
            RemoteStore(run_objects, self._file_server.pods),
            self._lifecycle.is_owner,
        )
        self._shared = Shared(run_objects, shared_watches, remote_store, self._ending_of, is_owner)
        self._run_objects = run_objects
        return run_objects

    def _note(self, change: str, workflow: Object) -> None:
        for node in (status.nodes_of(workflow) or {}).values():
            name = status.parameters(node, "inputs").get(writing.NAME)
            # The pods of a search have its name too, but only its DAG says when it is over.
            is_whole = not node.get("templateName", "").endswith("-best")
            if name and is_whole and status.status_of(workflow, node).is_final:
                self._endings.setdefault(name, node)
        self._workflow = None if change == "DELETED" else workflow

    def _ending_of(self, name: str) -> Outcome | None:
        """What stands if its pods have left no word. None while Argo is not done with it."""
        workflow, node = self._workflow, self._endings.get(name)
        if workflow is None or workflow["spec"].get("shutdown"):
            return STOPPED
        if node is None and not status.status_of(workflow).is_final:
            return None
        failed = (n for n in self._endings.values() if n.get("phase") == "Error")
        cause = node or next(failed, workflow["status"])
        return Outcome(status.failure_of(cause, "It" if node else "The Workflow"))

    def _advance(self, run_objects: WorkflowObjects) -> Iterator[Event]:
        for error in filter(None, (watch.error for watch in self._watches)):
            raise error
        if not all(watch.has_listed for watch in self._watches):
            return
        self.blocking_findings, workflow = (
            self._file_server.report().blocking_findings,
            self._workflow,
        )
        if self.is_ready or (workflow and workflow.get("status", {}).get("phase")):
            self.is_ready = True
        elif workflow is None:  # it is still being submitted from elsewhere, or it has gone
            if self._timers.every("looking", 0.5):
                is_to_come = labels.UNLAUNCHED in (run_objects.annotations() or {})
                self.is_ready = not (
                    is_to_come or run_objects.cluster.get(WORKFLOWS, run_objects.workflow)
                )
        elif self._timers.held("ignored", True, _IGNORED_SECONDS):
            yield from self._do_without_argo(run_objects)

    def _do_without_argo(self, run_objects: WorkflowObjects) -> Iterator[Event]:
        message = "Nothing has picked up the Workflow: Argo's controller is not running."
        if self._lifecycle.is_owner and not self._plan.is_forced:
            hint = (
                "The steps start while this machine is on. `--engine direct` goes straight to that."
            )
            collect_results.insist(run_objects.delete_workloads)
            yield events.FindingAdded(Finding("no-operator", message, hint))
            yield events.EngineChosen(name=DIRECT)
            return
        hint = "Tell your administrator, or use `--engine direct`, which needs none."
        self.blocking_findings.append(Finding("no-operator", message, hint))
        if self._timers.held("for good", self._lifecycle.is_owner, self._plan.config.start_timeout):
            yield events.OutcomeDecided(Outcome(Failure("no-operator", message, hint)))
