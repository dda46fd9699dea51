"""Follows the objects of one kind: it lists them once, and then watches them until closed."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from typing import Protocol

from .connection import Cluster
from .kubeconfig import ClusterError
from .resources import EVENTS, PODS, Object, Resource

_WATCH_SECONDS = 60  # the server ends it, which also tells a silent connection from a dead one
# In seconds, before the next request.
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 3.0
_REFUSED_PAUSE = 30.0
# Warnings alone would not do, as an autoscaler announces a new node in a normal event.
_ROUTINE_EVENTS = (
    *("SuccessfulCreate", "SuccessfulCreatePod", "SuccessfulCreateService", "SuccessfulDelete"),
    *("Scheduled", "Pulling", "Pulled", "Created", "Started", "Killing", "Completed"),
)

OnChange = Callable[[str, Object], None]


class Watching(Protocol):
    """A watch as its user sees it, whether it is its own or shared."""

    @property
    def has_listed(self) -> bool: ...

    @property
    def error(self) -> ClusterError | None: ...

    def close(self) -> None: ...


# Starts watching those objects of a kind that concern one workload.
Source = Callable[[Resource, OnChange], Watching]


def selectors_for(resource: Resource, pods: str, workloads: dict[str, str]) -> dict[str, str]:
    """Return the query that selects objects of this kind. `pods` is the pods' label selector."""
    if resource == PODS:
        return {"labelSelector": pods}
    if resource == EVENTS:  # they have no labels to go by
        return {"fieldSelector": ",".join(f"reason!={reason}" for reason in _ROUTINE_EVENTS)}
    return workloads


def own_source(cluster: Cluster, pods: str, **workloads: str) -> Source:
    """Return a source whose watches are not shared."""

    def watch(resource: Resource, on_change: OnChange) -> Watch:
        return Watch(cluster, resource, on_change, **selectors_for(resource, pods, workloads))

    return watch


class Watch:
    """Calls `on_change` with "ADDED", "MODIFIED" or "DELETED" and the object, on its own thread."""

    def __init__(
        self, cluster: Cluster, resource: Resource, on_change: OnChange, **selectors: str
    ) -> None:
        self._cluster = cluster
        self._resource = resource
        self._selectors = selectors
        self._on_change = on_change
        self._known: dict[str, Object] = {}  # by uid
        self._version: str | None = None  # to watch from; with None, it has to list first
        self._closed = threading.Event()
        self._pause = 0.0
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
                self._on_unreadable_answer()
            except ClusterError as error:
                self._on_error(error)
            self._closed.wait(max(self._pause, _FIRST_PAUSE))

    def _on_unreadable_answer(self) -> None:
        self._version = None
        self._pause = _LONGEST_PAUSE
        message = "The answer from the cluster's address does not come from Kubernetes."
        hint = "Check any proxy between this machine and the cluster."
        self.error = ClusterError("cluster-unreachable", message, hint)

    def _on_error(self, error: ClusterError) -> None:
        """Note an error that the user should hear of, and lengthen the pause."""
        has_failed_before = self._pause > 0
        if error.status == 410:  # the version is too old to go on from
            self._version = None
        elif has_failed_before or error.status == 403:  # one dropped connection is no news
            self.error = error

        if error.status in (403, 404):
            self._pause = _REFUSED_PAUSE
        else:
            self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)

    def _list(self) -> None:
        """Report every object that exists, and those that have gone since the last time."""
        listing = self._cluster.listing(self._resource, **self._selectors)
        present = {item["metadata"]["uid"] for item in listing["items"]}
        for uid in self._known.keys() - present:
            self._apply("DELETED", self._known[uid])
        for item in listing["items"]:
            self._apply("MODIFIED", item)
        self._version = listing["metadata"]["resourceVersion"]
        self.has_listed = True

    def _follow(self) -> None:
        """Report each change until the server ends the watch."""
        query = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        path = self._cluster.path(self._resource)
        for lines in self._cluster.lines(path, query, _WATCH_SECONDS + 10):
            self.error = None
            self._pause = 0.0
            for line in filter(None, lines):
                change = json.loads(line)
                if change["type"] == "ERROR" or self._closed.is_set():
                    self._version = None  # too old to go on from
                    return
                self._version = change["object"]["metadata"]["resourceVersion"]
                if change["type"] != "BOOKMARK":
                    self._apply(change["type"], change["object"])

    def _apply(self, change: str, item: Object) -> None:
        """Note one change, and report it."""
        item["kind"] = self._resource.kind  # a list leaves it out
        item["metadata"].pop("managedFields", None)
        if change == "DELETED":
            self._known.pop(item["metadata"]["uid"], None)
        else:
            self._known[item["metadata"]["uid"]] = item
        self._on_change(change, item)
