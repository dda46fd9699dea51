"""Follows one of our workloads in a cluster. The workload goes on, and ends, without this."""

from __future__ import annotations

import abc
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future

from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import KubernetesPlan
from ....runtime import events
from ....runtime.events import Event, Finding, Outcome, Status
from ..client.resources import Object
from ..client.waiting import Timers, in_background
from ..client.watch import Source
from ..monitoring.diagnosis import NODE_LOST
from ..monitoring.observation import IGNORED_SECONDS, Observation, no_operator
from ..monitoring.outcomes import OutcomeDecider, is_unexplained, with_cause
from ..monitoring.workload_state import Report, is_file_server
from ..objects import lost_nodes, start_timer
from ..objects.run_objects import RunObjects
from ..objects.workloads import KINDS
from ..storage.remote_store import RemoteStore
from .base import ObservedExecution
from .collect_results import ResultCollector

_RETRIES_LEFT_HINT = "The job restarts, as long as it has retries left."
# The replicas report their own exits, but cannot know of these.
_UNREPORTED_LOSSES = ("evicted", "out-of-memory", NODE_LOST)
_CHECKPOINTS_LOST = Finding(
    "checkpoints-lost",
    "The chief and the run's file server were on the same lost node, and with them both copies of "
    "the checkpoints. Training starts again from the beginning.",
    "With `--store`, checkpoints survive the loss of any node.",
)


class WorkloadExecution(ObservedExecution):
    """Launches a job, a trial or a step, reports on its pods, and collects its results."""

    _pause_seconds = 0.5

    def __init__(self, home: Home, folder: RunFolder, record: Record, *, is_owner: bool) -> None:
        plan = KubernetesPlan.of(record.plan)
        workload = plan.workload or record.name
        super().__init__(Observation(folder, record, KINDS[plan.engine], workload))
        self._home = home
        self._folder = folder
        self._record = record
        self._plan = plan
        self._is_owner = is_owner
        self._workload_state = self._observation.workload_state
        self._timers = Timers()
        self._run_objects: RunObjects | None = None  # once the cluster has been reached
        self._is_launched = False
        self._has_run = False  # its code has started
        self._departed: set[str] = set()  # the replicas whose output has arrived whole
        self._decider = OutcomeDecider(plan, self._departed, may_give_up=is_owner)
        self._removed_pods: set[str] = set()  # by uid
        self._may_have_timer = plan.has_start_timer and is_owner
        self._reported_outcome: Outcome | None = None  # the outcome that the runtime has reported
        self._outcome: Outcome | None = None  # the one that has been recorded for the run
        self._collection: Future[None] | None = None  # the collection of its results

    def observe(self, event: Event) -> None:
        match event:
            case events.OutcomeStored():
                self._reported_outcome = self._reported_outcome or event.outcome
            case events.ReplicaLeft():
                self._departed.add(event.source)
            case events.ReplicaPreparing():
                self._departed.discard(event.source)
            case events.AttemptStarted():
                self._has_run = True
            case events.OutcomeDecided():
                self._outcome = self._outcome or event.outcome

    def halt(self) -> Iterator[Event]:
        # Deleting a folder by hand is no reason to end a job, least of all another's.
        while not self._outcome and self._folder.path.exists():
            if self._collection and self._collection.done():
                self._collection.result()
                break
            is_in_touch = yield from self._check_contact()
            if is_in_touch:
                yield from self._observation.back_in_touch()
                self._start_collecting(None)
            time.sleep(0.03)
        self._observation.close()

    @abc.abstractmethod
    def _reach(self) -> tuple[RunObjects, Source, RemoteStore]:
        """Connect to the cluster. Return the run's objects, a source of watches, and its store."""

    @abc.abstractmethod
    def _read_launch_state(self, run_objects: RunObjects) -> None:
        """Find out whether the workload has been launched, and as which kind."""

    @abc.abstractmethod
    def _change_engine(self, run_objects: RunObjects, engine: str) -> Iterator[Event]:
        """Replace the workload with one of another kind."""

    @abc.abstractmethod
    def _launch(self, run_objects: RunObjects) -> Iterator[Event]:
        """Try to launch the workload. It is called until `_is_launched` is set."""

    def _start(self) -> Iterator[Event]:
        run_objects, source, remote_store = self._reach()
        self._read_launch_state(run_objects)
        self._observation.start(run_objects.cluster, source, remote_store)
        self._result_collector = ResultCollector(
            self._home, self._folder, run_objects, self._observation, remote_store, self._departed
        )
        self._run_objects = run_objects
        return iter(())

    def _follow_as(self, engine: str | None) -> None:
        """Follow the workload as this kind, if it is one that we know."""
        kind = KINDS.get(engine or "", self._workload_state.kind)
        if self._run_objects and kind is not self._workload_state.kind:
            self._observation.watch_workload(kind)
        self._workload_state.kind = kind

    def _advance(self, report: Report) -> Iterator[Event]:
        yield from self._observation.if_new(events.EngineChosen(self._workload_state.kind.name))
        if self._collection:
            yield from self._report_collection(self._collection, report)
            return
        if self._run_objects and not self._is_launched:
            yield from self._launch(self._run_objects)
        blocking_findings = report.blocking_findings
        if self._timers.held("ignored", self._is_launched and report.is_ignored, IGNORED_SECONDS):
            blocking_findings = yield from self._do_without_operator()
        yield from self._report_pods(report)
        if not self._reported_outcome:
            yield from self._observation.blocking_findings(blocking_findings)
            yield from self._report_starts_and_losses(report)
            if self._plan.config.retries:
                yield from self._clear_lost_nodes(report)
        self._cancel_timer_when_due(report)
        self._end_if_over(report)

    def _clear_lost_nodes(self, report: Report) -> Iterator[Event]:
        """Remove the pods of lost nodes, as an operator replaces only a pod that has gone."""
        assert self._run_objects
        for uid in report.stranded.keys() - self._removed_pods:
            pod = report.stranded[uid]
            if self._loses_last_checkpoints(pod):
                yield from self._observation.if_new(events.FindingAdded(_CHECKPOINTS_LOST))
            lost_nodes.remove(self._run_objects.cluster, pod)
            self._removed_pods.add(uid)

    def _loses_last_checkpoints(self, lost_pod: Object) -> bool:
        """Tell whether a pod is a chief whose node also has the only disk of the file server."""
        plan = self._plan
        is_chief = lost_pod in self._workload_state.pods(plan.chief.name)
        if plan.store or plan.claim_bytes or not is_chief:
            return False
        assert self._run_objects
        file_servers = filter(is_file_server, self._run_objects.pods())
        return not any(
            pod["status"].get("phase") == "Running" and not lost_nodes.is_silent(pod)
            for pod in file_servers
        )

    def _cancel_timer_when_due(self, report: Report) -> None:
        """Cancel the start timer once the code runs, or if it may take a replica's share."""
        if not (self._may_have_timer and self._is_launched):
            return
        if self._has_run or any(finding.code == "quota" for finding in report.blocking_findings):
            assert self._run_objects
            self._run_objects.cancel_start_timer(self._workload_state.kind.name)
            self._may_have_timer = False

    def _report_pods(self, report: Report) -> Iterator[Event]:
        for name, state in report.replicas.items():
            # Once its container runs, a replica reports its own status.
            if state.status is Status.PENDING and not self._reported_outcome:
                event = events.PodChanged(name, state.node, state.status, state.reason)
            else:
                event = events.PodChanged(name, state.node)
            yield from self._observation.if_new(event)

    def _report_starts_and_losses(self, report: Report) -> Iterator[Event]:
        if self._is_launched and not self._has_run:
            started = sum(state.status is Status.RUNNING for state in report.replicas.values())
            reason = f"Pods started: {started} of {len(report.replicas)}"
            yield from self._observation.if_new(events.Waiting(reason))
        if self._plan.config.retries:
            losses = [
                (name, problem)
                for name, problem in report.losses
                if problem.code in _UNREPORTED_LOSSES
            ]
            yield from self._observation.losses(losses, _RETRIES_LEFT_HINT)

    def _report_collection(self, collection: Future[None], report: Report) -> Iterator[Event]:
        """Say what the results wait for, once they have taken a second."""
        if collection.done():
            collection.result()  # raises what went wrong there
        elif self._timers.held("collecting", True, 1):
            findings = list(report.file_server_findings)
            if blocked_reason := self._result_collector.blocked_reason:
                message = f"The results have not come yet: {blocked_reason}"
                findings.append(Finding("not-fetched", message, "It keeps trying."))
            yield from self._observation.if_new(events.Waiting("Fetching the results"))
            yield from self._observation.blocking_findings(findings)

    def _do_without_operator(self) -> Generator[Event, None, list[Finding]]:
        """Change to the fallback if we can. Return the findings that still block the job."""
        assert self._run_objects
        kind = self._workload_state.kind
        fallback = self._plan.fallback
        if not self._is_owner or not fallback or fallback == kind.name:
            return [no_operator(kind)]
        hint = (
            "It runs as a plain Kubernetes Job instead. Add `--engine job` to do that without "
            "waiting for the operator."
        )
        yield events.FindingAdded(no_operator(kind, hint))
        yield from self._change_engine(self._run_objects, fallback)
        self._timers.held("ignored", False, 0)  # the new workload gets the whole time again
        return []

    def _end_if_over(self, report: Report) -> None:
        """Start collecting the results if the workload has been deleted or has an outcome."""
        expected = self._workload_state.kind.workload_count(self._plan)
        if self._is_launched and report.workloads < expected:
            if self._timers.every("looking", 0.3) and self._is_workload_deleted():
                self._start_collecting(self._outcome_of_deletion(report))
        elif decided := self._decider.decide(report, self._reported_outcome):
            self._start_collecting(decided)

    def _outcome_of_deletion(self, report: Report) -> Outcome | None:
        """Return a failure if the start timer has deleted the workload, and None for a stop."""
        assert self._run_objects
        if self._has_run or not self._run_objects.start_timer.has_run_out():
            return None
        self._is_launched = False  # so there is nothing to collect
        return with_cause(Outcome(start_timer.failure(self._plan, list(report.replicas))), report)

    def _is_workload_deleted(self) -> bool:
        """Ask the cluster, as the watch may be behind, or the owner may have changed the kind."""
        assert self._run_objects
        self._read_launch_state(self._run_objects)
        if not self._is_launched:
            return False
        return not self._run_objects.has_workload(self._workload_state.kind.name)

    def _start_collecting(self, decided: Outcome | None) -> None:
        """Start collecting the results, once. With no outcome, the job has been stopped."""
        if self._collection:
            return
        report = self._workload_state.report()  # before our own deletions add to it
        self._collection = in_background(lambda: self._collect_and_end(decided, report))

    def _collect_and_end(self, decided: Outcome | None, report: Report) -> None:
        """Collect the results, and then end the run with its final outcome."""
        outcome = self._result_collector.collect(
            self._reported_outcome, decided, is_launched=self._is_launched, has_run=self._has_run
        )
        if outcome is None or (decided is None and is_unexplained(outcome)):
            final = Outcome(stopped=True)
        else:
            if outcome is not decided:  # which has its cause already
                outcome = with_cause(outcome, report)
            final = Outcome(outcome.failure, outcome.finished)
        # It goes through the chief's log, so that it follows all that was fetched.
        self._observation.chief_log.add_event(events.OutcomeDecided(final))
