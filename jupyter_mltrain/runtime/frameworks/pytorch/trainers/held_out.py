"""Keeps a trial's metrics to one set of data, so that a search is not ranked by its test set.

A trainer gives the results of an evaluation the same names, whichever data they are of.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ....job import Job

Data = Sequence[Any]  # the objects that an evaluation reads. They are compared by identity


class MetricData:
    """Knows which data each metric has been measured on, since the latest fit began."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._validation: Data = ()
        self._by_metric: dict[str, Data] = {}

    @property
    def names(self) -> list[str]:
        return list(self._by_metric)

    def begin_fit(self, validation: Data) -> None:
        self._validation = validation
        self._by_metric.clear()

    def note_validated(self, names: Iterable[str]) -> None:
        """Note that the running fit has reported these metrics."""
        self._by_metric.update(dict.fromkeys(names, self._validation))

    def select(self, values: dict[str, float], data: Data) -> dict[str, float]:
        """Return those results of an evaluation outside a fit which the trial reports."""
        objective = self._job.launch.objective
        if objective is None or not data:
            return values
        if _is_same(data, self._validation):
            self.note_validated(values)
        selected = {
            name: value
            for name, value in values.items()
            if _is_same(data, self._by_metric.setdefault(name, data))
        }
        metric = objective.metric
        is_left_out = metric in values and metric not in selected
        if is_left_out and self._by_metric[metric] is not self._validation:
            self._job.finding(
                "objective-ambiguous",
                f"`{metric}` is measured on several datasets, and only the first of them counts.",
                f"Assign the value that you mean to a variable named `{metric}`.",
            )
        return selected


def _is_same(data: Data, other: Data) -> bool:
    return list(map(id, data)) == list(map(id, other))
