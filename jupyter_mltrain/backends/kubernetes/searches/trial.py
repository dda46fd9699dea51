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
class Shared:
    """What a search's trials have from it."""

    record: Record
    cluster: Cluster
    shared_watches: SharedWatches
    remote_store: RemoteStore
    is_awaited: Callable[[str], bool]  # by Katib, which makes a Trial's job a moment after it


class TrialExecution(WorkloadExecution):
    def __init__(self, home: Home, folder: RunFolder, record: Record, shared: Shared) -> None:
        super().__init__(home, folder, record, is_owner=home.started_here(shared.record))
        assert record.plan.trial
        self._shared, self._is_katibs = shared, not plans.is_ours(record.plan.trial.key)
        self._launched_as: str | None = None
        if self._is_katibs:
            self._plan = replace(self._plan, fallback=None)

    def observe(self, event: Event) -> None:
        super().observe(event)
        if isinstance(event, events.WorkloadLaunched):
            self._launched_as = event.engine

    def release(self) -> None:
        if self._run_objects and self._is_owner and self._outcome and not self._is_katibs:
            with contextlib.suppress(Error):  # the search's own end tries again
                self._run_objects.delete_workloads()
        super().release()

    def _advance(self, report: Report) -> Iterator[Event]:
        name, patience = self._plan.workload or "", self._plan.config.start_timeout
        is_jobless = not (report.workloads or self._settling) and self._shared.is_awaited(name)
        if self._timers.held("no job for good", is_jobless and self._is_owner, patience):
            self._settle(Outcome(failures.never_started([self._plan.chief.name], patience)))
        elif self._timers.held("no job", is_jobless, LASTING_SECONDS):
            message = f"Katib has not made its {self._workload_state.kind.resource.kind}."
            hint = f"`kubectl describe trial {name}` says why. `--engine optuna` needs no Katib."
            yield from self._observation.blocking_findings([Finding("katib-stuck", message, hint)])
        elif not is_jobless:
            yield from super()._advance(report)

    def _reach(self) -> tuple[RunObjects, Source, RemoteStore]:
        shared, name = self._shared, self._plan.workload or ""
        kind = KatibTrialObjects if self._is_katibs else TrialObjects
        source = shared.shared_watches.source(
            name, lambda item: labels.on(item, labels.TRIAL) == name
        )
        return kind(shared.cluster, shared.record, self._plan), source, shared.remote_store

    def _learn(self, run_objects: RunObjects) -> None:
        """Others hear of a trial only once it has been launched."""
        self._is_launched = bool(self._launched_as) or self._is_katibs or not self._is_owner
        if not self._is_katibs:
            self._follow_as(
                self._launched_as or (run_objects.annotations() or {}).get(labels.ENGINE)
            )

    def _change_engine(self, run_objects: RunObjects, engine: str) -> Iterator[Event]:
        yield events.WorkloadLaunched(engine=None)
        run_objects.change_engine(self._workload_state.kind.name, engine)
        self._learn(run_objects)

    def _launch(self, run_objects: RunObjects) -> Iterator[Event]:
        """If the recorder dies before the event, the next finds that the workload exists."""
        try:
            run_objects.launch(self._workload_state.kind.name)
        except Error as error:
            is_withdrawn = error.code == "results-lost"  # the whole search is
            self._settle(None if is_withdrawn else Outcome(launch_failure(error)))
            return
        yield events.WorkloadLaunched(engine=self._workload_state.kind.name)
        self._is_launched = True
