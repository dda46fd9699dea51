"""Finds the trials of a search that is a step of our Workflow."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Iterator

from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import KubernetesPlan
from ....runtime.events import Event, Outcome
from ....runtime.storage import layout
from ...runners import Execution, Proposal, TrialRunner
from .. import labels
from ..client.resources import PODS, Object
from ..searches import plans
from ..searches.index import TrialIndex
from ..searches.plans import StartedTrial
from .steps import StepExecution, WorkflowContext


class StepTrialRunner(TrialRunner):
    """Learns of a step's trials from their pods, and from the store's index once those are gone."""

    outlives_recorder = True

    def __init__(self, home: Home, record: Record, workflow: WorkflowContext) -> None:
        super().__init__()
        self.is_ready = True
        self.proposes = True
        self._home = home
        self._workflow = workflow
        self._plan = KubernetesPlan.of(record.plan)
        self._space = plans.search_of(self._plan).space
        self._name = self._plan.workload or ""
        self._seen_in_pods: collections.deque[StartedTrial] = collections.deque()
        self._index: TrialIndex | None = None
        self._ended_since = 0.0
        subscribe = workflow.shared_watches.source("", self._belongs_to_a_trial)
        self._pod_watch = subscribe(PODS, self._on_pod)

    def advance(self) -> Iterator[Event]:
        argo_outcome = self._workflow.argo_outcome_of(self._name)
        if argo_outcome:
            if self._index is None:
                self._ended_since = time.monotonic()
                self._index = TrialIndex(
                    self._workflow.remote_store, self._plan.name_in_store or ""
                )
            if self._index.complete_as_of > self._ended_since:
                self.outcome = Outcome(stopped=argo_outcome.stopped)
        return iter(())

    def proposals(self) -> list[tuple[str, Proposal]]:
        proposals = []
        for trial in self._take_started_trials():
            key = trial.key
            if key is None:
                continue
            is_numbered = key.isdigit() and not plans.uses_katib(self._plan)
            proposal = trial.proposal(self._plan, f"{self._name}-{key}", is_numbered=is_numbered)
            if proposal:
                proposals.append((key, proposal))
        return proposals

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        return StepExecution(self._home, folder, record, self._workflow)

    def release(self, outcome: Outcome | None) -> None:
        self._pod_watch.close()
        if self._index:
            self._index.close()

    def _take_started_trials(self) -> list[StartedTrial]:
        """Return the trials that the pods or the index have named since the last call."""
        started = [self._seen_in_pods.popleft() for _ in range(len(self._seen_in_pods))]
        if self._index:
            started += self._index.take_new()
        return started

    def _belongs_to_a_trial(self, pod: Object) -> bool:
        workload = labels.on(pod, labels.TRIAL) or ""
        search_name, _, _ = workload.rpartition("-")
        return search_name == self._name

    def _on_pod(self, change: str, pod: Object) -> None:
        """Read a trial's name and point from the variables of its pod."""
        env = {
            variable["name"]: variable.get("value", "")
            for container in pod["spec"]["containers"]
            for variable in container.get("env", ())
        }
        with contextlib.suppress(LookupError, ValueError):
            point = self._space.read(env[layout.POINT].split())
            self._seen_in_pods.append(StartedTrial(time.time(), env[layout.TRIAL], point))
