"""Keeps the workers in agreement through `fit`, `evaluate` and `train_on_batch`."""

from __future__ import annotations

import functools
import pickle
import weakref
from typing import Any

import keras

from .....errors import Error
from ...patching import replaces
from ...tensorflow.collectives import Group, Point
from .. import state
from . import steps

# They write to one place. What BackupAndRestore brings back is passed on by `on_train_begin`.
_CHIEF_ONLY = (
    keras.callbacks.BackupAndRestore,
    keras.callbacks.CSVLogger,
    keras.callbacks.RemoteMonitor,
    keras.callbacks.TensorBoard,
)
# Hooks after which a step follows. Where anyone's callback has one, all meet there first.
_HOOKS = {
    "on_epoch_begin": (),
    "on_train_batch_begin": ("on_batch_begin",),
    "on_train_batch_end": ("on_batch_end",),
    "on_test_begin": (),
}


def install(group: Group) -> None:
    synchronized: weakref.WeakSet[Any] = weakref.WeakSet()

    def evaluate(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with group.exclusively(), steps.explained():
            was_alone, within_fit = group.alone, kwargs.get("_use_cached_eval_dataset")
            if not (was_alone or within_fit):
                table = group.meet(Point.EVALUATE, state.checksum(model.weights))
                group.alone = table is None or bool((table != table[0]).any())
            try:
                return original(model, *args, **kwargs)
            finally:
                group.alone = was_alone

    for name in ("evaluate", "test_on_batch"):
        replaces(keras.Model, name)(evaluate)

    @replaces(keras.Model, "train_on_batch")
    def train_on_batch(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with group.exclusively(), steps.explained():
            if model not in synchronized:
                synchronized.add(model)
                _take_chiefs_state(group, model)
            return original(model, *args, **kwargs)


def around(group: Group, callbacks: list[Any]) -> list[Any]:
    """The callbacks that this worker runs in one `fit`."""
    used = sum(1 << bit for bit, hook in enumerate(_HOOKS) if _any_has(callbacks, hook))
    anyones = functools.reduce(int.__or__, map(int, group.meet_to_fit(used)))
    hooks = {hook for bit, hook in enumerate(_HOOKS) if anyones >> bit & 1}
    if not group.is_chief:
        callbacks = [callback for callback in callbacks if not isinstance(callback, _CHIEF_ONLY)]
    return [*callbacks, _Lockstep(group, hooks)]


def _any_has(callbacks: list[Any], hook: str) -> bool:
    return any(
        getattr(getattr(callback, name, None), "__func__", None)
        is not getattr(keras.callbacks.Callback, name)
        for callback in callbacks
        for name in (hook, *_HOOKS[hook])
    )


def _take_chiefs_state(group: Group, model: Any) -> None:
    iterations = int(model.optimizer.iterations) if model.optimizer else 0
    table = group.meet(Point.CALLBACK, state.checksum(model.variables), iterations)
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
    """Runs after the user's callbacks."""

    def __init__(self, group: Group, hooks: set[str]) -> None:
        super().__init__()
        self._group, self._hooks = group, hooks
        self._variable_count: int | None = None

    def _vote(self, point: Point, checksum: int = 0) -> Any:
        table = self._group.meet(point, self.model.stop_training, checksum)
        self.model.stop_training = bool(table[:, 0].any())
        return table[:, 1]

    def _vote_after(self, hook: str) -> None:
        if hook in self._hooks:
            self._vote(Point.CALLBACK)

    def on_train_begin(self, logs: Any = None) -> None:
        epoch = self._group.meet(Point.CALLBACK, self.model._initial_epoch or 0)[0, 0]
        self.model._initial_epoch = int(epoch) or None
        _take_chiefs_state(self._group, self.model)
        self._variable_count = len(self.model.variables)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._vote_after("on_epoch_begin")

    def on_test_begin(self, logs: Any = None) -> None:
        self._vote_after("on_test_begin")

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._vote_after("on_train_batch_begin")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        count, self._variable_count = self._variable_count, None
        if count is not None and count != len(self.model.variables):  # built by the first batch
            _take_chiefs_state(self._group, self.model)
        self._vote_after("on_train_batch_end")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        weights = self.model.weights
        if len(set(self._vote(Point.EPOCH_END, state.checksum(weights)))) == 1:
            return
        drifted = next(
            weight.path
            for weight in weights
            if len(set(self._vote(Point.EPOCH_END, state.checksum([weight])))) > 1
        )
        raise Error(
            "weights-drifted",
            f"The workers hold different values of `{drifted}`: it is changed by something other "
            "than gradients from `tf.GradientTape`.",
            "Train this model with `--workers 1`, or with your own `strategy.run` loop.",
        )

    def on_train_end(self, logs: Any = None) -> None:
        self._vote(Point.FIT_END)  # every checkpoint is written by the time `fit` returns
