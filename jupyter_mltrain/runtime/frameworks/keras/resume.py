"""With `--retries`, each `fit` is checkpointed every epoch and carries on after a restart."""

from __future__ import annotations

import collections
import json
import pickle
import traceback
import zlib
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ...files import make_folder, write_atomically
from ...job import Job
from ...values.blobs import digest_of
from . import input_position, random_state, state
from .workers import Workers

# What EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember between epochs.
_CALLBACK_STATE = ("best", "best_epoch", "best_weights", "cooldown_counter", "wait")


class Checkpoints:
    """Names each `fit`, so that a later attempt finds its checkpoint and no other's.

    Counting calls is not enough: the code may skip a `fit` whose result it finds on disk.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._seen: collections.Counter[str] = collections.Counter()

    def path(self, model: Any, arguments: dict[str, Any]) -> Path:
        """Return this worker's checkpoint for a `fit` with this model and these arguments."""
        optimizer = None
        if model.optimizer:
            optimizer = {**model.optimizer.get_config(), "name": ""}
        numbers = {
            name: value for name, value in arguments.items() if isinstance(value, (int, float))
        }
        data = [
            _fingerprint(part)
            for name in ("x", "y")
            for part in keras.tree.flatten(arguments.get(name))
        ]
        return self._path_for(self._job.replica.rank, optimizer, numbers, data)

    def shared_path(self) -> Path:
        """Return a checkpoint that is the same on every worker, whatever data each has."""
        return self._path_for()

    def _path_for(self, *facts: Any) -> Path:
        """Name a checkpoint by these facts, by where `fit` is called, and by how often."""
        call_sites = [
            (frame.f_code.co_filename, frame.f_lineno)
            for frame, _ in traceback.walk_stack(None)
            if not _is_ours(frame)
        ]
        description = json.dumps([call_sites, *facts], default=lambda _: None)
        key = digest_of(description.encode())[:16]
        self._seen[key] += 1
        return Path(self._job.launch.scratch, "resume", f"{key}-{self._seen[key]}")


def _is_ours(frame: Any) -> bool:
    """Tell whether a frame is part of how the process started, which may differ by attempt."""
    name = frame.f_globals.get("__name__", "")
    return bool(name.startswith("jupyter_mltrain.") or frame.f_code.co_filename == "<string>")


def _fingerprint(data: Any) -> Any:
    """Return the shape of an array and a checksum of some rows, or None for other data."""
    if not (hasattr(data, "__array__") and getattr(data, "shape", None)):
        return None
    array = np.asarray(data)
    rows = array[:: max(len(array) // 64, 1)]
    checksum = None if rows.dtype.hasobject else zlib.crc32(rows.tobytes())
    return array.shape, checksum


class Resume(keras.callbacks.Callback):
    """Saves each epoch of a `fit`, and restores the last one in a later attempt.

    It runs last, so that an epoch is saved only after it has been reported and agreed on.
    """

    def __init__(
        self, job: Job, workers: Workers, path: Path, others: list[Any], arguments: dict[str, Any]
    ) -> None:
        super().__init__()
        self._job = job
        self._workers = workers
        self._path = path
        self._stateful_callbacks = [other for other in others if hasattr(other, "best")]
        self._epochs: list[tuple[int, dict[str, Any]]] = []
        self._restored_epochs = 0
        self._input = input_position.of(arguments)
        self._checkpoint = self._load()
        if self._checkpoint:
            self._input.prepare(self._checkpoint["input"])
            for other in others:
                if isinstance(other, keras.callbacks.CSVLogger):
                    other.append = True

    def on_train_begin(self, logs: Any = None) -> None:
        self._input.begin()
        if self._checkpoint:
            self._restore(self._checkpoint)
            self._checkpoint = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epochs.append((epoch, dict(logs or {})))
        next_epoch = self.params["epochs"] if self.model.stop_training else epoch + 1
        self._save(next_epoch, has_ended=False)

    def on_train_end(self, logs: Any = None) -> None:
        self._save(self.params["epochs"], has_ended=True)
        # The history that `fit` returns covers the epochs of earlier attempts too.
        history = self.model.history
        for epoch, values in reversed(self._epochs[: self._restored_epochs]):
            history.epoch.insert(0, epoch)
            for name, value in values.items():
                history.history.setdefault(name, []).insert(0, value)
        self.model._initial_epoch = None

    def _load(self) -> Any:
        """Return the chief's checkpoint, if it has one."""
        data = b""
        if self._workers.is_chief and self._path.exists():
            data = self._path.read_bytes()
        data = self._workers.broadcast(data)
        if not data:
            return None
        checkpoint = pickle.loads(data)
        # A worker that the code has seeded differently does not take the chief's numbers.
        own = random_state.read()
        chiefs = pickle.loads(self._workers.broadcast(pickle.dumps(own)))
        checkpoint["random"] = {
            name: saved
            for name, saved in checkpoint["random"].items()
            if own.get(name) == chiefs.get(name)
        }
        return checkpoint

    def _save(self, next_epoch: int, *, has_ended: bool) -> None:
        if not self._workers.is_chief:
            return
        checkpoint = {
            "next_epoch": next_epoch,
            "model": state.read(self.model),
            "input": self._input.read(len(self._epochs), has_ended=has_ended),
            "random": random_state.read(),
            "epochs": self._epochs,
            "steps": (self._job.epochs_reported, self._job.last_steps),
            "callbacks": [
                {name: getattr(other, name) for name in _CALLBACK_STATE if hasattr(other, name)}
                for other in self._stateful_callbacks
            ],
        }
        make_folder(self._path.parent)
        write_atomically(self._path, pickle.dumps(checkpoint))

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        """Carry on from a checkpoint, unless it is that of another model."""
        if not state.write(self.model, checkpoint["model"]):
            self._job.finding(
                "not-resumed",
                "`fit` started again from its first epoch: the checkpoint is of another model.",
                "Build the model before `fit`, for example by starting it with `keras.Input`.",
            )
            return
        self.model._initial_epoch = checkpoint["next_epoch"]
        self._epochs = checkpoint["epochs"]
        self._restored_epochs = len(self._epochs)
        self._input.restore(checkpoint["input"], checkpoint["random"])
        self._job.epochs_reported, last_steps = checkpoint["steps"]
        self._job.last_steps.update(last_steps)
        if len(self._stateful_callbacks) == len(checkpoint["callbacks"]):
            for other, saved in zip(self._stateful_callbacks, checkpoint["callbacks"]):
                vars(other).update(saved)
