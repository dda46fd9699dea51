"""Runs a spec's job, or the trials of its search, where its operator or Katib does not."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....errors import Error
from ....manifests import kinds
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import KubernetesPlan
from ....runtime import events
from ....runtime.events import Event, Outcome, Status
from ...runners import Execution, TrialRunner
from .. import labels
from ..client.connection import Cluster, reach
from ..client.resources import JOBS
from ..jobs.foreign import ForeignExecution
from ..jobs.lifecycle import (
    cut_off_outcome,
    launch_failure,
    rolled_back_on_failure,
    submit_was_cut_off,
)
from ..monitoring.observation import IGNORED_SECONDS, no_operator
from ..monitoring.workload_state import Report
from ..objects.workloads import FALLBACK, KINDS
from .fallback_objects import FallbackObjects


def submit(home: Home, folder: RunFolder, record: Record) -> None:
    """Create the plain Jobs of a job. A search has no objects but those of its trials."""
    if record.search:
        return
    cluster = reach(KubernetesPlan.of(record.plan).target)
    objects = FallbackObjects(home, folder, record)
    with rolled_back_on_failure(folder, lambda: objects.delete(cluster, FALLBACK)):
        objects.create(cluster, FALLBACK)


def discard(cluster: Cluster, record: Record) -> None:
    """Delete the run's workloads. Its recorder has done so, unless it was cut off."""
    selector = labels.selector(record.name)
    for resource in {JOBS, KINDS[record.plan.engine].resource}:
        for workload in cluster.listing(resource, labelSelector=selector)["items"]:
            cluster.delete(resource, workload["metadata"]["name"])


class AppliedTrialRunner(TrialRunner):
    """Runs the trials of a user's Experiment at the points that Optuna chooses."""

    outlives_recorder = True

    def __init__(self, home: Home) -> None:
        super().__init__()
        self.is_ready = True
        self._home = home
        self._kinds_without_operator: set[str] = set()

    def advance(self) -> Iterator[Event]:
        return iter(())

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        return AppliedExecution(self._home, folder, record, self._kinds_without_operator)


class AppliedExecution(ForeignExecution):
    """Follows a spec's job, or launches and follows one trial.

    Unlike an operator, it removes the pods at the end. Their logs are here by then.
    """

    def __init__(
        self,
        home: Home,
        folder: RunFolder,
        record: Record,
        kinds_without_operator: set[str] | None = None,
    ) -> None:
        """Only a trial is given `kinds_without_operator`, which all trials of a search add to."""
        super().__init__(folder, record)
        self._objects = FallbackObjects(home, folder, record)
        self._is_trial = kinds_without_operator is not None
        if kinds_without_operator is None:
            kinds_without_operator = set()
        self._kinds_without_operator = kinds_without_operator
        # The kind of its workload. That of a job was created when it was submitted.
        self._launched_as = None if self._is_trial else FALLBACK

    def observe(self, event: Event) -> None:
        if isinstance(event, events.WorkloadLaunched):
            self._launched_as = event.engine

    @property
    def _kind_to_launch(self) -> str:
        if self._plan.engine in self._kinds_without_operator:
            return FALLBACK
        return self._plan.engine

    def _is_split_into_jobs(self, kind_name: str | None) -> bool:
        """Tell whether this kind of workload means a Job for each replica, not the spec's own."""
        return kind_name == FALLBACK and self._objects.job_kind != kinds.JOB

    def _must_free(self) -> bool:
        return self._folder.path.exists()

    def _free(self, cluster: Cluster) -> None:
        self._objects.delete(cluster, self._launched_as or self._kind_to_launch)
        self._folder.mark_cleared()

    def _start(self) -> Iterator[Event]:
        cluster = Cluster(self._plan.target)
        if not self._is_trial and submit_was_cut_off(self._folder):
            yield cut_off_outcome()
            return
        if self._launched_as is None:
            kind_name = self._kind_to_launch
            try:
                self._objects.create(cluster, kind_name)
            except Error as error:
                yield events.OutcomeDecided(Outcome(launch_failure(error)))
                return
            yield events.WorkloadLaunched(kind_name)
        kind = KINDS[self._launched_as or FALLBACK]
        self._observation.workload_state.kind = kind
        yield events.EngineChosen(kind.name)
        pod_label = labels.TRIAL if self._is_split_into_jobs(kind.name) else kind.pod_label
        workloads = f"{labels.TRIAL}={self._name}"
        self._watch(cluster, f"{pod_label}={self._name}", labelSelector=workloads)

    def _follow(self, report: Report) -> Iterator[Event]:
        lacks_operator = report.is_ignored and self._launched_as != FALLBACK
        if self._timers.held("ignored", lacks_operator, IGNORED_SECONDS):
            yield from self._do_without_operator()
            return
        if self._is_split_into_jobs(self._launched_as):
            report = self._apply_success_policy(report)
        yield from super()._follow(report)

    def _apply_success_policy(self, report: Report) -> Report:
        """Return a report on the replicas' Jobs that ends as the operator would end the job."""
        replicas = report.replicas
        if self._objects.waits_for_all_workers:
            awaited = [state for name, state in replicas.items() if name.startswith("worker")]
        else:
            awaited = [replicas[self._plan.chief.name]]
        if all(state.status is Status.SUCCEEDED for state in awaited):
            return replace(report, ended=Status.SUCCEEDED)
        has_all_jobs = report.workloads == len(replicas)
        if has_all_jobs or report.ended is Status.FAILED:
            return report
        return replace(report, ended=None, workloads=0)  # deleting one Job stops the whole

    def _end_run(self, report: Report) -> Iterator[Event]:
        return super()._end_run(replace(report, lingering={}))  # those pods are about to be removed

    def _do_without_operator(self) -> Iterator[Event]:
        """Delete the workload that nothing picks up, so that `_start` launches plain Jobs."""
        kind = self._observation.workload_state.kind
        yield events.FindingAdded(no_operator(kind, "It runs as plain Jobs."))
        self._kinds_without_operator.add(kind.name)
        yield events.WorkloadLaunched(None)
        self._objects.delete(Cluster(self._plan.target), kind.name)
        self._observation.close()
        self._observation.followers.clear()
