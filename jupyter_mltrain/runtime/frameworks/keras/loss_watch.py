"""Points out NaN in the loss at the step where it appears, as an epoch may take hours."""

from __future__ import annotations

from typing import Any

import keras

from ... import events, loss_check
from ...job import Job


class LossWatch(keras.callbacks.Callback):
    """Looks at the logs of each step of one `fit` of Keras 3."""

    async_safe = True  # so Keras calls it on another thread, and does not wait for each batch

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self._epoch = 0
        self._has_reported = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._has_reported:
            return
        if finding := loss_check.in_logs(logs or {}, self._epoch + 1):
            self._has_reported = True
            self._job.emit(events.FindingAdded(finding))
