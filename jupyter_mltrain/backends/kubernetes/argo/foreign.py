"""Follows a Workflow that something else made, such as a run of Kubeflow Pipelines."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import KubernetesPlan, Plan
from ....records.steps import Node
from ....runtime import events
from ....runtime.events import Event, Failure, Finding, Outcome, Status
from ...runners import Execution, StepRunner
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import PODS, WORKFLOWS, Object
from ..client.waiting import Timers
from ..jobs import foreign
from ..monitoring.diagnosis import ARGO_LABEL
from ..monitoring.observation import Observation, out_of_touch
from ..monitoring.shared_watches import SharedWatches
from . import graph, status
from .templates import STEP_POD

_LOG_SECONDS = 5  # for the last lines of a step that has ended
_READ_SECONDS = 0.2  # between two readings of the graph


class ForeignStepRunner(StepRunner):
    """Tells the recorder of the steps of a foreign Workflow, and of its end."""

    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__(home, outlives_recorder=True)
        self.is_ready = False
        self.starts_steps = False
        self._folder = folder
        self._plan = KubernetesPlan.of(record.plan)
        assert self._plan.foreign
        self._name = self._plan.foreign.name
        self._timers = Timers()
        self._shared_watches: SharedWatches | None = None
        self._workflow: Object | None = None
        self._pods: dict[str, Object] = {}  # by uid
        self._has_changed = True  # since `_nodes` were read
        self._nodes: dict[str, Node] = {}
        self._recorded_keys: set[str] = set()
        self._recorded_findings: list[Finding] = []

    def observe(self, event: Event) -> None:
        match event:
            case events.NodeChanged():
                self._recorded_keys.add(event.key)
            case events.NodeRemoved():
                self._recorded_keys.discard(event.key)

    def advance(self) -> Iterator[Event]:
        try:
            if self._shared_watches is None and not self._connect():
                yield events.OutcomeDecided(Outcome(stopped=True))
                return
            for watch in self._watches:
                if watch_error := watch.error:
                    raise watch_error
            if all(watch.has_listed for watch in self._watches):
                yield from self._read_workflow()
        except ClusterError as error:
            self.blocking_findings = [out_of_touch(error)]
            self._has_changed = True
            time.sleep(1)
        if self.blocking_findings != self._recorded_findings:
            self._recorded_findings = self.blocking_findings
            yield events.BlockingFindingsChanged(list(self.blocking_findings))

    def plan_for(self, key: str, plan: Plan) -> Plan:
        return replace(KubernetesPlan.of(plan), workload=self._nodes[key].origin)

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        assert self._shared_watches
        node_name = KubernetesPlan.of(record.plan).workload or ""

        def belongs_to_step(item: Object) -> bool:
            return graph.node_name_of(item) == node_name

        def current_node() -> Node | None:
            return self._nodes.get(graph.key_of(node_name)) if self._workflow else None

        observation = Observation(folder, record, STEP_POD, self._name)
        source = self._shared_watches.source(self._name, belongs_to_step)
        observation.start(self._cluster, source, None)
        return _ForeignStepExecution(observation, current_node)

    def close(self) -> None:
        try:
            cluster = Cluster(self._plan.target)
            if foreign.is_still_there(cluster, self._plan):
                cluster.patch(WORKFLOWS, self._name, {"spec": {"shutdown": "Stop"}})
            self.is_closed = True
        except ClusterError as error:
            if not error.is_transient:  # it has not been stopped, and the next recorder follows it
                self._folder.stop_file.unlink()
                raise

    def _connect(self) -> bool:
        """Start watching the Workflow and its pods. Return False if it is no longer there."""
        self._cluster = Cluster(self._plan.target)
        if not foreign.is_still_there(self._cluster, self._plan):
            return False
        self._shared_watches = SharedWatches(
            self._cluster, f"{ARGO_LABEL}={self._name}", fieldSelector=f"metadata.name={self._name}"
        )
        subscribe = self._shared_watches.source(self._name, lambda item: True)
        self._watches = [subscribe(PODS, self._apply), subscribe(WORKFLOWS, self._apply)]
        return True

    def _apply(self, change: str, item: Object) -> None:
        """Take in one change that a watch has seen."""
        if item["kind"] == WORKFLOWS.kind:
            self._workflow = None if change == "DELETED" else item
        elif change == "DELETED":
            self._pods.pop(item["metadata"]["uid"], None)
        else:
            self._pods[item["metadata"]["uid"]] = item
        self._has_changed = True

    def _read_workflow(self) -> Iterator[Event]:
        """Yield what has changed in the Workflow, and set the outcome once it has ended."""
        workflow = self._workflow
        if workflow is None:
            self.outcome = Outcome(stopped=True)
            self.is_ready = True
            return
        if self._timers.held("ignored", not workflow.get("status"), status.IGNORED_SECONDS):
            finding = Finding("no-operator", status.NO_CONTROLLER, "Tell your administrator.")
            self.blocking_findings = [finding]
        if not self._has_changed or not self._timers.every("reading", _READ_SECONDS):
            return
        self._has_changed = False
        previous_nodes = self._nodes
        self._nodes = graph.read(workflow, list(self._pods.values()))
        self.blocking_findings = list(_blocking_findings(workflow, self._nodes))
        yield from self._node_events(previous_nodes)
        self.outcome = outcome_of(workflow, self._nodes)
        self.is_ready = True
        if self.outcome:
            for finding in left_running(workflow):
                yield events.FindingAdded(finding)

    def _node_events(self, previous_nodes: dict[str, Node]) -> Iterator[Event]:
        for key in self._recorded_keys - self._nodes.keys():
            yield events.NodeRemoved(key)
        for key, node in self._nodes.items():
            if node != previous_nodes.get(key):
                fields = dict(vars(node))
                del fields["has_run"]  # only the recorder knows whether the step has a folder
                yield events.NodeChanged(**fields)


class _ForeignStepExecution:
    """Follows one step. Argo says how it ends, and its pods, while they last, give its log."""

    outlives_recorder = True

    def __init__(self, observation: Observation, current_node: Callable[[], Node | None]) -> None:
        self._observation = observation
        self._current_node = current_node
        self._timers = Timers()

    def observe(self, event: Event) -> None:
        pass

    def read(self) -> Iterator[tuple[str, bytes]]:
        return self._observation.read()

    def advance(self) -> Iterator[Event]:
        observation = self._observation
        node = self._current_node()
        if node is None:
            yield events.OutcomeDecided(Outcome(stopped=True))
            return
        replica = next(iter(observation.logs))
        event = events.PodChanged(replica, status=node.status)
        if node.started:
            event.time = node.started
        yield from observation.if_new(event)
        has_logs = observation.is_current and observation.has_read_all_logs
        is_late = self._timers.held("end", node.status.is_final, _LOG_SECONDS)
        if is_late or (node.status.is_final and has_logs):
            is_stopped = node.status is Status.STOPPED
            yield events.OutcomeDecided(Outcome(node.failure, node.finished, stopped=is_stopped))

    def halt(self) -> Iterator[Event]:
        self._observation.close()
        return iter(())

    def release(self) -> None:
        self._observation.discard()


def outcome_of(workflow: Object, nodes: dict[str, Node]) -> Outcome | None:
    """Return how a Workflow has ended, or None if it has not."""
    workflow_status = status.status_of(workflow)
    if not workflow_status.is_final:
        return None
    failure = _failure_of(workflow, nodes) if workflow_status is Status.FAILED else None
    finished = status.time_of(workflow["status"], "finishedAt")
    return Outcome(failure, finished, stopped=workflow_status is Status.STOPPED)


def left_running(workflow: Object) -> Iterator[Finding]:
    """Yield a finding for each stopped step that had created an object, which goes on."""
    creating_templates = {
        template["name"]
        for template in workflow["spec"].get("templates") or ()
        if template.get("resource", {}).get("action") == "create"
    }
    for node in (status.nodes_of(workflow) or {}).values():
        creates_object = node.get("templateName") in creating_templates
        if creates_object and status.status_of(workflow, node) is Status.STOPPED:
            message = f"Argo has stopped `{node['displayName']}`, but not what that step created."
            hint = (
                "If the step has `setOwnerReference`, deleting the run deletes that too. "
                "Otherwise delete it with `kubectl`."
            )
            yield Finding("still-running", message, hint)


def _failure_of(workflow: Object, nodes: dict[str, Node]) -> Failure:
    """Return the failure of the first step to fail, or else that of the Workflow itself."""
    latest_first = sorted(nodes.values(), key=lambda node: node.finished or 0, reverse=True)
    for node in reversed(latest_first):
        if node.failure:
            return replace(node.failure, message=f"The step `{node.title}` failed: {node.reason}")
    return status.failure_of(workflow["status"], "The Workflow")


def _blocking_findings(workflow: Object, nodes: dict[str, Node]) -> Iterator[Finding]:
    """Yield what holds up the Workflow's steps, or hides them from us."""
    if status.nodes_of(workflow) is None:
        message = (
            "Argo stores this Workflow's steps in its own database, so only those that have a "
            "pod are shown."
        )
        yield Finding("nodes-offloaded", message, "Argo's own page has all of them.")
    for node in nodes.values():
        if node.failure and node.status is Status.PENDING:
            yield Finding(node.failure.code, f"In `{node.title}`: {node.reason}", node.failure.hint)
