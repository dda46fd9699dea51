"""Readies Keras in a PyTorch job. Its layers are PyTorch's modules, so their calls are split."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator
from typing import Any

import keras

from ....errors import Error
from ...job import Job
from ..base import Session
from ..patching import replaces
from ..pytorch.session import PyTorchSession
from ..pytorch.splitting.loop import Loop
from ..pytorch.splitting.meetings import Point, meet_all
from . import fit, random_state, state, unsplit
from .several_workers import CHIEF_ONLY, Writer
from .workers import Workers


def install(job: Job, session: Session) -> None:
    """Wrap `fit`, and keep the workers in step through it."""
    loop = session.loop if isinstance(session, PyTorchSession) else None
    if loop is None:
        unsplit.install(job, session)
        return
    fit.install(job, keras, _DataParallel(job, loop))
    Writer(loop.saved_files, job.replica.is_chief).wrap_keras()

    @replaces(keras.Optimizer, "apply")  # `LossScaleOptimizer` ends in this too
    def apply(original: Any, optimizer: Any, grads: Any, *args: Any, **kwargs: Any) -> Any:
        grads = list(grads)
        loop.check_update(grads)
        return original(optimizer, grads, *args, **kwargs)


class _DataParallel(Workers):
    """Stands for processes that share each batch, unless the code has joined them itself."""

    def __init__(self, job: Job, loop: Loop) -> None:
        self._job = job
        self._loop = loop

    def check_can_fit(self, model: Any) -> None:
        self.is_chief = self._job.replica.is_chief or not self._loop.is_active
        if not (self._loop.is_on or keras.distribution.distribution()):
            raise Error(
                "cannot-distribute",
                "The code joins the workers itself, but gives `fit` no `keras.distribution`.",
                "Leave `init_process_group` out: `fit` is then distributed for you.",
            )

    @contextlib.contextmanager
    def fitting(self, arguments: dict[str, Any]) -> Iterator[None]:
        if self._loop.is_active:  # so that all shuffle the rows in one way
            random_state.write(pickle.loads(self.broadcast(pickle.dumps(random_state.read()))))
        yield

    def callbacks_to_run(self, callbacks: list[Any]) -> list[Any]:
        if not self._loop.is_active:
            return callbacks
        own = [each for each in callbacks if self.is_chief or not isinstance(each, CHIEF_ONLY)]
        return [*own, _Lockstep(self._loop, self)]

    def broadcast(self, data: bytes) -> bytes:
        if not self._loop.is_active:
            return data
        meet_all(self._loop.group, Point.FIT)
        return self._loop.group.broadcast_bytes(data)


class _Lockstep(keras.callbacks.Callback):
    """Has the workers agree on where `fit` begins and ends. It runs after the user's callbacks."""

    def __init__(self, loop: Loop, workers: Workers) -> None:
        super().__init__()
        self._loop = loop
        self._workers = workers

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        table = meet_all(self._loop.group, Point.FIT, model._initial_epoch or 0)
        chiefs_epoch = int(table[0][0])
        if chiefs_epoch:  # `BackupAndRestore` has restored the chief
            model._initial_epoch = chiefs_epoch
            own = pickle.dumps(state.read(model)) if self._workers.is_chief else b""
            state.write(model, pickle.loads(self._workers.broadcast(own)))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        table = meet_all(self._loop.group, Point.FIT, self.model.stop_training)
        self.model.stop_training = any(stops for (stops,) in table)

    def on_train_end(self, logs: Any = None) -> None:
        meet_all(self._loop.group, Point.FIT)  # so every file is written by the time `fit` returns
