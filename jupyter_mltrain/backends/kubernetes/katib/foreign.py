"""Follows an Experiment that we did not write. Only one that we applied is ever changed."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from ....records.folder import Record, RunFolder
from ....records.plans import (
    KubernetesPlan,
)
from ....runtime import events
from ....runtime.events import Event, Failure, Outcome, Status
from ....runtime.storage.layout import trial_key
from ...runners import Execution, Proposal, TrialRunner
from .. import labels
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.waiting import Timers
from ..jobs import foreign
from ..monitoring.observation import Observation, out_of_touch
from ..monitoring.shared_watches import SharedWatches
from ..objects.workloads import KINDS
from . import reading
from .experiment_state import EXPERIMENT_LABEL, TRIAL_LABEL, ExperimentState
from .following import Following

_LOG_SECONDS, _VALUES_SECONDS = 5, 10  # those of a trial that was stopped early come late


class ForeignTrialRunner(TrialRunner):
    outlives_recorder = True

    def __init__(self, folder: RunFolder, record: Record) -> None:
        super().__init__()
        self._folder = folder
        self._plan, self.proposes = KubernetesPlan.of(record.plan), True
        self._katib: Following | None = None

    def advance(self) -> Iterator[Event]:
        try:
            katib = self._katib or self._connect()
            report = katib and katib.report()
        except ClusterError as error:
            self.blocking_findings = [out_of_touch(error)]
            time.sleep(1)
            return
        if katib is None:
            yield events.OutcomeDecided(Outcome(stopped=True))
        elif report:
            self.is_ready, self.blocking_findings = True, katib.blocking_findings
            if report.is_over or not report.exists:
                failure = Failure.from_finding(report.failure) if report.failure else None
                self.outcome = Outcome(failure, report.finished, stopped=not report.exists)

    def proposals(self) -> list[tuple[str, Proposal]]:
        found = []
        for trial in self._katib.experiment_state.take_new() if self._katib else ():
            plan = replace(self._plan, workload=trial.name, **foreign.plan_of_job(trial.job))
            point = reading.point_of(trial.assignments)
            proposal = Proposal(point, plan, trial.created, is_numbered=False)
            found.append((trial_key(trial.name)[-20:].replace(".", ""), proposal))
        return found

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        assert self._katib
        return ForeignTrial(
            folder, record, self._cluster, self._shared_watches, self._katib.experiment_state
        )

    def close(self) -> None:
        """Katib has no way to stop a search but to delete it. Its trials are recorded here."""
        with contextlib.suppress(ClusterError):  # `advance` says why
            if self._plan.applied and self._folder.stop_file.exists() and not self.is_closed:
                foreign.delete(Cluster(self._plan.target), self._plan)
            self.is_closed = True

    def _connect(self) -> Following | None:
        """None if it is no longer there."""
        self._cluster = cluster = Cluster(self._plan.target)
        if self._plan.foreign and foreign.is_still_there(cluster, self._plan):
            name = self._plan.foreign.name
            self._shared_watches = SharedWatches(cluster, f"{EXPERIMENT_LABEL}={name}")
            self._katib = Following(cluster, name)
        return self._katib


class ForeignTrial:
    """Katib says how it ends. Its pods, while they last, say the rest."""

    outlives_recorder = True

    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        cluster: Cluster,
        shared_watches: SharedWatches,
        katib: ExperimentState,
    ) -> None:
        plan, self._katib, self._timers = KubernetesPlan.of(record.plan), katib, Timers()
        self._name = name = plan.workload or ""
        self._folder, self._cluster, self._is_ours = folder, cluster, bool(plan.applied)
        self._has_ruled = False
        assert plan.trial
        self._objective = plan.trial.objective
        self._observation = Observation(folder, record, KINDS[plan.engine], name)
        source = shared_watches.source(
            name, lambda item: name in (labels.on(item, TRIAL_LABEL), item["metadata"]["name"])
        )
        self._observation.start(cluster, source, None)

    def observe(self, event: Event) -> None:
        pass

    def read(self) -> Iterator[tuple[str, bytes]]:
        return self._observation.read()

    def advance(self) -> Iterator[Event]:
        observation, trial = self._observation, self._katib.trial(self._name)
        if self._has_ruled:
            return
        if trial is None:
            yield events.OutcomeDecided(Outcome(stopped=True))
            return
        if observation.is_current and (report := observation.report()).workloads:
            yield from foreign.events_of(observation, report)
        is_read = observation.is_current and all(f.is_done for f in observation.followers.values())
        lacks_values = trial.ending == "EarlyStopped" and not trial.metrics
        is_late = self._timers.held(
            "end", trial.ending, _VALUES_SECONDS if lacks_values else _LOG_SECONDS
        )
        if is_late or (trial.ending and is_read and not lacks_values):
            yield from self._as_it_ended(trial.ending == "Succeeded", trial.created)
            self._has_ruled = True
            for event in trial.last_events(self._objective):  # after all that it printed
                observation.chief_log.add_event(event)

    def halt(self) -> Iterator[Event]:
        if self._is_ours and self._folder.stop_file.exists() and not self._has_ruled:
            kind = self._observation.workload_state.kind
            with contextlib.suppress(ClusterError):  # deleting its Trial would hang the search
                self._cluster.patch(kind.resource, self._name, kind.expiry())
        self._observation.close()
        return iter(())

    def release(self) -> None:
        self._observation.discard()

    def _as_it_ended(self, has_succeeded: bool, started: float) -> Iterator[Event]:
        """Katib may have deleted its pods before we saw them."""
        for name in self._observation.logs:
            event = events.PodChanged(
                name, status=Status.SUCCEEDED if has_succeeded else Status.STOPPED
            )
            event.time = started
            yield event
