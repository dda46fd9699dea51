"""Follows a Workflow that something else made, such as a run of Kubeflow Pipelines."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import (
    KubernetesPlan,
    Plan,
)
from ....records.steps import Node
from ....runtime import events
from ....runtime.events import Event, Finding, Outcome, Status
from ...runners import Execution, StepRunner
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import PODS, WORKFLOWS, Object
from ..client.waiting import Timers
from ..jobs import foreign
from ..monitoring.diagnosis import ARGO_LABEL
from ..monitoring.observation import Observation, out_of_touch
from ..monitoring.shared_watches import SharedWatches
from . import graph, status, writing

_LOG_SECONDS, _IGNORED_SECONDS, _READ_SECONDS = 5, 10, 0.2


def ending(workflow: Object, nodes: dict[str, Node]) -> Outcome | None:
    whole, state = workflow.get("status", {}), status.status_of(workflow)
    if not state.is_final:
        return None
    failure = status.failure_of(whole, "The Workflow") if state is Status.FAILED else None
    for node in sorted(nodes.values(), key=lambda node: node.finished or 0, reverse=True):
        if failure and node.failure:  # the first to fail is the last to be taken
            message = f"The step `{node.title}` failed: {node.reason}"
            failure = replace(node.failure, message=message)
    return Outcome(failure, status.time_of(whole, "finishedAt"), stopped=state is Status.STOPPED)


def left_running(workflow: Object) -> Iterator[Finding]:
    templates = workflow["spec"].get("templates") or ()
    makers = {t["name"] for t in templates if t.get("resource", {}).get("action") == "create"}
    for node in (status.nodes_of(workflow) or {}).values():
        if (
            node.get("templateName") in makers
            and status.status_of(workflow, node) is Status.STOPPED
        ):
            message = f"Argo has stopped `{node['displayName']}`, but not what that step created."
            hint = "With `setOwnerReference`, it goes when the run is deleted. Or use `kubectl`."
            yield Finding("still-running", message, hint)


class ForeignStepRunner(StepRunner):
    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__(home, outlives_recorder=True)
        self._folder, self._plan, self._timers = folder, KubernetesPlan.of(record.plan), Timers()
        assert self._plan.foreign
        self._name = self._plan.foreign.name
        self.is_ready = self.starts_steps = False
        self._shared_watches: SharedWatches | None = None
        self._workflow: Object | None = None
        self._pods: dict[str, Object] = {}
        self._nodes: dict[str, Node] = {}
        self._recorded: set[str] = set()
        self._said: list[Finding] = []
        self._has_changed = True

    def observe(self, event: Event) -> None:
        if isinstance(event, events.NodeChanged):
            self._recorded.add(event.key)
        elif isinstance(event, events.NodeRemoved):
            self._recorded.discard(event.key)

    def advance(self) -> Iterator[Event]:
        try:
            if not (self._shared_watches or self._connect()):
                yield events.OutcomeDecided(Outcome(stopped=True))
                return
            for error in filter(None, (watch.error for watch in self._watches)):
                raise error
            if all(watch.has_listed for watch in self._watches):
                yield from self._read()
        except ClusterError as error:
            self.blocking_findings, self._has_changed = [out_of_touch(error)], True
            time.sleep(1)
        if self.blocking_findings != self._said:
            self._said = self.blocking_findings
            yield events.BlockingFindingsChanged(list(self._said))

    def plan_for(self, key: str, plan: Plan) -> Plan:
        return replace(KubernetesPlan.of(plan), workload=self._nodes[key].origin)

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        assert self._shared_watches
        name = KubernetesPlan.of(record.plan).workload or ""
        observation = Observation(folder, record, writing.POD, self._name)

        def is_its_own(item: Object) -> bool:
            return (
                graph.step_of(item["metadata"].get("annotations", {}).get(graph.NODE_NAME, ""))
                == name
            )

        observation.start(self._cluster, self._shared_watches.source(self._name, is_its_own), None)
        return _ForeignStep(
            observation, lambda: self._nodes.get(graph.key_of(name)) if self._workflow else None
        )

    def close(self) -> None:
        try:
            if foreign.is_still_there(cluster := Cluster(self._plan.target), self._plan):
                cluster.patch(WORKFLOWS, self._name, {"spec": {"shutdown": "Stop"}})
            self.is_closed = True
        except ClusterError as error:
            if not error.may_pass:  # it has not been stopped, and the next recorder follows it
                self._folder.stop_file.unlink()
                raise

    def _connect(self) -> bool:
        self._cluster = cluster = Cluster(self._plan.target)
        if foreign.is_still_there(cluster, self._plan):
            by_name = f"metadata.name={self._name}"
            self._shared_watches = SharedWatches(
                cluster, f"{ARGO_LABEL}={self._name}", fieldSelector=by_name
            )
            source = self._shared_watches.source(self._name, lambda item: True)
            self._watches = [source(PODS, self._note), source(WORKFLOWS, self._note)]
        return bool(self._shared_watches)

    def _note(self, change: str, item: Object) -> None:
        if item["kind"] == WORKFLOWS.kind:
            self._workflow = None if change == "DELETED" else item
        elif change == "DELETED":
            self._pods.pop(item["metadata"]["uid"], None)
        else:
            self._pods[item["metadata"]["uid"]] = item
        self._has_changed = True

    def _read(self) -> Iterator[Event]:
        workflow = self._workflow
        if workflow is None:
            self.outcome, self.is_ready = (
                Outcome(stopped=True),
                True,
            )
            return
        if self._timers.held("ignored", not workflow.get("status"), _IGNORED_SECONDS):
            message = "Nothing has picked up the Workflow: Argo's controller is not running."
            self.blocking_findings = [Finding("no-operator", message, "Tell your administrator.")]
        if not (self._has_changed and self._timers.every("reading", _READ_SECONDS)):
            return
        self._has_changed = False
        before, nodes = self._nodes, graph.read(workflow, list(self._pods.values()))
        self._nodes, self.blocking_findings = nodes, list(_blocking_findings(workflow, nodes))
        for key in self._recorded - nodes.keys():
            yield events.NodeRemoved(key)
        for node in (node for key, node in nodes.items() if node != before.get(key)):
            facts = vars(node)
            yield events.NodeChanged(**{name: facts[name] for name in facts.keys() - {"has_run"}})
        self.outcome, self.is_ready = ending(workflow, nodes), True
        for finding in left_running(workflow) if self.outcome else ():
            yield events.FindingAdded(finding)


def _blocking_findings(workflow: Object, nodes: dict[str, Node]) -> Iterator[Finding]:
    if status.nodes_of(workflow) is None:
        message = (
            "Argo keeps this Workflow's nodes out of reach, so its steps are told by their pods."
        )
        yield Finding("nodes-offloaded", message, "Argo's own page has all of them.")
    for node in nodes.values():
        if node.failure and node.status is Status.PENDING:
            yield Finding(node.failure.code, f"In `{node.title}`: {node.reason}", node.failure.hint)


class _ForeignStep:
    """Argo says how it ends. Its pods, while they last, give its log."""

    outlives_recorder = True

    def __init__(self, observation: Observation, node: Callable[[], Node | None]) -> None:
        self._observation, self._node, self._timers = observation, node, Timers()

    def observe(self, event: Event) -> None:
        pass

    def read(self) -> Iterator[tuple[str, bytes]]:
        return self._observation.read()

    def advance(self) -> Iterator[Event]:
        observation, node = self._observation, self._node()
        if node is None:
            yield events.OutcomeDecided(Outcome(stopped=True))
            return
        change = events.PodChanged(next(iter(observation.logs)), status=node.status)
        change.time = node.started or change.time
        yield from observation.if_new(change)
        is_read = observation.is_current and all(f.is_done for f in observation.followers.values())
        is_late = self._timers.held("end", node.status.is_final, _LOG_SECONDS)
        if is_late or (node.status.is_final and is_read):
            is_stopped = node.status is Status.STOPPED
            yield events.OutcomeDecided(Outcome(node.failure, node.finished, stopped=is_stopped))

    def halt(self) -> Iterator[Event]:
        self._observation.close()
        return iter(())

    def release(self) -> None:
        self._observation.discard()
