"""Turns a trial's own snapshot into the events that bring its row in the search up to date."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from ..records.series import Series
from ..records.snapshot import Snapshot
from ..records.trials import Trial
from ..runtime import events
from ..runtime.events import Event
from ..runtime.objective import Objective
from ..views import wording

_ALWAYS_DRAWN = "val_loss"
_MOST_METRICS = 30
_TRACEBACK_CHARACTERS = 3000  # from its end


def changes(row: Trial, run: Snapshot, objective: Objective) -> Iterator[Event]:
    """Yield the events that make the row agree with the trial's run."""
    metrics = run.chief.metrics
    has_new_points = False
    for metric in dict.fromkeys((objective.metric, _ALWAYS_DRAWN)):
        series = metrics.get(metric, Series())
        known = row.curves.get(metric, Series())
        start = len(known.steps) if _continues(series, known) else 0
        if start < max(len(series.steps), len(known.steps)):
            has_new_points = True
            yield points_event(row, metric, series, start)
    updated = replace(row, status=run.status, reason=wording.activity(run), started=run.started)
    if has_new_points or run.status.is_final:
        updated.value = objective.score(metrics.get(objective.metric, Series()).values)
    if run.status.is_final:
        if run.score is not None:
            updated.value = run.score
        first_metrics = itertools.islice(metrics.items(), _MOST_METRICS)
        updated.metrics = {name: series.values[-1] for name, series in first_metrics}
        updated.finished = run.finished
        updated.failure = run.failure
    if updated != row:
        yield state_event(updated)


def points_event(row: Trial, metric: str, series: Series, start: int) -> Event:
    """Return the event that gives a row the points of a series from the position `start` on."""
    steps = series.steps[start:].tolist()
    values = series.values[start:].tolist()
    return events.TrialCurveChanged(row.key, metric, start, steps, values)


def state_event(row: Trial, *, is_new: bool = True) -> Event:
    """Return the event that stores a row's state. One from a resumed search is not new."""
    failure = row.failure
    if failure:
        failure = replace(failure, traceback=failure.traceback[-_TRACEBACK_CHARACTERS:])
    return events.TrialChanged(
        key=row.key,
        status=row.status,
        value=row.value,
        reason=row.reason,
        started=row.started,
        finished=row.finished,
        metrics=row.metrics,
        failure=failure,
        is_new=is_new,
    )


def _continues(series: Series, known: Series) -> bool:
    """Tell whether a series begins with the known values, as it does unless it was retried."""
    # Bytes are compared, as NaN equals nothing.
    return series.values[: len(known.values)].tobytes() == known.values.tobytes()
