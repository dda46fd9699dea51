"""Ends a job's pods, and fetches its logs and results."""

from __future__ import annotations

import time
from collections.abc import Callable

from ....errors import Error
from ....records.folder import RunFolder
from ....records.home import Home
from ....runtime import events, serialization
from ....runtime.events import Failure, Finding, Outcome, Status
from ....runtime.storage import object_store
from ....runtime.storage.object_store import ObjectStore
from ..client.kubeconfig import ClusterError
from ..client.waiting import Timers, after
from ..monitoring.observation import Observation
from ..monitoring.outcomes import lost_results
from ..objects.run_objects import RunObjects
from ..objects.workloads import StepPod
from ..storage.remote_store import RemoteStore
from ..storage.result_files import ResultFiles
from .cleanup import FILE_SERVER_SECONDS
from .retrying import insist, retry

_PEERS_SECONDS = 35  # a pod that is deleted has 30 s to store its files
_AFTER_FAILURE_SECONDS = 300  # how long to wait for the store of a job that has failed
_STATUS_SECONDS = 10


class ResultCollector:
    """Collects the results of one job.

    `departed` holds the replicas whose output has arrived whole. The recorder adds to it.
    """

    def __init__(
        self,
        home: Home,
        folder: RunFolder,
        run_objects: RunObjects,
        observation: Observation,
        remote_store: RemoteStore,
        departed: set[str],
    ) -> None:
        self.blocked_reason: str | None = None  # why the results have not come yet
        self.has_started = True
        self.is_incomplete = False  # something was left in the store, so that must stay
        self._folder = folder
        self._run_objects = run_objects
        self._observation = observation
        self._remote_store = remote_store
        self._departed = departed
        self._paths = observation.paths
        self._files = ResultFiles(home, folder, run_objects, self._paths)

    def collect(
        self, reported: Outcome | None, decided: Outcome | None, *, is_launched: bool, has_run: bool
    ) -> Outcome | None:
        """End the pods, fetch the results, and return the outcome, or None for a stopped job.

        `reported` is the runtime's own outcome. `decided` is the recorder's, or None if the job
        is being stopped.
        """
        has_succeeded = reported is not None and reported.failure is None
        has_failed = reported is not None and reported.failure is not None
        known = decided or reported
        if insist(self._run_objects.annotations) is None:
            if has_succeeded:
                return Outcome(lost_results("it was removed from the cluster"))
            return known
        self.has_started = reported is not None or (is_launched and self._may_have_started())
        self._end_pods(has_succeeded=has_succeeded, may_stay_warm=reported is not None and has_run)
        if not self.has_started:
            return decided
        try:
            return self._fetch_with_retries(reported, decided, self._time_limit(has_failed))
        except (OSError, ClusterError):
            self._give_up()
            return None if has_succeeded else known
        except Error as error:
            return Outcome(Failure.from_error(error)) if has_succeeded else known

    def _may_have_started(self) -> bool:
        """Tell whether the job has started, or may have while we were not looking."""
        workload_state = self._observation.workload_state
        report = workload_state.report()
        has_output = any(log.log_buffer.positions for log in self._observation.logs.values())
        if has_output or report.ended:
            return True
        exists = report.workloads > 0
        if not exists and isinstance(workload_state.kind, StepPod):  # it has no workload
            exists = bool(workload_state.pods())
        are_all_waiting = all(
            state.status is Status.PENDING or state.problem for state in report.replicas.values()
        )
        return not (exists and are_all_waiting)

    def _end_pods(self, *, has_succeeded: bool, may_stay_warm: bool) -> None:
        """Delete the pods, let them end by themselves, or keep them warm. Wait for their output."""
        run_objects = self._run_objects
        wants_warm = bool(run_objects.plan.config.keep_warm) and not self._folder.stop_file.exists()
        stays_warm = may_stay_warm and wants_warm and self._are_all_running()
        if not (has_succeeded or stays_warm):
            insist(run_objects.delete_workloads)
        self._wait_for_replicas()
        if not stays_warm:
            return
        have_all_departed = self._departed >= self._observation.logs.keys()
        if have_all_departed:
            insist(run_objects.keep_workloads)
        else:
            insist(run_objects.delete_workloads)

    def _are_all_running(self) -> bool:
        """Tell whether all pods still run. A short job can end before the cluster says they do."""
        is_late = after(_STATUS_SECONDS)
        while True:
            report = self._observation.workload_state.report()
            statuses = {state.status for state in report.replicas.values()}
            if Status.PENDING not in statuses or is_late():
                return statuses == {Status.RUNNING}
            time.sleep(0.03)

    def _wait_for_replicas(self) -> None:
        """Wait until each replica has departed, or its log has been read to the end."""
        is_late = after(_PEERS_SECONDS)
        followers = self._observation.followers
        while not is_late():
            if all(name in self._departed or each.is_done for name, each in followers.items()):
                return
            time.sleep(0.03)

    def _time_limit(self, has_failed: bool) -> Callable[[], bool]:
        """Return a function that tells when to stop waiting for the store.

        There is a limit only once the job has failed or is stopped, as otherwise the store may
        hold a trained model.
        """
        timers = Timers()

        def gives_up() -> bool:
            is_stopped = self._folder.stop_file.exists() or not self._folder.path.exists()
            seconds = FILE_SERVER_SECONDS if is_stopped else _AFTER_FAILURE_SECONDS
            return timers.held("no contact", is_stopped or has_failed, seconds)

        return gives_up

    def _fetch_with_retries(
        self, reported: Outcome | None, decided: Outcome | None, gives_up: Callable[[], bool]
    ) -> Outcome | None:
        def fetch() -> Outcome | None:
            with self._remote_store.open(gives_up) as store:
                return self._fetch_all(store, reported, decided)

        def should_retry(error: BaseException) -> bool:
            if not isinstance(error, (OSError, ClusterError)):
                return False
            self.blocked_reason = error.message if isinstance(error, ClusterError) else f"{error}."
            return not gives_up()

        return retry(fetch, should_retry)

    def _give_up(self) -> None:
        """Leave the files where they are, and tell the user how to get or remove them."""
        self.is_incomplete = True
        run = self._run_objects.run
        message = f"Its files are still in the cluster or the store: {self.blocked_reason}"
        hint = (
            "Deleting the run deletes them. To fetch them again, run `mltrain delete --forget "
            f"{run}`, and then attach to the run."
        )
        self._add_finding(Finding("not-fetched", message, hint))

    def _add_finding(self, finding: Finding) -> None:
        event = events.FindingAdded(finding)
        self._observation.logs[self._run_objects.plan.chief.name].add_event(event)

    def _fetch_all(
        self, store: ObjectStore, reported: Outcome | None, decided: Outcome | None
    ) -> Outcome | None:
        """Fetch the rest of the logs and the results, and return the outcome."""
        for name, log in self._observation.logs.items():
            if name not in self._departed:
                log.refill(store)
        outcome = (decided or reported) if reported else self._read_outcome(store)
        if outcome is None and decided:  # other readers get it from the store
            object_store.write_json(store, self._paths.outcome, serialization.to_json(decided))
        marks = store.sizes(self._paths.marks)
        if outcome and not outcome.failure and self._paths.outcome not in marks:
            return Outcome(lost_results("the pod that held them was evicted"))
        self._files.fetch(store)
        if self._files.rejected:
            finding = self._files.finding()
            if outcome and not outcome.failure and self._files.has_rejected_outputs:
                failure = Failure(finding.code, finding.message, finding.hint)
                return Outcome(failure, outcome.finished)
            self._add_finding(finding)
        return outcome or decided

    def _read_outcome(self, store: ObjectStore) -> Outcome | None:
        stored = object_store.read_json(store, self._paths.outcome)
        return None if stored is None else serialization.from_json(Outcome, stored)
