"""Finds the epoch whose weights a trial ends with, as that epoch's value is the trial's score.

Comparing weights covers every way to restore them: `EarlyStopping`, a checkpoint, or a callback
of the user's own.
"""

from __future__ import annotations

import json
import re
import sys
import weakref
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ... import checkpoints, events
from ...files import make_folder
from ...job import Job
from ...objective import MODEL, Objective


def callbacks_for(job: Job, keras: Any) -> list[Any]:
    """Return the callbacks that go first in each `fit` of a trial. Other jobs have none."""
    objective = job.launch.objective
    if objective is None:
        return []
    callback = keras.callbacks.Callback
    callbacks = [type("ObjectiveAlias", (_ObjectiveAlias, callback), {})(job, objective)]
    if objective.counts == MODEL:
        finder_class = type("EpochFinder", (_EpochFinder, callback), {})
        callbacks.append(finder_class(job, objective, keras.Model))
    return callbacks


class _ObjectiveAlias:
    """Reports `val_auc_1` as the objective `val_auc`, where a second `compile` has numbered it."""

    def __init__(self, job: Job, objective: Objective) -> None:
        super().__init__()
        self._job = job
        self._metric = objective.metric
        self._numbered = re.compile(rf"{re.escape(objective.metric)}_\d+")

    def on_epoch_end(self, epoch: int, logs: Any) -> None:
        names = list(filter(self._numbered.fullmatch, logs))
        if self._metric not in logs and len(names) == 1 and np.size(logs[names[0]]) == 1:
            step = max(epoch, self._job.epochs_reported) + 1
            self._job.log({self._metric: np.asarray(logs[names[0]]).item()}, step, by_fit=True)


class _EpochFinder:
    """Notes each epoch's weights and objective, and looks up the weights that the code leaves.

    Every worker reads its weights, as under some strategies they can only do so together.
    """

    model: Any

    def __init__(self, job: Job, objective: Objective, model_class: type) -> None:
        super().__init__()
        self._job = job
        self._metric = objective.metric
        self._model_class = model_class
        self._epochs = _Epochs(job)
        self._weights: int | None = None  # of the epoch whose other callbacks are running
        self._fitted: Any = None  # the latest model
        self._older_models: weakref.WeakSet[Any] = weakref.WeakSet()  # made before it was fitted
        self._reporting_models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._reporting_count = 0  # with those that have been freed
        job.on_code_end.append(self._identify_model)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._close_epoch()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._weights = _checksum(self.model)

    def on_train_end(self, logs: Any = None) -> None:
        self._close_epoch()
        self._fitted = self.model
        self._older_models.update(self._models_in(vars(sys.modules["__main__"])))

    def _close_epoch(self) -> None:
        """Note the epoch that has ended, with what any of its callbacks has logged."""
        value = self._job.last_values.pop(self._metric, None)
        if self._weights is None:
            return
        self._epochs.add(self._weights, self._job.epochs_reported, value)
        self._weights = None
        if value is not None and self.model not in self._reporting_models:
            self._reporting_models.add(self.model)
            self._reporting_count += 1

    def _identify_model(self, results: Mapping[str, Any]) -> None:
        """Tell the supervisor which epoch's weights are in the model that the code has left."""
        if self._fitted is None:
            return
        loaded = [model for model in self._models_in(results) if model not in self._older_models]
        # A model that has been loaded since the last `fit` takes the place of the fitted one.
        candidates = [model for model in reversed(loaded) if model is not self._fitted]
        checksums = [_checksum(model) for model in (*candidates, self._fitted)]
        is_logged_since = self._metric in self._job.last_values
        if self._job.replica.is_chief and not is_logged_since:
            epoch, value = self._epochs.first_with(checksums)
            epochs = self._job.epochs_reported
            self._job.emit(events.ModelIdentified(epoch, value, epochs, self._reporting_count))

    def _models_in(self, values: Mapping[str, Any]) -> list[Any]:
        everything = list(values.values())  # another thread may still change them
        models = [value for value in everything if issubclass(type(value), self._model_class)]
        return [model for model in models if model.built]


class _Epochs:
    """The number and the objective of each epoch, by its weights. They last as checkpoints do."""

    def __init__(self, job: Job) -> None:
        self._by_weights: dict[int, tuple[int, float | None]] = {}
        self._file = None
        if job.replica.is_chief:
            self._file = job.results / checkpoints.EPOCHS_FILE
        if self._file and self._file.exists():
            *whole_lines, _ = self._file.read_text().split("\n")
            for weights, epoch, value in map(json.loads, whole_lines):
                self._by_weights[weights] = (epoch, value)

    def add(self, weights: int, epoch: int, value: float | None) -> None:
        self._by_weights[weights] = (epoch, value)
        if self._file:
            make_folder(self._file.parent)
            with self._file.open("a") as file:
                file.write(json.dumps([weights, epoch, value]) + "\n")

    def first_with(self, checksums: list[int]) -> tuple[int | None, float | None]:
        """Return the epoch that had the first of these weights that any had, and its value."""
        known = (self._by_weights[each] for each in checksums if each in self._by_weights)
        return next(known, (None, None))


def _checksum(model: Any) -> int:
    """Return a checksum of a model's weights, whatever their order: freezing a layer changes it."""
    arrays = map(np.ascontiguousarray, model.get_weights())
    return sum(zlib.crc32(array.view(np.uint8).data) for array in arrays if array.dtype != object)
