"""Follows one of our jobs that has its objects to itself, unlike a trial or a step of Argo's."""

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
    """Return a job's objects, whose workloads may come from the warm pool."""
    if record.plan.config.keep_warm:
        return WarmPoolObjects(cluster, home, folder, record)
    return RunObjects(cluster, record, home.identity())


class JobExecution(WorkloadExecution):
    """The execution of a job, which also uploads its data and removes its objects."""

    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__(home, folder, record, is_owner=home.started_here(record))
        self._lifecycle = Lifecycle(home, folder, record, self._get_objects)

    def advance(self) -> Iterator[Event]:
        if self._lifecycle.was_cut_off:
            yield cut_off_outcome()
        else:
            yield from super().advance()

    def release(self) -> None:
        has_started = True
        is_collected = True
        if self._collection:
            has_started = self._result_collector.has_started
            is_collected = not self._result_collector.is_incomplete
        self._lifecycle.release(self._outcome, has_started=has_started, is_collected=is_collected)
        super().release()

    def _get_objects(self) -> RunObjects:
        """Return the job's objects, logging in to the cluster if that has not been done."""
        if self._run_objects:
            return self._run_objects
        return objects_of(Cluster(self._plan.target), self._home, self._folder, self._record)

    def _reach(self) -> tuple[RunObjects, Source, RemoteStore]:
        run_objects = self._get_objects()
        selector = labels.selector(self._record.name)
        source = own_source(run_objects.cluster, selector, labelSelector=selector)
        self._remote_store = RemoteStore(run_objects, self._workload_state.pods)
        return run_objects, source, self._remote_store

    def _read_launch_state(self, run_objects: RunObjects) -> None:
        """Read from the run's ConfigMap how far its owner has got."""
        annotations = run_objects.annotations() or {}
        self._is_launched = labels.UNLAUNCHED not in annotations
        self._follow_as(annotations.get(labels.ENGINE))

    def _change_engine(self, run_objects: RunObjects, engine: str) -> Iterator[Event]:
        run_objects.change_engine(self._workload_state.kind.name, engine)
        self._read_launch_state(run_objects)
        return iter(())

    def _launch(self, run_objects: RunObjects) -> Iterator[Event]:
        """Launch the workload once its data is sent. Any other recorder waits for the owner."""
        try:
            if self._is_owner and self._lifecycle.has_sent(self._remote_store, self._is_ending):
                run_objects.launch(self._workload_state.kind.name)
                self._is_launched = True
                return
        except (Error, OSError) as error:
            self._start_collecting(Outcome(launch_failure(error)))
        yield from self._observation.if_new(events.Waiting(self._lifecycle.reason))
        if not self._is_owner and self._timers.every("looking", 2):
            self._read_launch_state(run_objects)

    def _is_ending(self) -> bool:
        return self._collection is not None
