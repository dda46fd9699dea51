"""The end of a run: its pods are ended, and its logs and results are brought home."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any

from ....errors import Error
from ....records.folder import RunFolder
from ....records.home import Home
from ....runtime import events, serialization
from ....runtime.events import Failure, Finding, Outcome, Status
from ....runtime.files import make_folder
from ....runtime.storage import object_store
from ..client.kubeconfig import ClusterError
from ..client.waiting import Timers, after
from ..monitoring.observation import Observation
from ..monitoring.outcomes import lost_results
from ..objects.run_objects import RunObjects
from ..objects.workloads import StepPod
from ..storage import stores
from ..storage.remote_store import RemoteStore

_COLLECTED = ("outputs/", "artifacts/", "checkpoints/")
_PEERS_SECONDS = 35  # a pod that is deleted has 30 to put its files away
_FILE_SERVER_SECONDS, _AFTER_FAILURE_SECONDS = 45, 300
_STATUS_SECONDS, _PODS_GONE_SECONDS = 10, 20


class ResultCollector:
    def __init__(
        self,
        home: Home,
        folder: RunFolder,
        run_objects: RunObjects,
        observation: Observation,
        remote_store: RemoteStore,
        departed: set[str],
    ) -> None:
        """`departed` are the replicas whose last words we have. The recorder adds to it."""
        self._home, self._folder, self._run_objects = home, folder, run_objects
        self._observation, self._remote_store, self._departed = observation, remote_store, departed
        self._paths = observation.paths
        self.blocked_reason: str | None = None  # why the results have not come yet
        self.has_started = True
        self.is_incomplete = False  # something was left in the depot, so that must stay

    def settle(
        self, heard: Outcome | None, decided: Outcome | None, *, is_launched: bool, has_run: bool
    ) -> Outcome | None:
        """`heard` is the runtime's own account. With no `ruling`, the run was stopped."""
        has_succeeded, known = bool(heard and not heard.failure), decided or heard
        if insist(self._run_objects.annotations) is None:
            return _lost("it was removed from the cluster") if has_succeeded else known
        self.has_started = bool(heard) or (is_launched and self._has_started())
        self._let_the_pods_go(has_succeeded=has_succeeded, may_stay=bool(heard) and has_run)
        if not self.has_started:
            return decided
        # Unless it is known to have failed, the depot may hold a trained model.
        has_failed, timers = bool(heard and heard.failure), Timers()

        def gives_up() -> bool:
            is_stopped = self._folder.stop_file.exists() or not self._folder.path.exists()
            patience = _FILE_SERVER_SECONDS if is_stopped else _AFTER_FAILURE_SECONDS
            return timers.held("no contact", is_stopped or has_failed, patience)

        while True:
            try:
                with self._remote_store.open(gives_up) as source:
                    return self._collect(source, heard, decided)
            except (OSError, ClusterError) as error:
                self.blocked_reason = getattr(error, "message", None) or f"{error}."
                if gives_up():
                    self._give_up()
                    return None if has_succeeded else known
                time.sleep(1)
            except Error as error:
                return _failed(error) if has_succeeded else known

    def _let_the_pods_go(self, *, has_succeeded: bool, may_stay: bool) -> None:
        run_objects = self._run_objects
        is_wanted = run_objects.plan.config.keep_warm and not self._folder.stop_file.exists()
        stays = may_stay and is_wanted and self._are_all_running()
        if not (has_succeeded or stays):
            insist(run_objects.delete_workloads)
        self._wait_for_replicas()
        if stays:
            is_whole = self._departed >= self._observation.logs.keys()
            insist(run_objects.keep_workloads if is_whole else run_objects.delete_workloads)

    def _are_all_running(self) -> bool:
        """All have run, but a short job can end before the cluster says so."""
        is_late = after(_STATUS_SECONDS)
        while True:
            found = {
                state.status
                for state in self._observation.workload_state.report().replicas.values()
            }
            if Status.PENDING not in found or is_late():
                return found == {Status.RUNNING}
            time.sleep(0.03)

    def _give_up(self) -> None:
        self.is_incomplete, run = True, self._run_objects.run
        message = f"Its files are still in the cluster or the store: {self.blocked_reason}"
        hint = f"Delete removes them. To try again, `mltrain delete --forget {run}`, then attach."
        finding = events.FindingAdded(Finding("not-fetched", message, hint))
        self._observation.logs[self._run_objects.plan.chief.name].add_event(finding)

    def _has_started(self) -> bool:
        """Or may have, while we were not looking."""
        report = self._observation.workload_state.report()
        has_spoken = any(log.log_buffer.positions for log in self._observation.logs.values())
        waits = all(s.status is Status.PENDING or s.problem for s in report.replicas.values())
        workload_state = self._observation.workload_state
        is_there = report.workloads or (
            isinstance(workload_state.kind, StepPod) and workload_state.pods()
        )
        return has_spoken or not (waits and is_there and not report.ended)

    def _wait_for_replicas(self) -> None:
        is_late, followers = after(_PEERS_SECONDS), self._observation.followers
        while not is_late() and not all(
            name in self._departed or follower.is_done for name, follower in followers.items()
        ):
            time.sleep(0.03)

    def _collect(
        self, source: object_store.ObjectStore, heard: Outcome | None, decided: Outcome | None
    ) -> Outcome | None:
        for name, log in self._observation.logs.items():
            if name not in self._departed:
                log.refill(source)
        if heard:
            outcome: Outcome | None = decided or heard
        else:
            stored = object_store.read_json(source, self._paths.outcome)
            outcome = None if stored is None else serialization.from_json(Outcome, stored)
        if outcome is None and decided:  # for other readers
            object_store.write_json(source, self._paths.outcome, serialization.to_json(decided))
        marks = source.sizes(self._paths.marks)
        if outcome and not outcome.failure and self._paths.outcome not in marks:
            return _lost("the pod that held them was evicted")
        for prefix in _COLLECTED:
            for path, size in source.sizes(self._paths.run + prefix).items():
                self._fetch(source, path, size)
        return outcome or decided

    def _fetch(self, source: object_store.ObjectStore, path: str, size: int) -> None:
        name = path.removeprefix(self._paths.run)
        if not name.startswith(_COLLECTED) or ".." in name.split("/"):
            return
        target = self._folder.inside(name)
        make_folder(target.parent)
        # A blob's name stands for its content, so one that is here already is not fetched again.
        if name.startswith("outputs/") and not name.endswith(".json"):
            with contextlib.suppress(OSError):
                target.hardlink_to(self._home.blobs.folder / target.name)
            if target.exists() and target.stat().st_size == size:
                return
        object_store.download(source, path, target)
        target.chmod(0o600)


def clear_away(run_objects: RunObjects, folder: RunFolder, *, wrote: bool = True) -> str | None:
    """Leave nothing of the run in the namespace. Return a remark if the store keeps some."""
    remark, store = None, run_objects.plan.store
    if store and wrote and run_objects.annotations() is not None:
        run_objects.delete_workloads()
        try:  # before the Secret goes, as a keeper needs it
            with RemoteStore(run_objects, run_objects.pods).open(
                after(_FILE_SERVER_SECONDS)
            ) as files:
                stores.erase(files, run_objects.run)
        except OSError as error:
            remark = f"The files of {run_objects.run} are still in {store}: {error}."
    run_objects.remove()
    is_late = after(_PODS_GONE_SECONDS)
    while run_objects.pods() and not is_late():
        time.sleep(0.2)
    folder.mark_cleared()
    return remark


def _lost(why: str) -> Outcome:
    return Outcome(lost_results(why))


def outcome_event(outcome: Outcome | None) -> events.OutcomeDecided:
    if outcome is None:
        return events.OutcomeDecided(Outcome(stopped=True))
    return events.OutcomeDecided(Outcome(outcome.failure, outcome.finished))


def _failed(error: Error) -> Outcome:
    return Outcome(Failure.from_error(error))


def insist(request: Callable[[], Any]) -> Any:
    """A run is not over while its pods may still hold GPUs."""
    while True:
        try:
            return request()
        except ClusterError as error:
            if not error.may_pass:
                raise
            time.sleep(1)
