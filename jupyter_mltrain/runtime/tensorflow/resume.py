"""With `--retries`, each `fit` is checkpointed every epoch and carries on after a restart."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import keras

from ..files import write_atomically
from ..job import Job
from . import state
from .group import Group

# What EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember between epochs.
_CALLBACK_MEMORY = ("best", "best_epoch", "best_weights", "cooldown_counter", "wait")


class Resume(keras.callbacks.Callback):
    """Runs last, so that an epoch is saved only after it has been reported and agreed on."""

    def __init__(self, job: Job, group: Group | None, path: Path, others: list[Any]) -> None:
        super().__init__()
        self._job, self._group, self._path = job, group, path
        self._others = [other for other in others if hasattr(other, "best")]
        self._epochs: list[tuple[int, dict[str, Any]]] = []
        self._restored = 0

    def on_train_begin(self, logs: Any = None) -> None:
        data = self._path.read_bytes() if self._writes and self._path.exists() else b""
        if self._group:
            data = self._group.broadcast(data)
        if data:
            self._restore(pickle.loads(data))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epochs.append((epoch, dict(logs or {})))
        self._save(self.params["epochs"] if self.model.stop_training else epoch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        self._save(self.params["epochs"])
        # The history that `fit` returns covers the epochs of earlier attempts too.
        history = self.model.history
        for epoch, values in reversed(self._epochs[: self._restored]):
            history.epoch.insert(0, epoch)
            for name, value in values.items():
                history.history.setdefault(name, []).insert(0, value)
        self.model._initial_epoch = None

    @property
    def _writes(self) -> bool:
        return self._group is None or self._group.is_chief

    def _save(self, next_epoch: int) -> None:
        if not self._writes:
            return
        checkpoint = {
            "next_epoch": next_epoch,
            "model": state.read(self.model),
            "epochs": self._epochs,
            "steps": (self._job.epochs_reported, self._job.last_steps),
            "callbacks": [
                {name: getattr(other, name) for name in _CALLBACK_MEMORY if hasattr(other, name)}
                for other in self._others
            ],
        }
        write_atomically(self._path, pickle.dumps(checkpoint))

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        if not state.write(self.model, checkpoint["model"]):
            self._job.finding(
                "not-resumed",
                "`fit` started again from its first epoch: the checkpoint is of another model.",
                "Build the model before `fit`, for example by starting it with `keras.Input`.",
            )
            return
        self.model._initial_epoch = checkpoint["next_epoch"]
        self._epochs = checkpoint["epochs"]
        self._restored = len(self._epochs)
        self._job.epochs_reported, last_steps = checkpoint["steps"]
        self._job.last_steps.update(last_steps)
        if len(self._others) == len(checkpoint["callbacks"]):
            for other, memory in zip(self._others, checkpoint["callbacks"]):
                vars(other).update(memory)
