"""Follows a job that something else made. Its pods are all that there is to go by."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import time
from collections.abc import Iterator
from typing import Any

from ....config.options import ARGO
from ....records.folder import Record, RunFolder
from ....records.plans import PLACEHOLDER_REPLICA, KubernetesPlan
from ....runtime import events
from ....runtime.events import Event, Finding, Outcome, Status
from ....runtime.job_config import ReplicaPlan
from ....views import wording
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import CRON_WORKFLOWS, EXPERIMENTS, WORKFLOWS, Object, Resource
from ..client.waiting import Timers, after
from ..client.watch import own_source
from ..monitoring.observation import IGNORED_SECONDS, Observation, no_operator, out_of_touch
from ..monitoring.scalars import ScalarFollower
from ..monitoring.workload_state import Report
from ..objects.workloads import FALLBACK, KIND_OF, KINDS, WorkloadKind
from .base import ObservedExecution

# What reading an object can raise, as anyone in the namespace may have written it.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
MOST_REPLICAS = 2002

_ROLE = re.compile(r"[a-z0-9][a-z0-9-]{0,40}")
_LOG_SECONDS = 5  # for the last lines, from pods that may run on


class ForeignExecution(ObservedExecution):
    """Reports on the pods of a foreign job, and ends the run when its workload ends or goes."""

    _pause_seconds = 1.0

    def __init__(self, folder: RunFolder, record: Record) -> None:
        plan = KubernetesPlan.of(record.plan)
        name = plan.foreign.name if plan.foreign else record.name
        super().__init__(Observation(folder, record, KINDS[plan.engine], name))
        self._folder = folder
        self._plan = plan
        self._name = name
        self._timers = Timers()
        self._scalars: ScalarFollower | None = None
        self._is_ending = False  # the workload has ended or gone, and its logs are being read
        self._are_logs_late = after(float("inf"))
        self._has_outcome = False

    def observe(self, event: Event) -> None:
        pass

    def halt(self) -> Iterator[Event]:
        while self._must_free():
            try:
                self._free(Cluster(self._plan.target))
                break
            except ClusterError as error:
                yield from self._observation.blocking_findings([out_of_touch(error)])
                if not error.is_transient:
                    # The job has not been stopped, so the next recorder goes on following it.
                    self._folder.stop_file.unlink(missing_ok=True)
                    raise
                time.sleep(self._pause_seconds)
        self._observation.close()
        if self._scalars:
            self._scalars.close()

    def _must_free(self) -> bool:
        """Tell whether halting has to free the job's pods."""
        return self._folder.stop_file.exists() and not self._is_ending

    def _free(self, cluster: Cluster) -> None:
        """Suspend the workload, which frees its pods and leaves its owner the object."""
        if is_still_there(cluster, self._plan):
            kind = self._observation.workload_state.kind
            cluster.patch(kind.resource, self._name, kind.suspension())

    def _start(self) -> Iterator[Event]:
        cluster = Cluster(self._plan.target)
        if is_still_there(cluster, self._plan):
            pods = f"{self._observation.workload_state.kind.pod_label}={self._name}"
            self._watch(cluster, pods, fieldSelector=f"metadata.name={self._name}")
        else:
            yield events.OutcomeDecided(Outcome(stopped=True))

    def _watch(self, cluster: Cluster, pods: str, **workloads: str) -> None:
        """Start observing the pods and the workloads that these selectors find."""
        observation = self._observation
        observation.start(cluster, own_source(cluster, pods, **workloads), None)
        if folder := self._plan.event_folder:
            self._scalars = ScalarFollower(
                cluster, observation.workload_state, observation.chief_log, folder
            )

    def _advance(self, report: Report) -> Iterator[Event]:
        if not self._has_outcome:
            yield from self._follow(report)

    def _follow(self, report: Report) -> Iterator[Event]:
        """Report on the pods. Once the workload is over and its logs are in, end the run."""
        observation = self._observation
        has_operator = self._plan.engine != FALLBACK
        # An operator's status may never report success, so its pods decide. Those of a plain Job
        # do not, as it may ask for more pods than we count.
        if has_operator and _have_all_succeeded(report):
            report.ended = report.ended or Status.SUCCEEDED
        if self._timers.held("unattended", has_operator and report.is_ignored, IGNORED_SECONDS):
            finding = no_operator(observation.workload_state.kind)
            report = dataclasses.replace(report, blocking_findings=[finding])
        if report.workloads:
            yield from events_of(observation, report)
        is_over = report.ended is not None or not report.workloads
        if not is_over:
            return
        if not self._is_ending:
            self._is_ending = True
            self._are_logs_late = after(_LOG_SECONDS)
        if self._are_logs_late() or observation.has_read_all_logs:
            yield from self._end_run(report)

    def _end_run(self, report: Report) -> Iterator[Event]:
        """End the run as its workload ended, or as stopped if that has gone."""
        if report.ended:
            for finding in findings_after_end(report):
                yield events.FindingAdded(finding)
        self._has_outcome = True
        failure = report.failure() if report.ended is Status.FAILED else None
        outcome = Outcome(failure, report.ended_at, stopped=report.ended is None)
        # It goes through the chief's log, so that it follows all that the job printed.
        self._observation.chief_log.add_event(events.OutcomeDecided(outcome))


def events_of(observation: Observation, report: Report) -> Iterator[Event]:
    """Yield what is new in a report on a foreign job."""
    for name, state in report.replicas.items():
        event = events.PodChanged(name, state.node, state.status, state.reason, state.restarts)
        yield from observation.if_new(event)
    yield from observation.blocking_findings(report.blocking_findings)
    losses = [(name, problem) for name, problem in report.losses if not problem.is_deleted]
    yield from observation.losses(losses, None)


def findings_after_end(report: Report) -> Iterator[Finding]:
    """Yield what the status of a job that has ended does not say."""
    if report.lingering:
        gpus = sum(report.lingering.values())
        message = f"The job has ended, but not {wording.listed(list(report.lingering))}"
        message += f", with {wording.counted(gpus, 'GPU')}." if gpus else "."
        hint = (
            "Delete the run to free them. Next time, set `runPolicy.cleanPodPolicy` to `Running`."
        )
        yield Finding("still-running", message, hint)
    workers = _workers_cut_short(report)
    if workers and report.ended is Status.SUCCEEDED:
        message = f"The job ended with its chief, before {wording.listed(workers)} had finished."
        hint = "The operator counts that as a success. `successPolicy: AllWorkers` waits for all."
        yield Finding("cut-short", message, hint)


def _workers_cut_short(report: Report) -> list[str]:
    """Return the workers whose pods were deleted before they had succeeded."""
    return [
        name
        for name, problem in report.losses
        if problem.is_deleted
        and name.startswith("worker")
        and report.replicas[name].status is not Status.SUCCEEDED
        and name not in report.lingering
    ]


def _have_all_succeeded(report: Report) -> bool:
    return all(state.status is Status.SUCCEEDED for state in report.replicas.values())


# The object of any foreign run: a job, an Experiment, a Workflow or a CronWorkflow.


def fetch(cluster: Cluster, plan: KubernetesPlan) -> Object | None:
    """Return a foreign run's object, or None if it has gone. Another may have taken its name."""
    assert plan.foreign
    found = cluster.get(_resource_of(plan), plan.foreign.name)
    if found and found["metadata"]["uid"] == plan.foreign.uid:
        return found
    return None


def is_still_there(cluster: Cluster, plan: KubernetesPlan) -> bool:
    return fetch(cluster, plan) is not None


def delete(cluster: Cluster, plan: KubernetesPlan) -> None:
    """Delete a foreign run's object, if it is still there. The runs of a schedule stay."""
    if plan.foreign and is_still_there(cluster, plan):
        is_schedule = plan.applied == CRON_WORKFLOWS.kind
        cluster.delete(_resource_of(plan), plan.foreign.name, keeps_parts=is_schedule)


def _resource_of(plan: KubernetesPlan) -> Resource:
    if plan.engine == ARGO:
        return CRON_WORKFLOWS if plan.applied == CRON_WORKFLOWS.kind else WORKFLOWS
    return EXPERIMENTS if plan.search else KINDS[plan.engine].resource


def replicas_of(kind: WorkloadKind, workload: Object) -> list[ReplicaPlan]:
    """Return the replicas that a workload asks for, with the chief first."""
    return [
        ReplicaPlan(f"{role}-{index}", role, index)
        for role, count in kind.counts(workload).items()
        for index in range(min(count, MOST_REPLICAS))
    ]


def are_well_named(replicas: list[ReplicaPlan]) -> bool:
    """Tell whether there are replicas, and all their names are safe.

    The names go into those of files, and of the objects that Stop deletes.
    """
    return bool(replicas) and all(map(_is_well_named, replicas))


def _is_well_named(replica: ReplicaPlan) -> bool:
    return (
        _ROLE.fullmatch(replica.role) is not None
        and 0 <= replica.index <= MOST_REPLICAS
        and replica.name == f"{replica.role}-{replica.index}"
    )


def plan_of_job(job: Object) -> dict[str, Any]:
    """Return the `engine` and the `replicas` for the plan of a Katib trial with this job.

    A kind of job that we do not know has one worker.
    """
    with contextlib.suppress(*MALFORMED):
        kind = KIND_OF[job["kind"]]
        replicas = replicas_of(kind, job)
        if are_well_named(replicas):
            return {"engine": kind.name, "replicas": replicas}
    return {"engine": FALLBACK, "replicas": [PLACEHOLDER_REPLICA]}
