"""What the executions of our jobs and of foreign jobs share: staying in touch with the cluster."""

from __future__ import annotations

import abc
import time
from collections.abc import Generator, Iterator

from ....runtime.events import Event
from ..client.kubeconfig import ClusterError
from ..monitoring.observation import Observation, out_of_touch
from ..monitoring.workload_state import Report


class ObservedExecution(abc.ABC):
    """An execution that acts on reports about a workload, whenever the cluster answers."""

    outlives_recorder = True
    _pause_seconds: float  # after the cluster has failed to answer

    def __init__(self, observation: Observation) -> None:
        self._observation = observation

    def read(self) -> Iterator[tuple[str, bytes]]:
        return self._observation.read()

    def advance(self) -> Iterator[Event]:
        is_in_touch = yield from self._check_contact()
        if not is_in_touch:
            return
        try:
            yield from self._advance(self._observation.report())
        except ClusterError as error:
            yield from self._lose_contact(error)

    def release(self) -> None:
        self._observation.discard()

    @abc.abstractmethod
    def _start(self) -> Iterator[Event]:
        """Connect to the cluster and start the observation, or yield the run's outcome."""

    @abc.abstractmethod
    def _advance(self, report: Report) -> Iterator[Event]:
        """Act on a report that is up to date."""

    def _check_contact(self) -> Generator[Event, None, bool]:
        """Start the observation if need be, and return whether it is up to date."""
        observation = self._observation
        if not observation.has_started:
            try:
                yield from self._start()
            except ClusterError as error:
                yield from self._lose_contact(error)
                return False
        if not observation.has_started:
            return False
        if watch_error := observation.error:
            yield from self._lose_contact(watch_error)
            return False
        return observation.is_current

    def _lose_contact(self, error: ClusterError) -> Iterator[Event]:
        """Say that the cluster does not answer, and pause before the next try."""
        yield from self._observation.blocking_findings([out_of_touch(error)])
        time.sleep(self._pause_seconds)
