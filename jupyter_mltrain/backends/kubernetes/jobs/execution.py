"""Follows one of our workloads in a cluster. It needs none of this to go on, or to end."""

from __future__ import annotations

import abc
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future

from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import (
    KubernetesPlan,
)
from ....runtime import events
from ....runtime.events import Event, Finding, Outcome, Status
from ..client.kubeconfig import ClusterError
from ..client.waiting import Timers, in_background
from ..client.watch import Source
from ..monitoring.observation import IGNORED_SECONDS, Observation, no_operator, out_of_touch
from ..monitoring.outcomes import OutcomeDecider, is_vague, sharpened
from ..monitoring.workload_state import Report
from ..objects.run_objects import RunObjects
from ..objects.workloads import KINDS
from ..storage.remote_store import RemoteStore
from . import collect_results
from .collect_results import ResultCollector

_GOES_ON = "The job goes on while it has retries left."


class WorkloadExecution(abc.ABC):
    """What a job and a trial have in common."""

    outlives_recorder = True

    def __init__(self, home: Home, folder: RunFolder, record: Record, *, is_owner: bool) -> None:
        self._home, self._folder, self._record = home, folder, record
        self._plan, self._is_owner = KubernetesPlan.of(record.plan), is_owner
        kind, name = KINDS[self._plan.engine], self._plan.workload or record.name
        self._observation = Observation(folder, record, kind, name)
        self._workload_state = self._observation.workload_state
        self._run_objects: RunObjects | None = None
        self._is_launched = self._has_run = False
        self._heard: Outcome | None = None
        self._departed: set[str] = set()
        self._outcome: Outcome | None = None
        self._settling: Future[None] | None = None
        self._timers, self._decider = Timers(), OutcomeDecider(self._plan, may_give_up=is_owner)

    @abc.abstractmethod
    def _reach(self) -> tuple[RunObjects, Source, RemoteStore]: ...

    @abc.abstractmethod
    def _learn(self, run_objects: RunObjects) -> None:
        """Find out whether it has been launched, and as which kind."""

    @abc.abstractmethod
    def _change_engine(self, run_objects: RunObjects, engine: str) -> Iterator[Event]: ...

    @abc.abstractmethod
    def _launch(self, run_objects: RunObjects) -> Iterator[Event]:
        """Called until it has been."""

    def observe(self, event: Event) -> None:
        match event:
            case events.OutcomeStored():
                self._heard = self._heard or event.outcome
            case events.ReplicaLeft():
                self._departed.add(event.source)
            case events.ReplicaPreparing():
                self._departed.discard(event.source)
            case events.AttemptStarted():
                self._has_run = True
            case events.OutcomeDecided():
                self._outcome = self._outcome or event.outcome

    def read(self) -> Iterator[tuple[str, bytes]]:
        return self._observation.read()

    def advance(self) -> Iterator[Event]:
        if (yield from self._is_in_touch()):
            try:
                yield from self._advance(self._observation.report())
            except ClusterError as error:
                yield from self._lose_touch(error)

    def halt(self) -> Iterator[Event]:
        # Deleting a folder by hand is no reason to end a job, least of all another's.
        while not self._outcome and self._folder.path.exists():
            if self._settling and self._settling.done():
                self._settling.result()
                break
            if (yield from self._is_in_touch()):
                yield from self._observation.back_in_touch()
                self._settle(None)
            time.sleep(0.03)
        self._observation.close()

    def release(self) -> None:
        self._observation.discard()

    def _is_in_touch(self) -> Generator[Event, None, bool]:
        try:
            self._connect()
            trouble = self._observation.error
        except ClusterError as error:
            trouble = error
        if trouble:
            yield from self._lose_touch(trouble)
        return not trouble and self._observation.is_current

    def _lose_touch(self, error: ClusterError) -> Iterator[Event]:
        yield from self._observation.blocking_findings([out_of_touch(error)])
        time.sleep(0.5)

    def _connect(self) -> None:
        if self._run_objects:
            return
        run_objects, source, remote_store = self._reach()
        self._learn(run_objects)
        self._observation.start(run_objects.cluster, source, remote_store)
        parts = (
            self._home,
            self._folder,
            run_objects,
            self._observation,
            remote_store,
            self._departed,
        )
        self._result_collector, self._run_objects = ResultCollector(*parts), run_objects

    def _follow_as(self, engine: str | None) -> None:
        kind = KINDS.get(engine or "", self._workload_state.kind)
        if self._run_objects and kind is not self._workload_state.kind:
            self._observation.watch_workload(kind)
        self._workload_state.kind = kind

    def _advance(self, report: Report) -> Iterator[Event]:
        yield from self._observation.if_new(events.EngineChosen(self._workload_state.kind.name))
        if self._settling:
            yield from self._describe_settling(self._settling, report)
            return
        if self._run_objects and not self._is_launched:
            yield from self._launch(self._run_objects)
        blocking_findings = report.blocking_findings
        if self._timers.held("ignored", self._is_launched and report.is_ignored, IGNORED_SECONDS):
            blocking_findings = yield from self._do_without_operator()
        yield from self._describe(report, blocking_findings)
        if self._is_launched and report.workloads < self._workload_state.kind.workload_count(
            self._plan
        ):
            if self._timers.every("looking", 0.3) and self._is_withdrawn():
                self._settle(None)
        elif decided := self._decider.decide(report, self._heard):
            self._settle(decided)

    def _describe(self, report: Report, blocking_findings: list[Finding]) -> Iterator[Event]:
        say = self._observation.if_new
        for name, state in report.replicas.items():
            # Once its container runs, the replica speaks for itself.
            if state.status is Status.PENDING and not self._heard:
                yield from say(events.PodChanged(name, state.node, state.status, state.reason))
            else:
                yield from say(events.PodChanged(name, state.node))
        if self._heard:
            return
        yield from self._observation.blocking_findings(blocking_findings)
        if self._is_launched and not self._has_run:
            started = sum(state.status is Status.RUNNING for state in report.replicas.values())
            yield from say(events.Waiting(f"Pods started: {started} of {len(report.replicas)}"))
        if self._plan.config.retries:
            # The replicas report their own exits, but cannot know of these.
            causes = [
                loss for loss in report.losses if loss[1].code in ("evicted", "out-of-memory")
            ]
            yield from self._observation.losses(causes, _GOES_ON)

    def _describe_settling(self, settling: Future[None], report: Report) -> Iterator[Event]:
        if settling.done():
            settling.result()  # raises what went wrong there
        elif self._timers.held("settling", True, 1):
            found = list(report.file_server_findings)
            if blocked_reason := self._result_collector.blocked_reason:
                message = f"The results have not come yet: {blocked_reason}"
                found.append(Finding("not-fetched", message, "It keeps trying."))
            yield from self._observation.if_new(events.Waiting("Fetching the results"))
            yield from self._observation.blocking_findings(found)

    def _do_without_operator(self) -> Generator[Event, None, list[Finding]]:
        assert self._run_objects
        kind, fallback = self._workload_state.kind, self._plan.fallback
        if not (self._is_owner and fallback) or fallback == kind.name:
            return [no_operator(kind)]
        hint = "It runs as an Indexed Job instead. `--engine job` goes straight to that."
        yield events.FindingAdded(no_operator(kind, hint))
        yield from self._change_engine(self._run_objects, fallback)
        self._timers.held("ignored", False, 0)
        return []

    def _is_withdrawn(self) -> bool:
        """The watch may only be behind, or the owner may have changed the engine."""
        assert self._run_objects
        self._learn(self._run_objects)
        return self._is_launched and not self._run_objects.has_workload(
            self._workload_state.kind.name
        )

    def _settle(self, decided: Outcome | None) -> None:
        """With no ruling, it has been stopped."""
        if self._settling:
            return
        report = self._workload_state.report()  # before our own deletions add to it

        def settle() -> None:
            outcome = self._result_collector.settle(
                self._heard, decided, is_launched=self._is_launched, has_run=self._has_run
            )
            if outcome and not decided and is_vague(outcome):
                outcome = None
            elif outcome and outcome is not decided:
                outcome = sharpened(outcome, report)
            # Through the leader's stream, so that it follows all that was fetched.
            self._observation.logs[self._plan.chief.name].add_event(
                collect_results.outcome_event(outcome)
            )

        self._settling = in_background(settle)
