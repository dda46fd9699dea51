"""Follows one trial, whether we start it or Katib does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ....errors import Error
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....runtime import events, failures
from ....runtime.events import Event, Finding, Outcome
from .. import labels
from ..client.connection import Cluster
from ..client.resources import Object
from ..client.watch import Source
from ..jobs.execution import WorkloadExecution
from ..jobs.lifecycle import launch_failure
from ..katib.following import LASTING_SECONDS
from ..monitoring.shared_watches import SharedWatches
from ..monitoring.workload_state import Report
from ..objects.run_objects import RunObjects
from ..storage.remote_store import RemoteStore
from . import plans
from .search_objects import KatibTrialObjects, TrialObjects


@dataclass
class SearchContext:
    """What a search shares with its trials."""

    record: Record
    cluster: Cluster
    shared_watches: SharedWatches
    remote_store: RemoteStore
    # Tells whether Katib has an unfinished Trial of this name. Its job comes a moment after it.
    is_unfinished_trial: Callable[[str], bool]


class TrialExecution(WorkloadExecution):
    """Follows the workload of one trial, and launches it unless Katib does."""

    def __init__(
        self, home: Home, folder: RunFolder, record: Record, search: SearchContext
    ) -> None:
        super().__init__(home, folder, record, is_owner=home.started_here(search.record))
        self._search = search
        self._workload = self._plan.workload or ""
        self._is_katib_trial = plans.is_katib_trial(self._plan)
        self._launched_as: str | None = None  # the kind of its workload
        if self._is_katib_trial:
            self._plan = replace(self._plan, fallback=None)

    def observe(self, event: Event) -> None:
        super().observe(event)
        if isinstance(event, events.WorkloadLaunched):
            self._launched_as = event.engine

    def release(self) -> None:
        is_ours_to_delete = self._is_owner and not self._is_katib_trial
        if self._run_objects and self._outcome and is_ours_to_delete:
            with contextlib.suppress(Error):  # the search's own end tries again
                self._run_objects.delete_workloads()
        super().release()

    def _advance(self, report: Report) -> Iterator[Event]:
        lacks_job = self._waits_for_katib(report)
        timeout = self._plan.config.start_timeout
        if self._timers.held("no job for good", lacks_job and self._is_owner, timeout):
            self._start_collecting(
                Outcome(failures.never_started([self._plan.chief.name], timeout))
            )
        elif self._timers.held("no job", lacks_job, LASTING_SECONDS):
            yield from self._observation.blocking_findings([self._missing_job_finding()])
        elif not lacks_job:
            yield from super()._advance(report)

    def _waits_for_katib(self, report: Report) -> bool:
        """Tell whether Katib has made the Trial, but not its job."""
        if report.workloads or self._collection:
            return False
        return self._search.is_unfinished_trial(self._workload)

    def _missing_job_finding(self) -> Finding:
        message = f"Katib has not made its {self._workload_state.kind.resource.kind}."
        command = f"kubectl describe trial {self._workload}"
        hint = f"`{command}` says why. `--engine optuna` needs no Katib."
        return Finding("katib-stuck", message, hint)

    def _reach(self) -> tuple[RunObjects, Source, RemoteStore]:
        search = self._search
        source = search.shared_watches.source(self._workload, self._belongs_to_trial)
        objects_class = KatibTrialObjects if self._is_katib_trial else TrialObjects
        run_objects = objects_class(search.cluster, search.record, self._plan)
        return run_objects, source, search.remote_store

    def _belongs_to_trial(self, item: Object) -> bool:
        return labels.on(item, labels.TRIAL) == self._workload

    def _read_launch_state(self, run_objects: RunObjects) -> None:
        if self._is_katib_trial:
            self._is_launched = True
            return
        # Other machines hear of a trial only once it has been launched.
        self._is_launched = bool(self._launched_as) or not self._is_owner
        if self._launched_as:
            self._follow_as(self._launched_as)
        else:
            annotations = run_objects.annotations() or {}
            self._follow_as(annotations.get(labels.ENGINE))

    def _change_engine(self, run_objects: RunObjects, engine: str) -> Iterator[Event]:
        yield events.WorkloadLaunched(None)
        run_objects.change_engine(self._workload_state.kind.name, engine)
        self._read_launch_state(run_objects)

    def _launch(self, run_objects: RunObjects) -> Iterator[Event]:
        try:
            run_objects.launch(self._workload_state.kind.name)
        except Error as error:
            if error.code == "results-lost":  # the whole search has been deleted
                self._start_collecting(None)
            else:
                self._start_collecting(Outcome(launch_failure(error)))
            return
        # If the recorder dies before this event, the next finds that the workload exists.
        yield events.WorkloadLaunched(self._workload_state.kind.name)
        self._is_launched = True
