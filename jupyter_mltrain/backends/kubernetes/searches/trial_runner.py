"""Prepares a search's objects for its trials, and tells the recorder who starts the trials."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace

from ....config.options import KATIB, OPTUNA
from ....errors import Error
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import KubernetesPlan, Plan
from ....runtime import events, failures
from ....runtime.events import Event, Failure, Finding, Outcome, Status
from ....runtime.spaces import Point
from ....runtime.storage import layout
from ...runners import Execution, Proposal, TrialRunner
from .. import labels
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import EVENTS, PODS
from ..client.waiting import Timers, after, in_background
from ..jobs.lifecycle import Lifecycle, cut_off_outcome, launch_failure
from ..jobs.retrying import insist
from ..katib import writing
from ..katib.following import ExperimentFollower
from ..monitoring.observation import out_of_touch
from ..monitoring.shared_watches import SharedWatches
from ..monitoring.workload_state import FILE_SERVER, WorkloadState, is_file_server
from ..objects import start_timer
from ..objects.workloads import FALLBACK, KINDS
from ..storage.remote_store import RemoteStore
from . import plans
from .index import TrialIndex
from .plans import StartedTrial
from .search_objects import SearchObjects
from .trial import SearchContext, TrialExecution

_CONFIG_MAP_SECONDS = 1.0  # between two reads of the search's ConfigMap
_REMOVAL_SECONDS = 5.0  # between two removals of trials' files from the file server
_LARGE_FOLDERS = ("outputs", "checkpoints", "scratch")


class KubernetesTrialRunner(TrialRunner):
    """Runs the trials of one of our searches on a cluster.

    With Optuna, the recorder of the machine that owns the search starts them. With Katib, and on
    every other machine, the recorder is told of trials that have started, and follows those.
    """

    outlives_recorder = True

    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__()
        self._home = home
        self._folder = folder
        self._record = record
        self._plan = KubernetesPlan.of(record.plan)
        self._search = plans.search_of(self._plan)
        self._timers = Timers()
        self._lifecycle = Lifecycle(home, folder, record, self._get_objects)
        self._is_closing = False

        # What the cluster says.
        self._run_objects: SearchObjects | None = None
        self._file_server = WorkloadState(KINDS[FALLBACK], record.name, [])
        self._annotations: dict[str, str] | None = None  # of the search's ConfigMap
        self._are_annotations_stale = False
        self._katib: ExperimentFollower | None = None
        self._index: TrialIndex | None = None
        self._ended_since: float | None = None  # no trial enters the index after this
        self._excused_count = 0  # the stopped trials that Katib's limit of failures allows for

        # What the search's events say.
        self._orchestrator = self._search.engine
        self._waiting_reason = ""
        self._active_keys: set[str] = set()
        self._stopped_count = 0
        self._has_trials = False
        self._lacks_results = False

        # The trials whose files the file server no longer needs to hold.
        self._removable_keys: list[str] = []
        self._removal: Future[None] | None = None

    def observe(self, event: Event) -> None:
        match event:
            case events.TrialAdded():
                self._active_keys.add(event.key)
            case events.TrialChanged() if event.status.is_final:
                self._observe_trial_end(event)
            case events.EngineChosen():
                self._orchestrator = event.name
            case events.FindingAdded(finding=Finding(code="not-fetched")):
                self._lacks_results = True

    def advance(self) -> Iterator[Event]:
        if self._lifecycle.was_cut_off:
            yield cut_off_outcome()
            return
        try:
            yield from self._advance(self._run_objects or self._connect())
        except ClusterError as error:
            self.blocking_findings = [out_of_touch(error)]
            time.sleep(0.5)

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        return TrialExecution(self._home, folder, record, self._context)

    def plan_for(self, key: str, point: Point) -> Plan:
        return plans.of_trial(self._plan, f"{self._record.name}-{key}", point)

    def proposals(self) -> list[tuple[str, Proposal]]:
        run = self._record.name
        proposals = []
        for trial in self._take_started_trials():
            key = trial.key
            if key is None:
                continue
            is_ours = plans.is_our_key(key)
            prefix = run if is_ours else writing.experiment_name(run)
            if proposal := trial.proposal(self._plan, f"{prefix}-{key}", is_numbered=is_ours):
                proposals.append((key, proposal))
        return proposals

    def note_beaten(self, key: str) -> None:
        if self._lifecycle.is_owner and not self._plan.store:  # a file server has little room
            self._removable_keys.append(key)

    def close(self) -> None:
        if self._run_objects and not self._is_closing and self._folder.stop_file.exists():
            with contextlib.suppress(ClusterError):
                self._run_objects.announce_stop()
        self._is_closing = True

    def release(self, outcome: Outcome | None) -> None:
        if self._lifecycle.is_owner and self._run_objects and self._folder.path.exists():
            with contextlib.suppress(Error):
                insist(self._run_objects.delete_workloads)
        is_collected = not self._lacks_results
        has_started = self._has_trials or not self._lifecycle.is_owner
        self._lifecycle.release(outcome, has_started=has_started, is_collected=is_collected)
        # The recorder of a pipeline goes on after a search among its steps.
        if self._run_objects:
            self._context.shared_watches.close()
        if self._katib:
            self._katib.close()
        if self._index:
            self._index.close()

    def _observe_trial_end(self, event: events.TrialChanged) -> None:
        self._active_keys.discard(event.key)
        if event.status is Status.STOPPED:
            self._stopped_count += 1
            # The ConfigMap may say that all are being stopped, so no trial starts until it is read.
            self._are_annotations_stale = True
            self.is_ready = False
        if event.is_new:
            self._has_trials = True

    def _take_started_trials(self) -> list[StartedTrial]:
        """Return the trials that the index or Katib has named since the last call."""
        started = self._index.take_new() if self._index else []
        if self._katib:
            for trial in self._katib.take_new_trials():
                # Someone may have made a Trial by hand, with our label.
                with contextlib.suppress(KeyError, ValueError):
                    point = trial.point_in(self._search.space)
                    started.append(StartedTrial(trial.created, trial.name, point))
        return started

    def _get_objects(self) -> SearchObjects:
        reader = self._home.identity()
        return self._run_objects or SearchObjects(Cluster(self._plan.target), self._record, reader)

    def _connect(self) -> SearchObjects:
        """Reach the cluster, watch the file server, and set up what the trials share."""
        run_objects = self._get_objects()
        self._annotations = run_objects.annotations()
        selector = labels.selector(self._record.name)
        shared_watches = SharedWatches(run_objects.cluster, selector, labelSelector=selector)
        subscribe = shared_watches.source(labels.file_server_name(run_objects.run), is_file_server)
        self._pod_watch = subscribe(PODS, self._file_server.apply)
        subscribe(EVENTS, self._file_server.apply)
        self._context = SearchContext(
            record=self._record,
            cluster=run_objects.cluster,
            shared_watches=shared_watches,
            remote_store=RemoteStore(run_objects, self._file_server.pods),
            is_unfinished_trial=self._is_unfinished_trial,
        )
        self._run_objects = run_objects
        return run_objects

    def _is_unfinished_trial(self, workload: str) -> bool:
        katib = self._katib  # read once, as trials call this from their own threads
        if katib is None:
            return False
        trial = katib.experiment_state.trial(workload)
        return trial is not None and trial.final_condition is None

    def _advance(self, run_objects: SearchObjects) -> Iterator[Event]:
        if self._pod_watch.error:
            raise self._pod_watch.error
        if self._are_annotations_stale or self._timers.every("config map", _CONFIG_MAP_SECONDS):
            self._annotations = run_objects.annotations()
            self._are_annotations_stale = False
        if self._annotations is None or labels.STOPPING in self._annotations:
            self._folder.ask_to_stop()
        self.blocking_findings = self._file_server.report().blocking_findings

        if self._annotations is None:  # the search has been deleted from elsewhere
            self.is_ready = True
            self.is_closed = True
            self.proposes = True
            reason = ""
        elif labels.UNLAUNCHED in self._annotations:
            yield from self._launch(run_objects)
            self.is_closed = self._is_closing
            reason = self._lifecycle.reason
        else:
            yield from self._follow_orchestrator(run_objects, self._annotations)
            reason = self._why_no_trial_starts()
            self._start_removal_if_due()

        if reason != self._waiting_reason:
            self._waiting_reason = reason
            yield events.Waiting(reason)

    def _launch(self, run_objects: SearchObjects) -> Iterator[Event]:
        """Launch the search once its data has been sent. Only its owner does that."""
        if self._is_closing or not self._lifecycle.is_owner:
            return
        try:
            if self._lifecycle.has_sent(self._context.remote_store, lambda: self._is_closing):
                run_objects.launch(self._plan.engine)
                self._annotations = run_objects.annotations()
        except (Error, OSError) as error:
            yield events.OutcomeDecided(Outcome(launch_failure(error)))
        timeout = self._plan.config.start_timeout
        if self._timers.held("stuck", self.blocking_findings, timeout):
            yield events.OutcomeDecided(Outcome(failures.never_started([FILE_SERVER], timeout)))

    def _why_no_trial_starts(self) -> str:
        """Return what a launched search waits for, or "" if there is nothing to say."""
        if self._katib:
            return self._katib.waiting_reason
        if self._lifecycle.is_owner or self._active_keys:
            return ""
        return "Its trials start while the machine that started it is on"

    def _follow_orchestrator(
        self, run_objects: SearchObjects, annotations: dict[str, str]
    ) -> Iterator[Event]:
        """Go by the orchestrator that the ConfigMap names, which may have changed."""
        is_owner = self._lifecycle.is_owner
        orchestrator = annotations.get(labels.SEARCH_ENGINE, OPTUNA)
        if orchestrator != self._orchestrator and orchestrator in (KATIB, OPTUNA):
            if is_owner:
                run_objects.delete_experiment()  # the last recorder may have died before it could
            yield events.EngineChosen(orchestrator)
        uses_katib = orchestrator == KATIB
        self.proposes = uses_katib or not is_owner
        self.is_ready = self.is_closed or not uses_katib
        if not is_owner:
            final_status, _, _ = annotations.get(labels.ENDED, "").partition(" ")
            self._follow_index(final_status)
        if uses_katib and not self.is_closed:
            yield from self._follow_katib(run_objects)
        else:
            self.is_closed = self._is_closing
            if self._katib:
                self._katib.close()
                self._katib = None

    def _follow_index(self, final_status: str) -> None:
        """Read the index. If the search has a final status, end it once all of that is read."""
        if self._index is None:
            self._index = TrialIndex(self._context.remote_store, self._record.name)
        if not final_status:
            return
        if self._ended_since is None:
            self._ended_since = time.monotonic()
        if self._index.complete_as_of > self._ended_since:
            self.outcome = Outcome(stopped=final_status == Status.STOPPED)

    def _follow_katib(self, run_objects: SearchObjects) -> Iterator[Event]:
        """Act on the latest report about the search's Experiment."""
        if self._katib is None:
            name = writing.experiment_name(run_objects.run)
            self._katib = ExperimentFollower(run_objects.cluster, name)
        katib = self._katib
        report = katib.report()
        if report is None:
            return
        self.is_ready = True
        if self._is_closing:
            run_objects.delete_experiment()
            self.is_closed = True
        elif not report.exists:
            if run_objects.start_timer.has_run_out():
                replicas = [replica.name for replica in self._plan.replicas]
                self.outcome = Outcome(start_timer.failure(self._plan, replicas))
            elif self._lifecycle.is_owner:
                self._follow_index(Status.STOPPED)
        elif report.is_over and report.trial_count >= writing.trial_count(self._search):
            self.outcome = Outcome()
        else:
            self.blocking_findings += katib.blocking_findings
            if self._lifecycle.is_owner:
                self._excuse_stopped_trials(run_objects)
                yield from self._leave_katib_if_stalled(run_objects, katib)

    def _excuse_stopped_trials(self, run_objects: SearchObjects) -> None:
        """Raise Katib's limit of failures for each stopped trial, which it counts as failed."""
        stopping = sum(self._folder.trial(key).stop_file.exists() for key in self._active_keys)
        count = self._stopped_count + stopping
        if self._search.max_failed and count > self._excused_count:
            run_objects.allow_failures(writing.failure_limit(self._search, count))
            self._excused_count = count

    def _leave_katib_if_stalled(
        self, run_objects: SearchObjects, katib: ExperimentFollower
    ) -> Iterator[Event]:
        """Go on with Optuna if Katib has stalled, or fail if the user asked for Katib."""
        timeout = self._plan.config.start_timeout if self._search.is_forced else None
        cause = katib.why_stalled(is_idle=not self._active_keys, timeout=timeout)
        if cause is None:
            return
        if self._search.is_forced:
            hint = "Leave `--engine` out, and Optuna takes over. Or tell your administrator."
            self.outcome = Outcome(Failure(cause.code, cause.message, hint))
            return
        hint = (
            "The search continues with Optuna, which starts trials only while this machine is on."
        )
        yield events.FindingAdded(replace(cause, hint=hint))
        run_objects.switch_to_optuna()
        self._annotations = run_objects.annotations()

    def _start_removal_if_due(self) -> None:
        """Free room on the file server in the background, one batch of trials at a time."""
        is_removing = self._removal is not None and not self._removal.done()
        if is_removing or not self._removable_keys:
            return
        if self._timers.every("removal", _REMOVAL_SECONDS):
            keys = self._removable_keys
            self._removable_keys = []
            self._removal = in_background(lambda: self._remove_large_files(keys))

    def _remove_large_files(self, keys: list[str]) -> None:
        """Remove these trials' large files from the store, as they are in the trials' folders."""
        with self._context.remote_store.open(after(_REMOVAL_SECONDS)) as store:
            if self._lacks_results:
                return
            for key in keys:
                trial_folder = layout.Paths(self._record.name, key).run
                folders = [f"{trial_folder}{name}/" for name in _LARGE_FOLDERS]
                store.remove([path for folder in folders for path in store.sizes(folder)])
