"""What a trial's own snapshot says, as events that bring its row in the search up to date."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import asdict, replace

from ..records.series import Series
from ..records.snapshot import Snapshot
from ..records.trials import Trial
from ..runtime import event_stream
from ..runtime.objective import Objective
from ..views import wording

_ALWAYS_DRAWN = "val_loss"
_MOST_METRICS, _TRACEBACK_END = 30, 3000


def changes(row: Trial, run: Snapshot, objective: Objective) -> Iterator[event_stream.Event]:
    metrics, has_points = run.chief.metrics, False
    for metric in dict.fromkeys((objective.metric, _ALWAYS_DRAWN)):
        series, known = metrics.get(metric, Series()), row.curves.get(metric, Series())
        start = len(known.steps) if _continues(series, known) else 0
        if start < max(len(series.steps), len(known.steps)):
            has_points = True
            yield points_event(row, metric, series, start)
    now = replace(row, status=run.status, reason=wording.doing(run), started=run.started)
    if has_points or run.status.is_final:
        now.value = objective.score(metrics.get(objective.metric, Series()).values)
    if run.status.is_final:
        now.value = now.value if run.score is None else run.score
        first = itertools.islice(metrics.items(), _MOST_METRICS)
        now.metrics = {name: series.values[-1] for name, series in first}
        now.finished, now.failure = run.finished, run.failure
    if now != row:
        yield state_event(now)


def points_event(row: Trial, metric: str, series: Series, start: int) -> event_stream.Event:
    """They replace the points from `start` on."""
    steps, values = (
        series.steps[start:].tolist(),
        list(map(event_stream.number, series.values[start:])),
    )
    return event_stream.event(
        "trial-points", key=row.key, metric=metric, start=start, steps=steps, values=values
    )


def state_event(row: Trial) -> event_stream.Event:
    failure = row.failure and replace(
        row.failure, traceback=row.failure.traceback[-_TRACEBACK_END:]
    )
    return event_stream.event(
        "trial-state",
        **{name: getattr(row, name) for name in ("key", "status", "value", "reason")},
        started=row.started,
        finished=row.finished,
        metrics={name: event_stream.number(value) for name, value in row.metrics.items()},
        failure=failure and asdict(failure),
    )


def _continues(series: Series, known: Series) -> bool:
    """Unless a retry has taken points back. Bytes are compared, as NaN equals nothing."""
    return series.values[: len(known.values)].tobytes() == known.values.tobytes()
