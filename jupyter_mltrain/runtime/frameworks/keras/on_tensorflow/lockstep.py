"""Keeps the workers in agreement through `fit`: on their weights, their seeds and on stopping."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from .....errors import Error
from ...tensorflow import agreement, divergence, seeds
from ...tensorflow.collectives import Group, Point
from .. import state
from ..several_workers import CHIEF_ONLY

# Hooks after which a step follows. Where anyone's callback has one, all wait for one another there.
_HOOKS = {
    "on_epoch_begin": (),
    "on_train_batch_begin": ("on_batch_begin",),
    "on_train_batch_end": ("on_batch_end",),
    "on_test_begin": (),
}


def begin_fit(group: Group) -> None:
    """Wait until all workers have called `fit`, and have them draw the chief's random numbers."""
    group.barrier(Point.FIT)
    chiefs = pickle.loads(group.broadcast(pickle.dumps(seeds.read())))
    if chiefs != seeds.read():
        seeds.restore(*chiefs)


def callbacks_to_run(
    group: Group, callbacks: list[Any], at_epoch_end: Callable[[], None]
) -> list[Any]:
    """Return the callbacks that this worker runs in one `fit`."""
    own_hooks = {hook for hook in _HOOKS if _any_overrides(callbacks, hook)}
    if not group.is_chief:
        callbacks = [callback for callback in callbacks if not isinstance(callback, CHIEF_ONLY)]
    lockstep = _Lockstep(group, at_epoch_end)
    # Only these are set, because having a hook for batches makes Keras wait for each batch's logs.
    for hook in set().union(*group.gather_objects(own_hooks)):
        setattr(lockstep, hook, lockstep.after_callbacks)
    return [*callbacks, lockstep]


def _any_overrides(callbacks: list[Any], hook: str) -> bool:
    """Tell whether one of the callbacks has its own version of the hook, under any name."""
    for callback in callbacks:
        for name in (hook, *_HOOKS[hook]):
            method = getattr(callback, name, None)
            if getattr(method, "__func__", None) is not getattr(keras.callbacks.Callback, name):
                return True
    return False


def take_chiefs_state(group: Group, model: Any) -> None:
    """Give every worker the chief's weights and optimizer state, if any differ."""
    optimizer = getattr(model, "optimizer", None)
    iterations = int(optimizer.iterations) if optimizer else 0
    table = group.barrier(Point.WEIGHTS, state.checksum(model.variables), iterations)
    if (table == table[0]).all():
        return
    data = group.broadcast(pickle.dumps(state.read(model)) if group.is_chief else b"")
    if not group.is_chief and not state.write(model, pickle.loads(data)):
        raise Error(
            "workers-diverged",
            "The workers built models of different shapes.",
            "Build the same model on every worker.",
        )


class _Lockstep(keras.callbacks.Callback):
    """Has the workers agree on their state and on stopping. It runs after the user's callbacks."""

    def __init__(self, group: Group, at_epoch_end: Callable[[], None]) -> None:
        super().__init__()
        self._group = group
        self._at_epoch_end = at_epoch_end

    def _agree_on_stopping(self, point: Point, checksum: int = 0) -> Any:
        """Stop training if any worker is to stop, and return every worker's checksum."""
        table = self._group.barrier(point, self.model.stop_training, checksum)
        self.model.stop_training = bool(table[:, 0].any())
        return table[:, 1]

    def after_callbacks(self, *args: Any, **kwargs: Any) -> None:
        self._agree_on_stopping(Point.CALLBACK)

    def on_train_begin(self, logs: Any = None) -> None:
        table = self._group.barrier(Point.CALLBACK, self.model._initial_epoch or 0)
        chiefs_epoch = int(table[0, 0])
        self.model._initial_epoch = chiefs_epoch or None
        take_chiefs_state(self._group, self.model)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._at_epoch_end()
        checksums = self._agree_on_stopping(Point.EPOCH_END, state.checksum(self.model.weights))
        if len(set(checksums)) > 1:
            self._check_drift_is_rounding()
            take_chiefs_state(self._group, self.model)

    def on_train_end(self, logs: Any = None) -> None:
        # The wait also means that every checkpoint is written by the time `fit` returns.
        self._agree_on_stopping(Point.FIT_END)

    def _check_drift_is_rounding(self) -> None:
        """Raise unless the weights differ as little as a GPU's order of sums can explain."""
        group = self._group
        weights = self.model.weights
        own = [np.asarray(weight.numpy(), np.float32) for weight in weights]
        chiefs = pickle.loads(group.broadcast(pickle.dumps(own) if group.is_chief else b""))
        if len(chiefs) != len(own):
            raise divergence.diverged("they built different models")
        drifted = [
            weight.path
            for weight, mine, theirs in zip(weights, own, chiefs)
            if np.linalg.norm(mine - theirs) > agreement.tolerance() * np.linalg.norm(theirs)
        ]
        for paths in filter(None, group.gather_objects(drifted)):
            raise Error(
                "weights-drifted",
                f"The workers hold different values of `{paths[0]}`: something changes it in "
                "another way on each of them.",
                "Give every worker the same callbacks and optimizer settings, and seed any noise "
                "that is added to weights. Or train with `--workers 1`.",
            )
