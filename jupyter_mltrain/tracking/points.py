"""Reads the points of a run's curves with the times at which they were logged."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..records.folder import EventReader, RunFolder
from ..records.snapshot import Snapshot
from ..records.steps import CONDITION, PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime.events import Scored


class Point(NamedTuple):
    metric: str
    step: int
    value: float
    time: float


class PointReader:
    """Follows the chief's curves in one run, and gives each point once."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.record = folder.read_record()
        self._reader = EventReader(folder, self.record, from_start=True)
        self._last_given: dict[str, tuple[int, int]] = {}  # by metric: the attempt and the length

    @property
    def snapshot(self) -> Snapshot:
        """The run as far as it has been read."""
        return self._reader.snapshot

    @property
    def offset(self) -> int:
        """How many bytes of events have been read."""
        return self._reader.offset

    def read_new(self) -> Iterator[Point]:
        """Yield the points that have been logged since the last call."""
        for event in self._reader.read_new():
            yield from self._added_points(event.time)
            if isinstance(event, Scored) and (trial := self.record.plan.trial):
                metric = trial.objective.metric
                if metric not in self._last_given:  # it is a variable
                    self._last_given[metric] = (0, 0)
                    yield Point(metric, 0, float(event.value), event.time)

    def has_given(self, metric: str) -> bool:
        """Tell whether any point of this metric has been yielded."""
        return metric in self._last_given

    def parts(self) -> list[RunFolder]:
        """Return the folders of its trials or steps, as far as it has been read."""
        state = self.snapshot
        if isinstance(state, SearchSnapshot):
            return [self.folder.trial(key) for key in state.trials]
        if isinstance(state, PipelineSnapshot):
            nodes = (node for node in state.nodes.values() if node.kind != CONDITION)
            return [self.folder.step(node.key) for node in nodes if node.has_run]
        return []

    def _added_points(self, time: float) -> Iterator[Point]:
        for metric, series in self.snapshot.chief.metrics.items():
            length = len(series.steps)
            attempt, start = self._last_given.get(metric, (series.attempt, 0))
            if attempt != series.attempt:  # a retry has replaced the end of the curve
                start = length - 1
            self._last_given[metric] = (series.attempt, length)
            for index in range(start, length):
                yield Point(metric, series.steps[index], series.values[index], time)
