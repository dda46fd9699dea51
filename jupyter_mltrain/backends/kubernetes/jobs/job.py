"""Follows one of our jobs, which has its objects to itself."""

from __future__ import annotations

from collections.abc import Iterator

from ....errors import Error
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....runtime import event_stream
from .. import labels
from ..client.connection import Cluster
from ..client.watch import Source, own_source
from ..objects.run_objects import Deployment
from ..searches.search_objects import SearchDeployment
from ..storage.remote_store import Shelf
from .execution import WorkloadExecution
from .lifecycle import Custody, cut_off_verdict, launch_failure
from .warm_pool import KeptDeployment


def deployment_of(cluster: Cluster, home: Home, folder: RunFolder, record: Record) -> Deployment:
    if record.plan.get("keep_warm"):
        return KeptDeployment(cluster, home, folder, record)
    return (SearchDeployment if record.search else Deployment)(cluster, record, home.identity())


class JobExecution(WorkloadExecution):
    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__(home, folder, record, is_owner=home.started_here(record))
        self._custody = Custody(home, folder, record, self._deploy)

    def advance(self) -> Iterator[event_stream.Event]:
        return iter([cut_off_verdict()]) if self._custody.was_cut_off else super().advance()

    def release(self) -> None:
        settled = self._settlement if self._settling else None
        self._custody.release(
            self._verdict,
            has_started=not settled or settled.has_started,
            is_collected=not (settled and settled.is_incomplete),
        )
        super().release()

    def _deploy(self) -> Deployment:
        parts = (self._home, self._folder, self._record)
        return self._deployment or deployment_of(Cluster(self._plan.place), *parts)

    def _reach(self) -> tuple[Deployment, Source, Shelf]:
        deployment, ours = self._deploy(), labels.selector(self._record.name)
        self._shelf = Shelf(deployment, self._picture.pods)
        return deployment, own_source(deployment.cluster, ours, labelSelector=ours), self._shelf

    def _learn(self, deployment: Deployment) -> None:
        """The anchor says how far the owner has got."""
        notes = deployment.annotations() or {}
        self._is_launched = labels.UNLAUNCHED not in notes
        self._follow_as(notes.get(labels.ENGINE))

    def _change_engine(self, deployment: Deployment, engine: str) -> Iterator[event_stream.Event]:
        deployment.change_engine(self._picture.kind.name, engine)
        self._learn(deployment)
        return iter(())

    def _launch(self, deployment: Deployment) -> Iterator[event_stream.Event]:
        try:
            if self._is_owner and self._custody.has_sent(self._shelf, lambda: bool(self._settling)):
                deployment.launch(self._picture.kind.name)
                self._is_launched = True
                return
        except (Error, OSError) as error:
            self._settle({"failure": launch_failure(error)})
        yield from self._observation.if_new("waiting", reason=self._custody.reason)
        if not self._is_owner and self._timers.every("looking", 2):
            self._learn(deployment)
