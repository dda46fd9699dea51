"""Follows a job that something else made. Its pods are all that there is to go by."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import time
from collections.abc import Iterator

from ....config.options import ARGO
from ....records.folder import Record, RunFolder
from ....records.plans import (
    PLACEHOLDER_REPLICA,
    KubernetesPlan,
)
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

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)  # anyone can write
MOST_REPLICAS = 2002

_ROLE = re.compile(r"[a-z0-9][a-z0-9-]{0,40}")
_LOG_SECONDS = 5  # for the last lines, from pods that may run on


def delete(cluster: Cluster, plan: KubernetesPlan) -> None:
    if plan.foreign and is_still_there(cluster, plan):
        # The runs of a schedule stay.
        keeps_parts = plan.applied == CRON_WORKFLOWS.kind
        cluster.delete(_resource(plan), plan.foreign.name, keeps_parts=keeps_parts)


def _resource(plan: KubernetesPlan) -> Resource:
    if plan.engine == ARGO:
        return CRON_WORKFLOWS if plan.applied == CRON_WORKFLOWS.kind else WORKFLOWS
    return EXPERIMENTS if plan.search else KINDS[plan.engine].resource


def fetch(cluster: Cluster, plan: KubernetesPlan) -> Object | None:
    """None if it has gone. Another job may have taken its name."""
    assert plan.foreign
    found = cluster.get(_resource(plan), plan.foreign.name)
    return found if found and found["metadata"]["uid"] == plan.foreign.uid else None


def is_still_there(cluster: Cluster, plan: KubernetesPlan) -> bool:
    return fetch(cluster, plan) is not None


def replicas_of(kind: WorkloadKind, workload: Object) -> list[ReplicaPlan]:
    return [
        ReplicaPlan(f"{role}-{index}", role, index)
        for role, count in kind.counts(workload).items()
        for index in range(min(count, MOST_REPLICAS))
    ]


def is_well_named(replica: ReplicaPlan) -> bool:
    """Its name goes into the names of files, and of the objects that Stop deletes."""
    role, index = replica.role, replica.index
    is_plain = _ROLE.fullmatch(role) and type(index) is int and 0 <= index <= MOST_REPLICAS
    return bool(is_plain and replica.name == f"{role}-{index}")


def plan_of_job(job: Object) -> Object:
    """The engine and the replicas of a Katib trial. A kind that we do not know has one worker."""
    with contextlib.suppress(*MALFORMED):
        kind = KIND_OF[job["kind"]]
        if (replicas := replicas_of(kind, job)) and all(map(is_well_named, replicas)):
            return {"engine": kind.name, "replicas": replicas}
    return {"engine": FALLBACK, "replicas": [PLACEHOLDER_REPLICA]}


def events_of(observation: Observation, report: Report) -> Iterator[Event]:
    for name, state in report.replicas.items():
        yield from observation.if_new(
            events.PodChanged(name, state.node, state.status, state.reason, state.restarts)
        )
    yield from observation.blocking_findings(report.blocking_findings)
    yield from observation.losses([loss for loss in report.losses if not loss[1].is_deleted], None)


def aftermath(report: Report) -> Iterator[Finding]:
    """What the status of a job that has ended does not say."""
    if report.lingering:
        gpus, names = sum(report.lingering.values()), wording.listed(list(report.lingering))
        message = f"The job has ended, but not {names}"
        message += f", with {wording.counted(gpus, 'GPU')}." if gpus else "."
        hint = (
            "Deleting the run frees that. Next time, set `runPolicy.cleanPodPolicy` to `Running`."
        )
        yield Finding("still-running", message, hint)
    deleted = [name for name, problem in report.losses if problem.is_deleted]
    cut = [
        n for n in deleted if n.startswith("worker") and report.replicas[n].status != "Succeeded"
    ]
    if report.ended is Status.SUCCEEDED and (cut := [n for n in cut if n not in report.lingering]):
        message = f"The job ended with its leader, before {wording.listed(cut)} had finished."
        hint = "The operator counts that as a success. `successPolicy: AllWorkers` waits for all."
        yield Finding("cut-short", message, hint)


def _outcome_of(report: Report) -> Event:
    failure = report.failure() if report.ended is Status.FAILED else None
    return events.OutcomeDecided(Outcome(failure, report.ended_at, stopped=not report.ended))


class ForeignExecution:
    outlives_recorder = True

    def __init__(self, folder: RunFolder, record: Record) -> None:
        self._folder, self._plan = folder, KubernetesPlan.of(record.plan)
        self._name = self._plan.foreign.name if self._plan.foreign else record.name
        self._observation = Observation(folder, record, KINDS[self._plan.engine], self._name)
        self._scalars: ScalarFollower | None = None
        self._timers, self._is_late = Timers(), after(float("inf"))
        self._is_ending = self._has_ruled = False

    def observe(self, event: Event) -> None:
        pass

    def read(self) -> Iterator[tuple[str, bytes]]:
        return self._observation.read()

    def advance(self) -> Iterator[Event]:
        observation = self._observation
        try:
            if not observation.followers:
                yield from self._start()
            elif observation.error:
                raise observation.error
            elif observation.is_current and not self._has_ruled:
                yield from self._follow(observation.report())
        except ClusterError as error:
            yield from observation.blocking_findings([out_of_touch(error)])
            time.sleep(1)

    def halt(self) -> Iterator[Event]:
        while self._must_free():
            try:
                self._free(Cluster(self._plan.target))
                break
            except ClusterError as error:
                yield from self._observation.blocking_findings([out_of_touch(error)])
                if not error.may_pass:  # it has not been stopped, and the next recorder follows it
                    self._folder.stop_file.unlink(missing_ok=True)
                    raise
                time.sleep(1)
        self._observation.close()
        if self._scalars:
            self._scalars.close()

    def release(self) -> None:
        self._observation.discard()

    def _must_free(self) -> bool:
        return self._folder.stop_file.exists() and not self._is_ending

    def _free(self, cluster: Cluster) -> None:
        """Stop suspends it, which frees its pods and leaves its owner the object."""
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
        observation = self._observation
        observation.start(cluster, own_source(cluster, pods, **workloads), None)
        if folder := self._plan.event_folder:
            self._scalars = ScalarFollower(
                cluster, observation.workload_state, observation.chief_log, folder
            )

    def _follow(self, report: Report) -> Iterator[Event]:
        observation = self._observation
        is_a_job = self._plan.engine == FALLBACK  # which may ask for more pods than we count
        if not is_a_job and all(s.status is Status.SUCCEEDED for s in report.replicas.values()):
            report.ended = report.ended or Status.SUCCEEDED  # its own status may never say so
        if self._timers.held("unattended", report.is_ignored and not is_a_job, IGNORED_SECONDS):
            report = dataclasses.replace(
                report, blocking_findings=[no_operator(observation.workload_state.kind)]
            )
        if report.workloads:
            yield from events_of(observation, report)
        if report.ended or not report.workloads:
            if not self._is_ending:
                self._is_ending, self._is_late = True, after(_LOG_SECONDS)
            if self._is_late() or all(f.is_done for f in observation.followers.values()):
                yield from self._rule(report)

    def _rule(self, report: Report) -> Iterator[Event]:
        for finding in aftermath(report) if report.ended else ():
            yield events.FindingAdded(finding)
        self._has_ruled = True
        self._observation.chief_log.add_event(_outcome_of(report))  # after all that it printed
