"""Readies a search's objects for its trials, and says who starts those."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace

from ....config.options import KATIB, OPTUNA
from ....errors import Error
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import (
    KubernetesPlan,
    Plan,
)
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
from ..jobs import collect_results
from ..jobs.lifecycle import Lifecycle, cut_off_outcome, launch_failure
from ..katib import writing
from ..katib.following import Following
from ..monitoring.observation import out_of_touch
from ..monitoring.shared_watches import SharedWatches
from ..monitoring.workload_state import FILE_SERVER, WorkloadState, is_file_server
from ..objects.workloads import FALLBACK, KINDS
from ..storage.remote_store import RemoteStore
from . import plans
from .index import Index
from .search_objects import SearchObjects
from .trial import Shared, TrialExecution

_CONFIG_MAP_SECONDS, _SPARING_SECONDS = 1.0, 5.0
_KEY = re.compile(r"[a-z0-9]{1,20}")


class KubernetesTrialRunner(TrialRunner):
    outlives_recorder = True

    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__()
        self._home, self._folder, self._record = home, folder, record
        self._plan = KubernetesPlan.of(record.plan)
        self._search, self._timers = plans.search_of(self._plan), Timers()
        self._lifecycle = Lifecycle(home, folder, record, self._deploy)
        self._run_objects: SearchObjects | None = None
        self._file_server = WorkloadState(KINDS[FALLBACK], record.name, [])
        self._notes: dict[str, str] | None = None  # the anchor's
        self._katib: Following | None = None
        self._index: Index | None = None
        self._no_more_since: float | None = None  # as far as the index is concerned
        self._engine, self._reason = self._search.engine, ""
        self._active: set[str] = set()
        self._stopped = self._allowed_for = 0
        self._spared: list[str] = []
        self._sparing: Future[None] | None = None
        self._is_closing = self._is_config_map_stale = self._has_trials = self._is_incomplete = (
            False
        )

    def observe(self, event: Event) -> None:
        match event:
            case events.TrialAdded():
                self._active.add(event.key)
            case events.TrialChanged() if event.status.is_final:
                self._active.discard(event.key)
                if event.status is Status.STOPPED:  # the anchor may say that all are being stopped
                    self._stopped += 1
                    self._is_config_map_stale = True
                    self.is_ready = False
                self._has_trials = self._has_trials or event.is_new
            case events.EngineChosen():
                self._engine = event.name
            case events.FindingAdded(finding=Finding(code="not-fetched")):
                self._is_incomplete = True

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
        return TrialExecution(self._home, folder, record, self._shared)

    def plan_for(self, key: str, point: Point) -> Plan:
        return plans.of_trial(self._plan, f"{self._record.name}-{key}", point)

    def proposals(self) -> list[tuple[str, Proposal]]:
        entries = self._index.take_new() if self._index else []
        entries += self._katib.new_points(self._search.space) if self._katib else []
        found = []
        for moment, workload, point in entries:
            key = layout.trial_key(workload)
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                if _KEY.fullmatch(key) and self._search.space.holds(point):
                    is_ours, run = plans.is_ours(key), self._record.name
                    name = f"{run if is_ours else writing.name_for(run)}-{key}"
                    plan = plans.of_trial(self._plan, name, point)
                    found.append((key, Proposal(point, plan, moment, is_numbered=is_ours)))
        return found

    def spare(self, key: str) -> None:
        if self._lifecycle.is_owner and not self._plan.store:  # a keeper has little room
            self._spared.append(key)

    def close(self) -> None:
        if self._run_objects and not self._is_closing and self._folder.stop_file.exists():
            with contextlib.suppress(ClusterError):
                self._run_objects.announce_stop()
        self._is_closing = True

    def release(self, outcome: Outcome | None) -> None:
        if self._lifecycle.is_owner and self._run_objects and self._folder.path.exists():
            with contextlib.suppress(Error):
                collect_results.insist(self._run_objects.delete_workloads)
        is_collected = not self._is_incomplete
        has_started = self._has_trials or not self._lifecycle.is_owner
        self._lifecycle.release(outcome, has_started=has_started, is_collected=is_collected)

    def _deploy(self) -> SearchObjects:
        reader = self._home.identity()
        return self._run_objects or SearchObjects(Cluster(self._plan.target), self._record, reader)

    def _connect(self) -> SearchObjects:
        run_objects, ours = self._deploy(), labels.selector(self._record.name)
        self._notes = run_objects.annotations()
        shared_watches = SharedWatches(run_objects.cluster, ours, labelSelector=ours)
        source = shared_watches.source(f"{run_objects.run}-keeper", is_file_server)
        self._pods = source(PODS, self._file_server.apply)
        source(EVENTS, self._file_server.apply)
        remote_store = RemoteStore(run_objects, self._file_server.pods)
        self._shared = Shared(
            self._record, run_objects.cluster, shared_watches, remote_store, self._is_awaited
        )
        self._run_objects = run_objects
        return run_objects

    def _is_awaited(self, workload: str) -> bool:
        trial = katib.experiment_state.trial(workload) if (katib := self._katib) else None
        return bool(trial and not trial.ending)

    def _advance(self, run_objects: SearchObjects) -> Iterator[Event]:
        if self._pods.error:
            raise self._pods.error
        if self._is_config_map_stale or self._timers.every("anchor", _CONFIG_MAP_SECONDS):
            self._notes, self._is_config_map_stale = run_objects.annotations(), False
        if self._notes is None or labels.STOPPING in self._notes:
            self._folder.ask_to_stop()
        self.blocking_findings, reason = self._file_server.report().blocking_findings, ""
        if self._notes is None:  # it has been deleted from elsewhere
            self.is_ready = self.is_closed = self.proposes = True
        elif labels.UNLAUNCHED in self._notes:
            yield from self._launch(run_objects)
            reason, self.is_closed = self._lifecycle.reason, self._is_closing
        else:
            yield from self._see_who_proposes(run_objects, self._notes)
            reason = self._katib.reason if self._katib else ""
            if not (self._lifecycle.is_owner or self._katib or self._active):
                reason = "Its trials start while the machine that started it is on"
            self._free_some_room()
        if reason != self._reason:
            self._reason = reason
            yield events.Waiting(reason=reason)

    def _launch(self, run_objects: SearchObjects) -> Iterator[Event]:
        if self._is_closing or not self._lifecycle.is_owner:
            return
        try:
            if self._lifecycle.has_sent(self._shared.remote_store, lambda: self._is_closing):
                run_objects.launch(self._plan.engine)
                self._notes = run_objects.annotations()
        except (Error, OSError) as error:
            yield events.OutcomeDecided(Outcome(launch_failure(error)))
        if self._timers.held("stuck", self.blocking_findings, self._plan.config.start_timeout):
            failure = failures.never_started([FILE_SERVER], self._plan.config.start_timeout)
            yield events.OutcomeDecided(Outcome(failure))

    def _see_who_proposes(
        self, run_objects: SearchObjects, notes: dict[str, str]
    ) -> Iterator[Event]:
        engine, is_owner = notes.get(labels.SEARCH_ENGINE, OPTUNA), self._lifecycle.is_owner
        if engine != self._engine and engine in (KATIB, OPTUNA):
            if is_owner:
                run_objects.delete_experiment()  # the last recorder may have died before it could
            yield events.EngineChosen(name=engine)
        self.proposes, self.is_ready = (
            engine == KATIB or not is_owner,
            engine != KATIB or self.is_closed,
        )
        if not is_owner:
            self._follow_index(notes.get(labels.ENDED, "").partition(" ")[0])
        if engine == KATIB and not self.is_closed:
            yield from self._follow_katib(run_objects)
        else:
            self.is_closed = self._is_closing
            if self._katib:
                self._katib.close()
                self._katib = None

    def _follow_index(self, ending: str) -> None:
        """With an ending, no more trials will be added to it."""
        self._index = self._index or Index(self._shared.remote_store, self._record.name)
        if ending:
            self._no_more_since = self._no_more_since or time.monotonic()
            if self._index.is_whole_as_of > self._no_more_since:
                self.outcome = Outcome(stopped=ending == Status.STOPPED)

    def _follow_katib(self, run_objects: SearchObjects) -> Iterator[Event]:
        name, is_owner = writing.name_for(run_objects.run), self._lifecycle.is_owner
        katib = self._katib = self._katib or Following(run_objects.cluster, name)
        if (report := katib.report()) is None:
            return
        self.is_ready = True
        if self._is_closing:
            run_objects.delete_experiment()
            self.is_closed = True
        elif not report.exists:
            if is_owner:
                self._follow_index(Status.STOPPED)
        elif report.is_over and report.trial_count >= writing.trial_count(self._search):
            self.outcome = Outcome()
        else:
            self.blocking_findings += katib.blocking_findings
            if is_owner:
                self._excuse_stopped_trials(run_objects)
                yield from self._do_without_katib(run_objects, katib)

    def _excuse_stopped_trials(self, run_objects: SearchObjects) -> None:
        """Katib counts them as failed."""
        stopping = sum(self._folder.trial(key).stop_file.exists() for key in self._active)
        if self._search.max_failed and (count := self._stopped + stopping) > self._allowed_for:
            run_objects.allow_failures(writing.most_failures(self._search, count))
            self._allowed_for = count

    def _do_without_katib(self, run_objects: SearchObjects, katib: Following) -> Iterator[Event]:
        patience = self._plan.config.start_timeout if self._search.is_forced else None
        if not (cause := katib.why_stalled(is_idle=not self._active, patience=patience)):
            return
        if self._search.is_forced:
            hint = "Leave `--engine` out, and Optuna takes over. Or tell your administrator."
            self.outcome = Outcome(Failure(cause.code, cause.message, hint))
            return
        hint = "Optuna goes on with it, and starts trials only while this machine is on."
        yield events.FindingAdded(replace(cause, hint=hint))
        run_objects.leave_katib()
        self._notes = run_objects.annotations()

    def _free_some_room(self) -> None:
        is_busy = self._sparing and not self._sparing.done()
        if self._spared and not is_busy and self._timers.every("sparing", _SPARING_SECONDS):
            keys, self._spared = self._spared, []
            self._sparing = in_background(lambda: self._remove_outputs(keys))

    def _remove_outputs(self, keys: list[str]) -> None:
        """They are in the trials' folders by now."""
        with self._shared.remote_store.open(after(_SPARING_SECONDS)) as object_store:
            for key in keys if not self._is_incomplete else ():
                trial = layout.Paths(self._record.name, key).run
                heavy = (f"{trial}{part}/" for part in ("outputs", "checkpoints", "scratch"))
                object_store.remove(
                    [path for folder in heavy for path in object_store.sizes(folder)]
                )
