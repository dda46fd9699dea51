"""Follows one of our jobs, which has its objects to itself."""

from __future__ import annotations

from collections.abc import Iterator

from ....errors import Error
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....runtime import events
from ....runtime.events import Event, Outcome
from .. import labels
from ..client.connection import Cluster
from ..client.watch import Source, own_source
from ..objects.run_objects import RunObjects
from ..storage.remote_store import RemoteStore
from .execution import WorkloadExecution
from .lifecycle import Lifecycle, cut_off_outcome, launch_failure
from .warm_pool import WarmPoolObjects


def objects_of(cluster: Cluster, home: Home, folder: RunFolder, record: Record) -> RunObjects:
    if record.plan.config.keep_warm:
        return WarmPoolObjects(cluster, home, folder, record)
    return RunObjects(cluster, record, home.identity())


class JobExecution(WorkloadExecution):
    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__(home, folder, record, is_owner=home.started_here(record))
        self._lifecycle = Lifecycle(home, folder, record, self._deploy)

    def advance(self) -> Iterator[Event]:
        return iter([cut_off_outcome()]) if self._lifecycle.was_cut_off else super().advance()

    def release(self) -> None:
        settled = self._result_collector if self._settling else None
        self._lifecycle.release(
            self._outcome,
            has_started=not settled or settled.has_started,
            is_collected=not (settled and settled.is_incomplete),
        )
        super().release()

    def _deploy(self) -> RunObjects:
        parts = (self._home, self._folder, self._record)
        return self._run_objects or objects_of(Cluster(self._plan.target), *parts)

    def _reach(self) -> tuple[RunObjects, Source, RemoteStore]:
        run_objects, ours = self._deploy(), labels.selector(self._record.name)
        self._remote_store = RemoteStore(run_objects, self._workload_state.pods)
        return (
            run_objects,
            own_source(run_objects.cluster, ours, labelSelector=ours),
            self._remote_store,
        )

    def _learn(self, run_objects: RunObjects) -> None:
        """The anchor says how far the owner has got."""
        notes = run_objects.annotations() or {}
        self._is_launched = labels.UNLAUNCHED not in notes
        self._follow_as(notes.get(labels.ENGINE))

    def _change_engine(self, run_objects: RunObjects, engine: str) -> Iterator[Event]:
        run_objects.change_engine(self._workload_state.kind.name, engine)
        self._learn(run_objects)
        return iter(())

    def _launch(self, run_objects: RunObjects) -> Iterator[Event]:
        try:
            if self._is_owner and self._lifecycle.has_sent(
                self._remote_store, lambda: bool(self._settling)
            ):
                run_objects.launch(self._workload_state.kind.name)
                self._is_launched = True
                return
        except (Error, OSError) as error:
            self._settle(Outcome(launch_failure(error)))
        yield from self._observation.if_new(events.Waiting(self._lifecycle.reason))
        if not self._is_owner and self._timers.every("looking", 2):
            self._learn(run_objects)
