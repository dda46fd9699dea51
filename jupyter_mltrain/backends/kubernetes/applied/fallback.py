"""Runs a spec's job, or the trials of its search, where its operator or Katib does not."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from ....errors import Error
from ....manifests import kinds, searches
from ....manifests.collector import Collector
from ....manifests.document import Document
from ....records import locks
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import (
    KubernetesPlan,
)
from ....runtime import events
from ....runtime.bundle import Bundle
from ....runtime.events import Event, Outcome, Status
from ....runtime.execution import commands
from ....runtime.spaces import Point
from ...runners import Execution, TrialRunner
from .. import labels
from ..client.connection import Cluster, reach
from ..client.resources import JOBS, Object
from ..jobs.foreign import ForeignExecution
from ..jobs.lifecycle import cut_off_outcome, launch_failure, taken_back_on_failure
from ..monitoring.observation import IGNORED_SECONDS, no_operator
from ..monitoring.workload_state import Report
from ..objects.pod_template import merge
from ..objects.supporting import Planned
from ..objects.workloads import FALLBACK, KIND_OF, KINDS
from . import plain_jobs


def planned(spec: Object, engine: str, run: str, name: str, point: Point) -> list[Planned]:
    """The objects of a job, or of one trial of a search."""
    root, job = Document(spec).root, spec
    if spec["kind"] == kinds.EXPERIMENT:
        job = commands.for_trial(
            searches.with_parameters(kinds.job_of(root).value, root), name, point
        )
        _put_first(job, root["spec"]["trialTemplate"]["primaryContainerName"].text)
        job = plain_jobs.as_trial(job, Collector.of(root["spec"]))
    if (kind := KIND_OF[job["kind"]]).name != engine:
        return plain_jobs.written(job, run, name)
    metadata = {"name": name, "labels": plain_jobs.marks_of(run, name)}
    return [(kind.resource, merge(job, {"metadata": metadata}))]


def _put_first(job: Object, primary: str) -> None:
    """On its own, a Job does not say which of its containers trains."""
    for role in kinds.roles_of(Document(job).root):
        (role.pod["containers"].value or []).sort(key=lambda each: each.get("name") != primary)


def submit(home: Home, folder: RunFolder, record: Record) -> None:
    if record.search:
        return
    cluster, own = reach(KubernetesPlan.of(record.plan).target), _Objects(home, folder, record)
    with taken_back_on_failure(folder, lambda: own.delete(cluster, FALLBACK)):
        own.create(cluster, FALLBACK)


def discard(cluster: Cluster, folder: RunFolder, record: Record) -> None:
    """Its recorder has removed all, unless that was cut off."""
    selector = labels.selector(record.name)
    for resource in {JOBS, KINDS[record.plan.engine].resource}:
        for item in cluster.listing(resource, labelSelector=selector)["items"]:
            cluster.delete(resource, item["metadata"]["name"])


class _Objects:
    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        self._spec = Bundle.read(folder.bundle_file).load_program(home.blobs).objects[0]
        trial = record.plan.trial
        self._about = (
            (trial.search_name, record.name, trial.point)
            if trial
            else (record.name, record.name, {})
        )
        job = kinds.job_of(Document(self._spec).root)
        self.kind, self.waits_for_all = job["kind"].text, kinds.waits_for_all(job)

    def create(self, cluster: Cluster, engine: str) -> None:
        """A Service belongs to the first Job, and so never outlives them all."""
        *others, (resource, first) = reversed(planned(self._spec, engine, *self._about))
        jobs = [cluster.create(*each) for each in others] if others else []
        for owner in filter(None, jobs[-1:]):
            facts = {key: owner["metadata"][key] for key in ("name", "uid")}
            first["metadata"]["ownerReferences"] = [
                {"apiVersion": "batch/v1", "kind": "Job", **facts}
            ]
        cluster.create(resource, first)

    def delete(self, cluster: Cluster, engine: str) -> None:
        for resource, body in planned(self._spec, engine, *self._about):
            cluster.delete(resource, body["metadata"]["name"])


class AppliedTrialRunner(TrialRunner):
    outlives_recorder = True

    def __init__(self, home: Home) -> None:
        super().__init__()
        self._home, self.is_ready, self._ignored = home, True, set[str]()

    def advance(self) -> Iterator[Event]:
        return iter(())

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        return AppliedExecution(self._home, folder, record, self._ignored)


class AppliedExecution(ForeignExecution):
    """Unlike an operator, it removes the pods at the end. Their logs are here by then."""

    def __init__(
        self, home: Home, folder: RunFolder, record: Record, ignored: set[str] | None = None
    ) -> None:
        """A trial is told the engines that have turned out to have nothing behind them."""
        super().__init__(folder, record)
        self._objects = _Objects(home, folder, record)
        self._is_trial, self._ignored = (
            ignored is not None,
            ignored if ignored is not None else set(),
        )
        self._launched_as = None if self._is_trial else FALLBACK
        self._is_own_kind = self._objects.kind == kinds.JOB

    def observe(self, event: Event) -> None:
        if isinstance(event, events.WorkloadLaunched):
            self._launched_as = event.engine

    def _must_free(self) -> bool:
        return self._folder.path.exists()

    def _free(self, cluster: Cluster) -> None:
        self._objects.delete(cluster, self._launched_as or self._engine)
        self._folder.mark_cleared()

    @property
    def _engine(self) -> str:
        return FALLBACK if self._plan.engine in self._ignored else self._plan.engine

    def _start(self) -> Iterator[Event]:
        cluster = Cluster(self._plan.target)
        if not self._is_trial:
            with locks.holding(self._folder.submit_lock):
                is_whole = self._folder.submitted_file.exists()
            if not is_whole:
                yield cut_off_outcome()
                return
        if self._launched_as is None:
            try:
                self._objects.create(cluster, engine := self._engine)
            except Error as error:
                yield events.OutcomeDecided(Outcome(launch_failure(error)))
                return
            yield events.WorkloadLaunched(engine=engine)
        kind = self._observation.workload_state.kind = KINDS[self._launched_as or FALLBACK]
        ours = f"{labels.TRIAL}={self._name}"
        is_plain = kind.name == FALLBACK and not self._is_own_kind
        yield events.EngineChosen(name=kind.name)
        self._watch(
            cluster, ours if is_plain else f"{kind.pod_label}={self._name}", labelSelector=ours
        )

    def _follow(self, report: Report) -> Iterator[Event]:
        if self._timers.held(
            "ignored", report.is_ignored and self._launched_as != FALLBACK, IGNORED_SECONDS
        ):
            yield from self._do_without_operator()
            return
        if self._launched_as == FALLBACK and not self._is_own_kind:
            report = self._as_an_operator_ends_it(report)
        yield from super()._follow(report)

    def _as_an_operator_ends_it(self, report: Report) -> Report:
        states = list(report.replicas.items())
        awaited = (
            [s for n, s in states if n.startswith("worker")]
            if self._objects.waits_for_all
            else [states[0][1]]
        )
        if all(state.status is Status.SUCCEEDED for state in awaited):
            return dataclasses.replace(report, ended=Status.SUCCEEDED)
        is_whole = report.workloads == len(states)
        return (
            report
            if is_whole or report.ended is Status.FAILED
            else dataclasses.replace(report, ended=None, workloads=0)
        )

    def _rule(self, report: Report) -> Iterator[Event]:
        return super()._rule(dataclasses.replace(report, lingering={}))

    def _do_without_operator(self) -> Iterator[Event]:
        kind = self._observation.workload_state.kind
        yield events.FindingAdded(no_operator(kind, "It runs as plain Jobs."))
        self._ignored.add(kind.name)
        yield events.WorkloadLaunched(engine=None)
        self._objects.delete(Cluster(self._plan.target), kind.name)
        self._observation.close()
        self._observation.followers.clear()
