"""Reports the speed of a `fit` that is not split, from the times at which its batches begin.

Input and compute are one call there, so their shares cannot be known without slowing it.
"""

from __future__ import annotations

import time
from typing import Any

from ... import events
from ...job import Job
from ...rate_limit import RateLimit

_SHORTEST_INTERVAL_SECONDS = 1.0


class SpeedReporter:
    """Times the steps of one `fit`, apart from the first, which compiles the model."""

    def __init__(self, job: Job, callback: Any) -> None:
        self._job = job
        self._callback = callback
        self._limit: RateLimit | None = None  # None until the first step has ended
        self._has_reported = False
        self._batch = 0
        self._batch_began = 0.0
        self._rows_per_step: float | None = None
        # These two count from the last report.
        self._steps = 0
        self._seconds = 0.0

    def begin_batch(self, batch: int, now: float) -> None:
        """Note that this batch of an epoch begins, and so that the one before has ended."""
        if batch and self._limit:
            self._steps += batch - self._batch
            self._seconds += now - self._batch_began
            if now >= self._limit.due:
                self._rows_per_step = self._count_rows_per_step(batch)
                caught_up = time.monotonic()  # counting waits for the steps that a GPU has queued
                self._seconds += caught_up - now
                now = caught_up
                self._report()
                self._limit.postpone(now)
        elif batch:
            self._rows_per_step = self._count_rows_per_step(batch)
            now = time.monotonic()
            self._limit = RateLimit(_SHORTEST_INTERVAL_SECONDS, now)
            self._limit.postpone(now)
        self._batch = batch
        self._batch_began = now

    def flush(self) -> None:
        """Report the steps so far if none has been reported, as `fit` may end within a second."""
        if not self._has_reported:
            self._report()

    def _count_rows_per_step(self, steps: int) -> float | None:
        """Return the mean size of the epoch's batches. Keras's own step counts their rows."""
        model = self._callback.model  # on JAX, asking for it brings its variables up to date
        if not getattr(model.train_step, "__module__", "").startswith("keras."):
            return None
        for metric in model.metrics:
            if metric.name == "loss" and hasattr(metric, "count"):
                return float(metric.count.numpy()) / int(steps)
        return None

    def _report(self) -> None:
        if self._steps <= 0 or self._seconds <= 0:
            return
        steps_per_second = float(self._steps / self._seconds)
        rows_per_second = steps_per_second * self._rows_per_step if self._rows_per_step else None
        self._job.emit(events.SpeedMeasured(events.Speed(steps_per_second, rows_per_second, None)))
        self._has_reported = True
        self._steps = 0
        self._seconds = 0.0
