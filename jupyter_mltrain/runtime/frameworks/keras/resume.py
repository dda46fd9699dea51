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
from . import state
from .workers import Workers

# What EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember between epochs.
_CALLBACK_MEMORY = ("best", "best_epoch", "best_weights", "cooldown_counter", "wait")


class Checkpoints:
    """Names each `fit`, so that a later attempt finds its checkpoint and no other's.

    Counting calls is not enough: the code may skip a `fit` whose result it finds on disk.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._seen: collections.Counter[str] = collections.Counter()

    def path(self, model: Any, arguments: dict[str, Any]) -> Path:
        optimizer = model.optimizer and {**model.optimizer.get_config(), "name": ""}
        plain = {name: v for name, v in arguments.items() if isinstance(v, (int, float))}
        data = [_sample(part) for name in "xy" for part in keras.tree.flatten(arguments.get(name))]
        return self._named(self._job.replica.rank, optimizer, plain, data)

    def shared_path(self) -> Path:
        """The same on every worker, whatever data each has."""
        return self._named()

    def _named(self, *facts: Any) -> Path:
        frames = (frame for frame, _ in traceback.walk_stack(None))
        sites = [(f.f_code.co_filename, f.f_lineno) for f in frames if not _is_ours(f)]
        key = digest_of(json.dumps([sites, *facts], default=lambda _: None).encode())[:16]
        self._seen[key] += 1
        return Path(self._job.launch.scratch, "resume", f"{key}-{self._seen[key]}")


def _is_ours(frame: Any) -> bool:
    """How the process was started may differ between attempts."""
    name = frame.f_globals.get("__name__", "")
    return bool(name.startswith("jupyter_mltrain.") or frame.f_code.co_filename == "<string>")


def _sample(data: Any) -> Any:
    if not (hasattr(data, "__array__") and getattr(data, "shape", None)):
        return None
    array = np.asarray(data)
    rows = array[:: max(len(array) // 64, 1)]
    return array.shape, None if rows.dtype.hasobject else zlib.crc32(rows.tobytes())


class Resume(keras.callbacks.Callback):
    """Runs last, so that an epoch is saved only after it has been reported and agreed on."""

    def __init__(self, job: Job, workers: Workers, path: Path, others: list[Any]) -> None:
        super().__init__()
        self._job = job
        self._workers = workers
        self._path = path
        self._others = [other for other in others if hasattr(other, "best")]
        self._epochs: list[tuple[int, dict[str, Any]]] = []
        self._restored = 0
        for other in others:
            if isinstance(other, keras.callbacks.CSVLogger) and path.exists():
                other.append = True

    def on_train_begin(self, logs: Any = None) -> None:
        data = self._path.read_bytes() if self._workers.is_chief and self._path.exists() else b""
        data = self._workers.broadcast(data)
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

    def _save(self, next_epoch: int) -> None:
        if not self._workers.is_chief:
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
        make_folder(self._path.parent)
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
