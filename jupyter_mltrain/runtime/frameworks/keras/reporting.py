"""Reports every Keras metric by epoch, and progress and speed within the epoch."""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np

from ... import events, units
from ...job import Job
from ...job_config import Mode
from ...rate_limit import RateLimit
from .speed import SpeedReporter

_PROGRESS_SECONDS = 0.2


class Reporter:
    """Reports one `fit`. It is mixed into the `Callback` of Keras 3 or of tf-keras.

    It leaves `on_train_batch_end` alone: having that hook makes Keras wait for each batch.
    """

    params: dict[str, Any]

    def __init__(self, job: Job, prints: bool) -> None:
        super().__init__()
        self._supports_tf_logs = True  # or tf-keras refuses a batch hook under parameter servers
        self._job = job
        self._prints = prints
        self._epoch = 0
        self._batches = 0
        self._epoch_began = 0.0
        self._progress_limit = RateLimit(_PROGRESS_SECONDS, time.monotonic())
        self._speed = SpeedReporter(job, self) if _reports_speed(job) else None
        self._steps: int | None = None
        self._epoch_seconds: float | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch
        self._epoch_began = time.monotonic()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._batches = batch + 1
        now = time.monotonic()
        if self._speed:
            self._speed.begin_batch(batch, now)
        if now >= self._progress_limit.due:
            self._report_progress(batch)

    def on_train_end(self, logs: Any = None) -> None:
        if self._speed:
            self._speed.flush()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        values = _scalars(logs or {})
        # Steps count on through a second `fit`, so that its curve continues the first.
        self._job.epochs_reported = max(epoch + 1, self._job.epochs_reported + 1)
        self._job.log(values, self._job.epochs_reported, by_fit=True)
        self._steps = self._batches
        self._epoch_seconds = time.monotonic() - self._epoch_began
        self._report_progress(None)
        if self._prints:
            shown = "".join(f" - {name}: {units.number(value)}" for name, value in values.items())
            heading = f"Epoch {epoch + 1}/{self.params['epochs']} - {self._epoch_seconds:.1f}s"
            print(heading + shown, file=sys.stderr)

    def _report_progress(self, batch: int | None) -> None:
        """Report how far training has got. `batch` is None once the epoch has ended."""
        now = time.monotonic()
        self._progress_limit.postpone(now)
        # The code may have given NumPy's numbers to `fit`, and an event takes only Python's.
        epochs = int(self.params["epochs"])
        steps = np.asarray(self.params.get("steps") or self._steps).item()
        if batch is None:
            done = 1.0  # the fraction of this epoch
        elif steps:
            done = min(batch / steps, 1.0)
        else:
            done = 0.0
        epoch_seconds = self._epoch_seconds
        if not epoch_seconds and done:
            epoch_seconds = (now - self._epoch_began) / done
        epochs_left = epochs - self._epoch - done
        if self._job.replica.is_chief:
            progress = events.Progress(
                epoch=self._epoch + 1,
                epochs=epochs,
                step=steps if batch is None else batch,
                steps=steps,
                fraction=(self._epoch + done) / epochs,
                seconds_left=epoch_seconds * epochs_left if epoch_seconds else None,
            )
            self._job.emit(events.ProgressMade(progress))


def _reports_speed(job: Job) -> bool:
    """Tell whether the speed is ours to report.

    A split step reports its own. Under parameter servers, a batch begins when it is queued.
    """
    is_split = job.launch.config.mode is Mode.DATA_PARALLEL
    return job.local_rank == 0 and not is_split and not job.launch.has_servers


def _scalars(logs: dict[str, Any]) -> dict[str, float]:
    """Return the numbers in Keras's logs, by name.

    A metric with a value for each class, such as F1, becomes `f1_0`, `f1_1` and so on.
    """
    from keras import ops

    values = {}
    for name, value in logs.items():
        # NumPy cannot read a tensor of PyTorch's that is on a GPU or has a gradient.
        array = np.asarray(ops.convert_to_numpy(value) if ops.is_tensor(value) else value)
        if array.dtype.kind not in "biuf":
            continue
        if array.size == 1:
            values[name] = float(array.item())
        else:
            values.update({f"{name}_{i}": float(item) for i, item in enumerate(array.flat)})
    return values
