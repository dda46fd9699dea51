"""Watches that trials or steps share, so that their number does not grow with the run."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable

from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import EVENTS, Object, Resource
from ..client.watch import OnChange, Source, Watch, selectors_for
from .workload_state import is_about

Wanted = Callable[[Object], bool]


class SharedWatches:
    """One watch for each resource, started when it is first needed.

    `pods` and `workloads` are selectors, as for `watch.own_source`.
    """

    def __init__(self, cluster: Cluster, pods: str, **workloads: str) -> None:
        self._cluster = cluster
        self._pod_selector = pods
        self._workload_selectors = workloads
        self._watches: dict[Resource, _SharedWatch] = {}
        self._lock = threading.Lock()

    def source(self, name: str, wanted: Wanted) -> Source:
        """Return a source of the objects that are `wanted`, and of the events about `name`."""

        def subscribe(resource: Resource, on_change: OnChange) -> _Subscription:
            watch = self._watch_of(resource)
            if resource is EVENTS:
                return watch.subscribe(functools.partial(is_about, name=name), on_change)
            return watch.subscribe(wanted, on_change)

        return subscribe

    def close(self) -> None:
        with self._lock:
            for shared in self._watches.values():
                shared.watch.close()

    def _watch_of(self, resource: Resource) -> _SharedWatch:
        with self._lock:
            if resource not in self._watches:
                selectors = selectors_for(resource, self._pod_selector, self._workload_selectors)
                self._watches[resource] = _SharedWatch(self._cluster, resource, selectors)
            return self._watches[resource]


class _SharedWatch:
    """A watch that passes each change on to the subscribers that want it."""

    def __init__(self, cluster: Cluster, resource: Resource, selectors: dict[str, str]) -> None:
        self._objects: dict[str, Object] = {}  # by uid
        self._subscribers: dict[_Subscription, tuple[Wanted, OnChange]] = {}
        self._lock = threading.Lock()
        self.watch = Watch(cluster, resource, self._publish, **selectors)

    def subscribe(self, wanted: Wanted, on_change: OnChange) -> _Subscription:
        """Add a subscriber, and tell it of the objects that are there already."""
        subscription = _Subscription(self)
        with self._lock:
            self._subscribers[subscription] = (wanted, on_change)
            for item in filter(wanted, self._objects.values()):
                on_change("ADDED", item)
        return subscription

    def unsubscribe(self, subscription: _Subscription) -> None:
        with self._lock:
            self._subscribers.pop(subscription, None)

    def _publish(self, change: str, item: Object) -> None:
        uid = item["metadata"]["uid"]
        with self._lock:
            if change == "DELETED":
                self._objects.pop(uid, None)
            else:
                self._objects[uid] = item
            for wanted, on_change in self._subscribers.values():
                if wanted(item):
                    on_change(change, item)


class _Subscription:
    """What a subscriber holds in place of a watch of its own."""

    def __init__(self, shared: _SharedWatch) -> None:
        self._shared = shared

    @property
    def has_listed(self) -> bool:
        return self._shared.watch.has_listed

    @property
    def error(self) -> ClusterError | None:
        return self._shared.watch.error

    def close(self) -> None:
        self._shared.unsubscribe(self)
