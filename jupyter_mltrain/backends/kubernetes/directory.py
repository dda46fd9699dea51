"""Reads or watches the objects in a namespace, in order to list its runs and adopt them."""

from __future__ import annotations

import functools
import threading

from ...config import names
from ...records.folder import RunFolder
from ...records.home import Home
from . import adoption, labels
from .client.connection import Cluster
from .client.kubeconfig import ClusterError
from .client.resources import CONFIG_MAPS, EXPERIMENTS, WORKFLOWS, Object, Resource
from .client.waiting import in_background
from .client.watch import Watch
from .listing import Listed, runs_among
from .objects.workloads import KINDS

_RESOURCES = [CONFIG_MAPS, EXPERIMENTS, WORKFLOWS, *(kind.resource for kind in KINDS.values())]


class Directory:
    """The runs in a namespace. It has none until `read_once` or `keep_current` is called."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._objects: dict[str, Object] = {}  # by uid
        self._lock = threading.Lock()
        self._watches: list[Watch] = []

    def read_once(self) -> None:
        """List the objects of all kinds, side by side."""
        futures = {
            resource: in_background(functools.partial(self._list, resource))
            for resource in _RESOURCES
        }
        for resource, future in futures.items():
            for item in future.result():
                self._apply("ADDED", {**item, "kind": resource.kind})

    def keep_current(self) -> None:
        """Watch the objects of all kinds that the cluster has, until `close`."""
        for resource in filter(self.cluster.serves, _RESOURCES):
            self._watches.append(Watch(self.cluster, resource, self._apply, **_selectors(resource)))

    def close(self) -> None:
        for watch in self._watches:
            watch.close()

    def runs(self) -> list[Listed]:
        """Return the runs, newest first."""
        with self._lock:
            objects = list(self._objects.values())
        return runs_among(objects)

    def find(self, name: str) -> Listed | None:
        """Return the run of that name, or else the job's latest, whoever started it."""
        runs = self.runs()
        job = names.job_name(name)
        by_name = [run for run in runs if run.name == name]
        matches = by_name or [run for run in runs if run.job == job]
        return matches[0] if matches else None

    def adopt(self, home: Home, listed: Listed) -> RunFolder:
        """Give a run a folder in the home folder, so that it can be followed."""
        return adoption.adopt(self.cluster, home, listed)

    def _list(self, resource: Resource) -> list[Object]:
        """Return the objects of one kind. Only ConfigMaps have to be there and readable."""
        try:
            return list(self.cluster.listing(resource, **_selectors(resource))["items"])
        except ClusterError as error:
            if resource is CONFIG_MAPS or error.status not in (403, 404):
                raise
            return []

    def _apply(self, change: str, item: Object) -> None:
        uid = item["metadata"]["uid"]
        with self._lock:
            if change == "DELETED":
                self._objects.pop(uid, None)
            else:
                self._objects[uid] = item


def _selectors(resource: Resource) -> dict[str, str]:
    return {"labelSelector": labels.RUN} if resource is CONFIG_MAPS else {}
