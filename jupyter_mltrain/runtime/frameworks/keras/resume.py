"""Saves the epochs of a `fit`, and carries on from the last in a retry or a resumed run."""

from __future__ import annotations

import contextlib
import functools
import pickle
import time
from collections.abc import Iterator
from typing import Any

import keras

from ... import checkpoints
from ...checkpoints import Header
from ...interruption import LONGEST_GRACE_SECONDS
from ...job import Job
from ..fits import Fit, not_saved
from . import input_position, random_state, state
from .callback_state import CallbackState
from .checkpoints import Checkpoints
from .stored_model import Epochs, set_history
from .workers import Workers

_BATCH_SECONDS = 1.0  # that an interruption waits for the next batch


class Resume(keras.callbacks.Callback):
    """Saves as many epochs of a `fit` as the budget allows, and restores the last one.

    It runs last, so that an epoch is saved only after it has been reported and agreed on. What a
    `fit` does as it ends, such as going back to the best weights, is done again and not saved.
    """

    def __init__(
        self,
        job: Job,
        workers: Workers,
        store: Checkpoints,
        fit: Fit,
        model: Any,
        others: list[Any],
        arguments: dict[str, Any],
    ) -> None:
        super().__init__()
        self._job = job
        self._workers = workers
        self._store = store
        self._fit = fit
        self._others = others
        self._arguments = arguments
        self._saves = workers.is_chief
        self._epochs: Epochs = []
        self._restored: Epochs | None = None  # until the history has them
        self._is_saved = True  # the last finished epoch
        self._save_seconds: float | None = None
        self._epoch_began = time.monotonic()
        self._epoch_seconds = 0.0
        self._has_input_begun = False
        self._checkpoint = self._load(model) if store.may_exist else None
        if self._checkpoint:
            header, saved = self._checkpoint
            self._input.prepare(self._position(header, saved))
            for other in others:
                if isinstance(other, keras.callbacks.CSVLogger):
                    other.append = True

    @functools.cached_property
    def _input(self) -> input_position.Input:
        return input_position.of(self._arguments)

    @functools.cached_property
    def _size(self) -> int:
        return state.size(self.model)

    def on_train_begin(self, logs: Any = None) -> None:
        if self._checkpoint:
            self._memory = CallbackState(self._others)
            self._begin_input()
            self._restore(*self._checkpoint)
            self._checkpoint = None
        elif self._saves:
            with self._saving():
                self._memory = CallbackState(self._others)
                # Looking into a dataset takes time, so it waits for a checkpoint where it can.
                if self._arguments.get("steps_per_epoch"):
                    self._begin_input()
        self._job.interruption.grace_seconds = _BATCH_SECONDS
        self._epoch_began = time.monotonic()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._finish_restoring()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._job.interruption.is_requested and not self._is_epoch_awaited():
            self._comply()

    on_test_batch_begin = on_train_batch_begin

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epochs.append((epoch, dict(logs or {})))
        self._epoch_seconds = time.monotonic() - self._epoch_began
        self._store.budget.earn(self._epoch_seconds)
        has_ended = bool(self.model.stop_training or epoch + 1 >= self.params["epochs"])
        self._is_saved = not self._saves or self._is_due(has_ended)
        if self._saves and self._is_saved:
            with self._saving():
                self._save(epoch + 1, has_ended=has_ended)
        grace = _BATCH_SECONDS if self._is_saved else LONGEST_GRACE_SECONDS
        self._job.interruption.grace_seconds = grace
        self._epoch_began = time.monotonic()

    def on_train_end(self, logs: Any = None) -> None:
        self._finish_restoring()
        self._job.interruption.grace_seconds = 0.0
        if self._job.interruption.is_requested:
            self._comply()

    # Being interrupted.

    def _is_epoch_awaited(self) -> bool:
        """Tell whether the last epoch has no checkpoint, and this one will end in time for one."""
        seconds_left = self._epoch_began + self._epoch_seconds - time.monotonic()
        return not self._is_saved and seconds_left < LONGEST_GRACE_SECONDS

    def _comply(self) -> None:
        _ = self.model  # on JAX, asking for it puts the weights back in its variables
        self._job.interruption.comply()

    # Saving.

    def _is_due(self, has_ended: bool) -> bool:
        """Tell whether to save the epoch that has just ended."""
        if self._job.interruption.is_requested:
            return True
        return self._store.budget.allows(self._size, self._save_seconds, is_last=has_ended)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        """Enter work that serves only a checkpoint. If it fails, training goes on without them."""
        try:
            with self._store.budget.spending():
                yield
        except Exception as error:
            self._saves = False
            self._job.finding(*not_saved(error))

    def _begin_input(self) -> None:
        if not self._has_input_begun:
            self._has_input_begun = True
            self._input.begin()

    def _save(self, epoch: int, *, has_ended: bool) -> None:
        self._begin_input()
        model = self._store.stored_model.entry_for(self.model)
        began = time.monotonic()
        count = len(self._epochs)
        saved = {
            "model": state.read(self.model),
            "input": tuple(self._input.read(count, has_ended=False)),
            "input_at_end": tuple(self._input.read(count, has_ended=True)) if has_ended else None,
            "random": random_state.read(),
            "epochs": self._epochs,
            "steps": (self._job.epochs_reported, self._job.last_steps),
            "callbacks": self._memory.read(),
        }
        self._store.write(self._fit, epoch, saved, model, has_ended=has_ended)
        self._save_seconds = time.monotonic() - began

    # Going on.

    def _load(self, model: Any) -> tuple[Header, dict[str, Any]] | None:
        """Return the chief's checkpoint, if it has one."""
        workers = self._workers
        found = self._store.find(self._fit, model.variables) if workers.is_chief else None
        header = pickle.loads(workers.broadcast(pickle.dumps(found[1] if found else None)))
        if header is None:
            return None
        saved = pickle.loads(workers.broadcast(checkpoints.read_state(found[0]) if found else b""))
        # A worker that the code has seeded differently does not take the chief's numbers.
        own = random_state.read()
        chiefs = pickle.loads(workers.broadcast(pickle.dumps(own)))
        saved["random"] = {
            name: value
            for name, value in saved["random"].items()
            if own.get(name) == chiefs.get(name)
        }
        return header, saved

    def _is_over(self, header: Header) -> bool:
        """Tell whether this `fit` has no epoch to add to a checkpoint."""
        was_stopped = header.has_ended and header.epoch < header.epochs
        return was_stopped or header.epoch >= self._fit.epochs

    def _position(self, header: Header, saved: dict[str, Any]) -> input_position.Position:
        at_end = saved["input_at_end"] if self._is_over(header) else None
        return input_position.Position(*(at_end or saved["input"]))

    def _restore(self, header: Header, saved: dict[str, Any]) -> None:
        """Carry on from a checkpoint, unless it is that of another model."""
        earlier_rate = header.settings.get("learning_rate")
        has_new_rate = earlier_rate != self._fit.settings.get("learning_rate")
        if not state.write(self.model, saved["model"], keeps_learning_rates=has_new_rate):
            self._job.finding(
                "not-resumed",
                "`fit` started again from its first epoch: the checkpoint is of another model.",
                "Keep the shapes of its weights, and build it before `fit`, as `keras.Input` does.",
            )
            return
        self.model._initial_epoch = self.params["epochs"] if self._is_over(header) else header.epoch
        self._epochs = saved["epochs"]
        self._restored = list(self._epochs)
        self._input.restore(self._position(header, saved), saved["random"])
        epochs_reported, last_steps = saved["steps"]
        self._job.epochs_reported = max(self._job.epochs_reported, epochs_reported)
        self._job.last_steps.update(last_steps)
        self._memory.write(saved["callbacks"])

    def _finish_restoring(self) -> None:
        """Do what has to wait until Keras has read the first epoch and begun its history."""
        if self._restored is not None:
            self.model._initial_epoch = None
            set_history(self.model, self._restored)
            self._restored = None
