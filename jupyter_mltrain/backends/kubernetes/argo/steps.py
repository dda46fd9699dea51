"""Follows one step of our Workflow, or the trials of one."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ....config.options import KATIB
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import (
    KubernetesPlan,
)
from ....runtime import events
from ....runtime.events import Event, Outcome
from ....runtime.storage import layout
from ...runners import Execution, Proposal, TrialRunner
from .. import labels
from ..client.resources import PODS, Object
from ..client.watch import Source
from ..jobs.execution import WorkloadExecution
from ..monitoring.outcomes import OutcomeDecider
from ..monitoring.shared_watches import SharedWatches
from ..monitoring.workload_state import Report, WorkloadState
from ..objects.run_objects import RunObjects
from ..objects.workloads import KINDS
from ..searches import plans
from ..searches.index import Entry, Index
from ..storage.remote_store import RemoteStore
from . import writing
from .workflow_objects import WorkflowObjects

STOPPED = Outcome(stopped=True)

_LAST_WORD_SECONDS = 3.0
_KEY = re.compile(r"[a-z0-9]{1,20}")


@dataclass
class Shared:
    """What a Workflow's steps have from it."""

    run_objects: WorkflowObjects
    shared_watches: SharedWatches
    remote_store: RemoteStore
    ending_of: Callable[[str], Outcome | None]  # by the name in its pods' label
    is_owner: bool


class _StepObjects(RunObjects):
    def __init__(
        self, whole: WorkflowObjects, plan: KubernetesPlan, workload_state: WorkloadState
    ) -> None:
        super().__init__(whole.cluster, whole.record, "")
        self.plan, self._workload_state = plan, workload_state

    def delete_workloads(self) -> None:
        """Only what still runs: Argo must see a step that has ended, to learn how it did."""
        report, plan = self._workload_state.report(), self.plan
        if report.ended or report.replicas[plan.chief.name].status.is_final:
            return
        if writing.is_pod(plan) and self._workload_state.kind is writing.POD:
            for pod in self._workload_state.pods():
                self.cluster.delete(PODS, pod["metadata"]["name"])
        else:  # it is made to fail, as Katib would make a deleted job again
            kind = KINDS[plan.engine]
            self.cluster.patch(kind.resource, plan.workload or "", kind.expiry())


class StepExecution(WorkloadExecution):
    """Also of a trial."""

    def __init__(self, home: Home, folder: RunFolder, record: Record, shared: Shared) -> None:
        super().__init__(home, folder, record, is_owner=shared.is_owner)
        self._shared, self._name = shared, self._plan.workload or ""
        self._plan = replace(self._plan, fallback=None)
        is_katibs = record.plan.trial is not None and not plans.is_ours(record.plan.trial.key)
        if writing.is_pod(self._plan) and not is_katibs:
            self._workload_state.kind = writing.POD
            self._decider = OutcomeDecider(
                self._plan, may_give_up=False
            )  # Argo would make the pod again
        self._whole = self._name.rpartition("-")[0] if is_katibs else self._name

    def _advance(self, report: Report) -> Iterator[Event]:
        is_there, ending = (
            report.workloads or self._workload_state.pods(),
            self._shared.ending_of(self._whole),
        )
        patience = _LAST_WORD_SECONDS if is_there else 0
        if self._timers.held("over", ending and not self._heard, patience):
            self._settle(None if ending is STOPPED else ending)
        if is_there or self._settling or self._heard or report.losses:
            yield from super()._advance(report)
        else:
            yield from self._observation.if_new(events.Waiting("Waiting for Argo to start it"))

    def _reach(self) -> tuple[RunObjects, Source, RemoteStore]:
        shared, name = self._shared, self._name
        source = shared.shared_watches.source(
            shared.run_objects.workflow, lambda item: labels.on(item, labels.TRIAL) == name
        )
        return (
            _StepObjects(shared.run_objects, self._plan, self._workload_state),
            source,
            shared.remote_store,
        )

    def _learn(self, run_objects: RunObjects) -> None:
        self._is_launched = True

    def _change_engine(self, run_objects: RunObjects, engine: str) -> Iterator[Event]:
        raise AssertionError("a step of a Workflow has no fallback")

    def _launch(self, run_objects: RunObjects) -> Iterator[Event]:
        raise AssertionError("Argo launches it")


class StepTrialRunner(TrialRunner):
    """Trials are known by their pods, and by the store's index once those have gone."""

    outlives_recorder = True

    def __init__(self, home: Home, record: Record, shared: Shared) -> None:
        super().__init__()
        self._home, self._shared, self._plan = home, shared, KubernetesPlan.of(record.plan)
        self._search, self._name = plans.search_of(self._plan), self._plan.workload or ""
        self.is_ready = self.proposes = True
        self._seen: list[Entry] = []
        self._index: Index | None = None
        self._over_since = 0.0
        self._pods = shared.shared_watches.source("", self._is_of_a_trial)(PODS, self._note)

    def advance(self) -> Iterator[Event]:
        if ending := self._shared.ending_of(self._name):
            if not self._index:
                self._over_since = time.monotonic()
                self._index = Index(self._shared.remote_store, self._plan.stored_as or "")
            if self._index.is_whole_as_of > self._over_since:
                self.outcome = Outcome(stopped=ending is STOPPED)
        return iter(())

    def proposals(self) -> list[tuple[str, Proposal]]:
        entries = [self._seen.pop(0) for _ in range(len(self._seen))]
        found = []
        for moment, workload, point in [*entries, *(self._index.take_new() if self._index else ())]:
            key = layout.trial_key(workload)
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                if _KEY.fullmatch(key) and self._search.space.holds(point):
                    plan = plans.of_trial(self._plan, f"{self._name}-{key}", point)
                    is_numbered = self._search.engine != KATIB and key.isdigit()
                    found.append((key, Proposal(point, plan, moment, is_numbered)))
        return found

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        return StepExecution(self._home, folder, record, self._shared)

    def release(self, outcome: Outcome | None) -> None:
        self._pods.close()
        if self._index:
            self._index.is_closed = True

    def _is_of_a_trial(self, pod: Object) -> bool:
        return (labels.on(pod, labels.TRIAL) or "").rpartition("-")[0] == self._name

    def _note(self, change: str, pod: Object) -> None:
        containers = pod["spec"]["containers"]
        env = {v["name"]: v.get("value", "") for c in containers for v in c.get("env", ())}
        with contextlib.suppress(LookupError, ValueError):
            point = self._search.space.read(env[layout.POINT].split())
            self._seen.append((time.time(), env[layout.TRIAL], point))
