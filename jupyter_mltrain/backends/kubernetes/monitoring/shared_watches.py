"""Watches that the trials of one search share, so that their number does not grow with them."""

from __future__ import annotations

import threading
from collections.abc import Callable

from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import EVENTS, Object, Resource
from ..client.watch import OnChange, Source, Watch, selectors_for
from .workload_state import is_about

Wanted = Callable[[Object], bool]


class SharedWatches:
    def __init__(self, cluster: Cluster, pods: str, **workloads: str) -> None:
        """The selectors are those of `watch.own_source`."""
        self._cluster, self._pods, self._workloads = cluster, pods, workloads
        self._shared_watches: dict[Resource, _SharedWatch] = {}
        self._lock = threading.Lock()

    def source(self, name: str, wanted: Wanted) -> Source:
        """Of the objects that are `wanted`, and of the events about all that is named so."""

        def subscribe(resource: Resource, on_change: OnChange) -> _Subscription:
            test = (lambda event: is_about(event, name)) if resource is EVENTS else wanted
            with self._lock:
                if resource not in self._shared_watches:
                    selectors = selectors_for(resource, self._pods, self._workloads)
                    self._shared_watches[resource] = _SharedWatch(
                        self._cluster, resource, selectors
                    )
            return self._shared_watches[resource].subscribe(test, on_change)

        return subscribe


class _SharedWatch:
    def __init__(self, cluster: Cluster, resource: Resource, selectors: dict[str, str]) -> None:
        self._known: dict[str, Object] = {}
        self._subscribers: dict[_Subscription, tuple[Wanted, OnChange]] = {}
        self._lock = threading.Lock()
        self.watch = Watch(cluster, resource, self._pass_on, **selectors)

    def subscribe(self, wanted: Wanted, on_change: OnChange) -> _Subscription:
        with self._lock:
            self._subscribers[subscription := _Subscription(self)] = wanted, on_change
            for item in filter(wanted, self._known.values()):
                on_change("ADDED", item)
        return subscription

    def cancel(self, subscription: _Subscription) -> None:
        with self._lock:
            self._subscribers.pop(subscription, None)

    def _pass_on(self, change: str, item: Object) -> None:
        with self._lock:
            self._known[item["metadata"]["uid"]] = item
            if change == "DELETED":
                del self._known[item["metadata"]["uid"]]
            for wanted, on_change in self._subscribers.values():
                if wanted(item):
                    on_change(change, item)


class _Subscription:
    def __init__(self, feed: _SharedWatch) -> None:
        self._feed = feed

    @property
    def has_listed(self) -> bool:
        return self._feed.watch.has_listed

    @property
    def error(self) -> ClusterError | None:
        return self._feed.watch.error

    def close(self) -> None:
        self._feed.cancel(self)
