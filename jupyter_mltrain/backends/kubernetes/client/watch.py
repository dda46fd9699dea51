"""One list, then one watch, for as long as the process needs it."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from typing import Protocol

from .connection import Cluster
from .kubeconfig import ClusterError
from .resources import EVENTS, PODS, Object, Resource

_WATCH_SECONDS = 60  # the server ends it, which also tells a silent connection from a dead one
_FIRST_PAUSE, _LONGEST_PAUSE, _REFUSED_PAUSE = 0.1, 3.0, 30.0

OnChange = Callable[[str, Object], None]


class Watching(Protocol):
    @property
    def has_listed(self) -> bool: ...

    @property
    def error(self) -> ClusterError | None: ...

    def close(self) -> None: ...


Source = Callable[[Resource, OnChange], Watching]  # of the objects that concern one workload


def selectors_for(resource: Resource, pods: str, workloads: dict[str, str]) -> dict[str, str]:
    """`pods` is their label selector. Events have no labels to go by."""
    special = {PODS: {"labelSelector": pods}, EVENTS: {"fieldSelector": "type=Warning"}}
    return special.get(resource, workloads)


def own_source(cluster: Cluster, pods: str, **workloads: str) -> Source:
    return lambda resource, on_change: Watch(
        cluster, resource, on_change, **selectors_for(resource, pods, workloads)
    )


class Watch:
    """Calls `on_change` with "ADDED", "MODIFIED" or "DELETED" and the object, on its own thread."""

    def __init__(
        self,
        cluster: Cluster,
        resource: Resource,
        on_change: OnChange,
        **selectors: str,
    ) -> None:
        self._cluster, self._resource, self._selectors = cluster, resource, selectors
        self._on_change = on_change
        self._known: dict[str, Object] = {}
        self._version: str | None = None
        self._closed, self._pause = threading.Event(), 0.0
        self.has_listed = False
        self.error: ClusterError | None = None  # while what it has said may be out of date
        threading.Thread(target=self._run, name=resource.plural, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                if self._version is None:
                    self._list()
                self._follow()
            except (ValueError, LookupError, TypeError):  # a proxy's page, or half a line
                hint = "Check any proxy between this machine and the cluster."
                self._version, self._pause = None, _LONGEST_PAUSE
                message = "The cluster's answer is not Kubernetes's."
                self.error = ClusterError("cluster-unreachable", message, hint)
            except ClusterError as error:
                if error.status == 410:
                    self._version = None
                elif self._pause or error.status == 403:  # one dropped connection is no news
                    self.error = error
                self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
                if error.status in (403, 404):
                    self._pause = _REFUSED_PAUSE
            self._closed.wait(max(self._pause, _FIRST_PAUSE))

    def _list(self) -> None:
        listing = self._cluster.listing(self._resource, **self._selectors)
        present = {item["metadata"]["uid"] for item in listing["items"]}
        for uid in self._known.keys() - present:
            self._apply("DELETED", self._known[uid])
        for item in listing["items"]:
            self._apply("MODIFIED", item)
        self._version = listing["metadata"]["resourceVersion"]
        self.has_listed = True

    def _follow(self) -> None:
        query = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        path = self._cluster.path(self._resource)
        for lines in self._cluster.lines(path, query, _WATCH_SECONDS + 10):
            self.error, self._pause = None, 0.0
            for change in map(json.loads, filter(None, lines)):
                if change["type"] == "ERROR" or self._closed.is_set():
                    self._version = None  # too old to go on from
                    return
                self._version = change["object"]["metadata"]["resourceVersion"]
                if change["type"] != "BOOKMARK":
                    self._apply(change["type"], change["object"])

    def _apply(self, change: str, item: Object) -> None:
        item["kind"] = self._resource.kind  # a list leaves it out
        item["metadata"].pop("managedFields", None)
        if change == "DELETED":
            self._known.pop(item["metadata"]["uid"], None)
        else:
            self._known[item["metadata"]["uid"]] = item
        self._on_change(change, item)
