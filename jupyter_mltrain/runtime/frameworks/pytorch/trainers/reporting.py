"""Turns what a library logs into curves, and its steps into progress and speed."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from .... import events
from ....job import Job
from ....objective import numbers_in
from ....rate_limit import RateLimit
from .held_out import Data, MetricData
from .scoring import Scores

EPOCH = "epoch"  # the metric by which a view knows the epoch of each step

_PROGRESS_SECONDS = 0.2
_SPEED_SECONDS = 1.0


class Reporter:
    """Reports all the fits of a process. Steps count on, so a second fit continues the curves."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._scores = Scores(job)
        self._data = MetricData(job)
        self.objective = job.launch.objective.metric if job.launch.objective else None
        self.is_muted = False
        self._progress: _Progress | None = None  # during a fit
        # What is added to the running fit's own counts, and the sums when the last one ended.
        self._offsets = (0, 0.0)
        self._totals = (0, 0.0)

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """Enter steps that are only tried, and belong on no curve."""
        self.is_muted = True
        try:
            yield
        finally:
            self.is_muted = False

    def begin_fit(self, step: int, epoch: float, validation: Data) -> None:
        """Note that a fit begins, which counts from this step and epoch."""
        self._data.begin_fit(validation)
        steps, epochs = self._totals
        self._offsets = (max(steps - step, 0), max(epochs - epoch, 0))
        self._progress = _Progress(self._job)

    def end_fit(self, step: int, epoch: float) -> None:
        if self._progress:
            self._progress.flush()
            self._totals = (self._offsets[0] + step, self._offsets[1] + math.ceil(epoch))
        self._progress = None

    def log(
        self, values: Mapping[str, Any], step: int, epoch: float, model: Any, data: Data
    ) -> None:
        """Report a model's metrics on some data. After a fit, they follow its last points."""
        numbers = numbers_in(values)
        numbers.pop(EPOCH, None)
        if not self._progress:
            numbers = self._data.select(numbers, data)
        if self.is_muted or not numbers:
            return
        if self._progress:
            self._data.note_validated(numbers)
            step += self._offsets[0]
            epoch += self._offsets[1]
        else:
            last_steps = (self._job.last_steps.get(name, 0) for name in numbers)
            step = max(self._totals[0], max(last_steps) + 1)
            epoch = self._job.last_values.get(EPOCH, 0.0)
        self._job.log({**numbers, EPOCH: float(epoch)}, step, by_trainer=True)
        self._scores.note(model, numbers)

    def log_by_hand(self, values: Mapping[str, Any], step: int | None) -> None:
        """Report what a loop of the code's own gives to its library's `log`."""
        if numbers := numbers_in(values):
            self._job.log(numbers, None if step is None else int(step), by_trainer=True)

    def count_step(self, at: events.Progress, rows: int | None = None) -> None:
        """Note a step of training, of so many rows. The time that is left is filled in here."""
        if self._progress:
            self._progress.count_step(at, rows)

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps, so that the curves go on from it."""
        return {
            "offsets": self._offsets,
            "steps": dict(self._job.last_steps),
            "scores": self._scores.by_weights,
            "validated": self._data.names,
        }

    def restore(self, state: dict[str, Any], model: Any, *, steps_added: int = 0) -> None:
        """Go on from a checkpoint. With other workers, the fit counts another number of steps."""
        steps, epochs = state["offsets"]
        self._offsets = (steps - steps_added, epochs)
        self._job.last_steps.update(state["steps"])
        self._data.note_validated(state["validated"])
        self._scores.restore(state["scores"], model)


class _Progress:
    """Reports how far one fit has got, and how fast it goes."""

    def __init__(self, job: Job) -> None:
        self._job = job
        now = time.monotonic()
        self._progress_limit = RateLimit(_PROGRESS_SECONDS, now)
        self._speed_limit = RateLimit(_SPEED_SECONDS, now)
        self._speed_limit.postpone(now)
        self._first: tuple[float, float] | None = None  # the time and the fraction after one step
        self._latest: events.Progress | None = None
        self._stepped_at = now
        self._rows: int | None = None
        self._has_reported_speed = False
        # These two count from the last report of the speed.
        self._steps = 0
        self._seconds = 0.0

    def count_step(self, at: events.Progress, rows: int | None) -> None:
        now = time.monotonic()
        if self._first is None:  # that step has taken long, to warm up
            self._first = (now, at.fraction)
        else:
            self._steps += 1
            self._seconds += now - self._stepped_at
        self._stepped_at = now
        self._latest = at
        self._rows = rows
        if now >= self._progress_limit.due:
            self._progress_limit.postpone(now)
            self._report_progress()
        if now >= self._speed_limit.due:
            self._speed_limit.postpone(now)
            self._report_speed()

    def flush(self) -> None:
        self._report_progress()
        if not self._has_reported_speed:
            self._report_speed()

    def _report_progress(self) -> None:
        at = self._latest
        if at is None or self._first is None or not self._job.replica.is_chief:
            return
        began, first_fraction = self._first
        done = at.fraction - first_fraction
        left = (self._stepped_at - began) / done * (1 - at.fraction) if done > 0 else None
        self._job.emit(events.ProgressMade(replace(at, seconds_left=left)))

    def _report_speed(self) -> None:
        if self._seconds <= 0 or self._job.local_rank != 0:
            return
        steps = self._steps / self._seconds
        rows = steps * self._rows * len(self._job.launch.me.addresses) if self._rows else None
        self._job.emit(events.SpeedMeasured(events.Speed(steps, rows, None)))
        self._has_reported_speed = True
        self._steps = 0
        self._seconds = 0.0
