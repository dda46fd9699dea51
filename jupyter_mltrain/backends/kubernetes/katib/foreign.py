"""Follows an Experiment that we did not write. Only one that we applied is ever changed."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from ....records.folder import Record, RunFolder
from ....records.plans import KubernetesPlan
from ....runtime import events
from ....runtime.events import Event, Failure, Outcome, Status
from ....runtime.storage.layout import trial_key
from ...runners import Execution, Proposal, TrialRunner
from .. import labels
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import Object
from ..client.waiting import Timers
from ..jobs import foreign
from ..monitoring.observation import Observation, out_of_touch
from ..monitoring.shared_watches import SharedWatches
from ..objects.workloads import KINDS
from . import reading
from .experiment_state import EXPERIMENT_LABEL, TRIAL_LABEL, ExperimentState
from .following import ExperimentFollower
from .trial_state import KatibTrial

# How long to wait once a trial has ended.
_LOG_SECONDS = 5
_METRICS_SECONDS = 10  # those of a trial that was stopped early come late
_LONGEST_KEY = 20


class ForeignTrialRunner(TrialRunner):
    """Tells the recorder of the trials of a foreign Experiment, and of its end."""

    outlives_recorder = True

    def __init__(self, folder: RunFolder, record: Record) -> None:
        super().__init__()
        self.proposes = True
        self._folder = folder
        self._plan = KubernetesPlan.of(record.plan)
        self._katib: ExperimentFollower | None = None

    def advance(self) -> Iterator[Event]:
        try:
            katib = self._katib or self._connect()
            report = katib.report() if katib else None
        except ClusterError as error:
            self.blocking_findings = [out_of_touch(error)]
            time.sleep(1)
            return
        if katib is None:
            yield events.OutcomeDecided(Outcome(stopped=True))
        elif report:
            self.is_ready = True
            self.blocking_findings = katib.blocking_findings
            if report.is_over or not report.exists:
                failure = Failure.from_finding(report.failure) if report.failure else None
                self.outcome = Outcome(failure, report.finished, stopped=not report.exists)

    def proposals(self) -> list[tuple[str, Proposal]]:
        if self._katib is None:
            return []
        proposals = []
        for trial in self._katib.experiment_state.take_new():
            key = trial_key(trial.name)[-_LONGEST_KEY:].replace(".", "")
            plan = replace(self._plan, workload=trial.name, **foreign.plan_of_job(trial.job))
            point = reading.point_of(trial.assignments)
            proposals.append((key, Proposal(point, plan, trial.created, is_numbered=False)))
        return proposals

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        assert self._katib
        return ForeignTrialExecution(
            folder, record, self._cluster, self._shared_watches, self._katib.experiment_state
        )

    def close(self) -> None:
        # Katib has no way to stop a search but to delete it. Its trials are recorded here.
        with contextlib.suppress(ClusterError):  # `advance` says why
            if self._plan.applied and self._folder.stop_file.exists() and not self.is_closed:
                foreign.delete(Cluster(self._plan.target), self._plan)
            self.is_closed = True

    def _connect(self) -> ExperimentFollower | None:
        """Start following the Experiment. Return None if it is no longer there."""
        self._cluster = Cluster(self._plan.target)
        if self._plan.foreign and foreign.is_still_there(self._cluster, self._plan):
            name = self._plan.foreign.name
            self._shared_watches = SharedWatches(self._cluster, f"{EXPERIMENT_LABEL}={name}")
            self._katib = ExperimentFollower(self._cluster, name)
        return self._katib


class ForeignTrialExecution:
    """Follows one trial. Katib says how it ends, and its pods, while they last, say the rest."""

    outlives_recorder = True

    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        cluster: Cluster,
        shared_watches: SharedWatches,
        experiment_state: ExperimentState,
    ) -> None:
        plan = KubernetesPlan.of(record.plan)
        assert plan.trial
        self._folder = folder
        self._cluster = cluster
        self._experiment_state = experiment_state
        self._name = plan.workload or ""
        self._objective = plan.trial.objective
        self._is_applied = bool(plan.applied)
        self._timers = Timers()
        self._has_outcome = False
        self._observation = Observation(folder, record, KINDS[plan.engine], self._name)
        source = shared_watches.source(self._name, self._belongs_to_trial)
        self._observation.start(cluster, source, None)

    def observe(self, event: Event) -> None:
        pass

    def read(self) -> Iterator[tuple[str, bytes]]:
        return self._observation.read()

    def advance(self) -> Iterator[Event]:
        if self._has_outcome:
            return
        trial = self._experiment_state.trial(self._name)
        if trial is None:
            yield events.OutcomeDecided(Outcome(stopped=True))
            return
        if self._observation.is_current:
            report = self._observation.report()
            if report.workloads:
                yield from foreign.events_of(self._observation, report)
        if self._is_over(trial):
            yield from self._final_pod_events(trial)
            self._has_outcome = True
            # They go through the chief's log, so that they follow all that it printed.
            for event in trial.last_events(self._objective):
                self._observation.chief_log.add_event(event)

    def halt(self) -> Iterator[Event]:
        if self._is_applied and self._folder.stop_file.exists() and not self._has_outcome:
            # The job is made to fail, as deleting its Trial would hang the search.
            kind = self._observation.workload_state.kind
            with contextlib.suppress(ClusterError):
                self._cluster.patch(kind.resource, self._name, kind.expiry())
        self._observation.close()
        return iter(())

    def release(self) -> None:
        self._observation.discard()

    def _belongs_to_trial(self, item: Object) -> bool:
        return self._name in (labels.on(item, TRIAL_LABEL), item["metadata"]["name"])

    def _is_over(self, trial: KatibTrial) -> bool:
        """Tell whether the trial has ended, and its logs and metrics have come or are late."""
        has_ended = trial.final_condition is not None
        has_logs = self._observation.is_current and self._observation.has_read_all_logs
        lacks_metrics = trial.is_pruned and not trial.metrics
        seconds = _METRICS_SECONDS if lacks_metrics else _LOG_SECONDS
        is_late = self._timers.held("end", has_ended, seconds)
        return is_late or (has_ended and has_logs and not lacks_metrics)

    def _final_pod_events(self, trial: KatibTrial) -> Iterator[Event]:
        """Give each replica a final status, as Katib may have deleted its pod before we saw it."""
        status = Status.SUCCEEDED if trial.has_succeeded else Status.STOPPED
        for replica in self._observation.logs:
            event = events.PodChanged(replica, status=status)
            event.time = trial.created
            yield event
