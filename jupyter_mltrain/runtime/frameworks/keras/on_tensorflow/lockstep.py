"""Keeps the workers in agreement through `fit`, `evaluate` and `train_on_batch`."""

from __future__ import annotations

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
# Hooks after which a step follows. Where anyone's callback has one, all wait for one another there.
_HOOKS = {
    "on_epoch_begin": (),
    "on_train_batch_begin": ("on_batch_begin",),
    "on_train_batch_end": ("on_batch_end",),
    "on_test_begin": (),
}


def install(group: Group) -> None:
    """Wrap `evaluate` and the single-batch methods, so that the workers enter them together."""
    synchronized: weakref.WeakSet[Any] = weakref.WeakSet()

    def evaluate(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with group.exclusively(), steps.explain_errors():
            was_alone = group.alone
            within_fit = kwargs.get("_use_cached_eval_dataset")
            if not (was_alone or within_fit):
                table = group.barrier(Point.EVALUATE, state.checksum(model.weights))
                group.alone = table is None or bool((table != table[0]).any())
            try:
                return original(model, *args, **kwargs)
            finally:
                group.alone = was_alone

    for name in ("evaluate", "test_on_batch"):
        replaces(keras.Model, name)(evaluate)

    @replaces(keras.Model, "train_on_batch")
    def train_on_batch(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with group.exclusively(), steps.explain_errors():
            if model not in synchronized:
                synchronized.add(model)
                _take_chiefs_state(group, model)
            return original(model, *args, **kwargs)


def callbacks_to_run(group: Group, callbacks: list[Any]) -> list[Any]:
    """Return the callbacks that this worker runs in one `fit`."""
    # A barrier carries numbers, so each hook is one bit.
    own_bits = sum(1 << bit for bit, hook in enumerate(_HOOKS) if _any_overrides(callbacks, hook))
    all_bits = 0
    for bits in group.begin_fit(own_bits):
        all_bits |= int(bits)
    hooks = {hook for bit, hook in enumerate(_HOOKS) if all_bits & (1 << bit)}
    if not group.is_chief:
        callbacks = [callback for callback in callbacks if not isinstance(callback, _CHIEF_ONLY)]
    return [*callbacks, _Lockstep(group, hooks)]


def _any_overrides(callbacks: list[Any], hook: str) -> bool:
    """Tell whether one of the callbacks has its own version of the hook, under any name."""
    for callback in callbacks:
        for name in (hook, *_HOOKS[hook]):
            method = getattr(callback, name, None)
            if getattr(method, "__func__", None) is not getattr(keras.callbacks.Callback, name):
                return True
    return False


def _take_chiefs_state(group: Group, model: Any) -> None:
    """Give every worker the chief's weights and optimizer state, if any differ."""
    iterations = int(model.optimizer.iterations) if model.optimizer else 0
    table = group.barrier(Point.CALLBACK, state.checksum(model.variables), iterations)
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

    def __init__(self, group: Group, hooks: set[str]) -> None:
        super().__init__()
        self._group = group
        self._hooks = hooks
        self._variable_count: int | None = None

    def _agree_on_stopping(self, point: Point, checksum: int = 0) -> Any:
        """Stop training if any worker is to stop, and return every worker's checksum."""
        table = self._group.barrier(point, self.model.stop_training, checksum)
        self.model.stop_training = bool(table[:, 0].any())
        return table[:, 1]

    def _agree_after(self, hook: str) -> None:
        if hook in self._hooks:
            self._agree_on_stopping(Point.CALLBACK)

    def _have_drifted(self, weights: list[Any]) -> bool:
        """Tell whether these weights differ between the workers."""
        checksums = self._agree_on_stopping(Point.EPOCH_END, state.checksum(weights))
        return len(set(checksums)) > 1

    def on_train_begin(self, logs: Any = None) -> None:
        table = self._group.barrier(Point.CALLBACK, self.model._initial_epoch or 0)
        chiefs_epoch = int(table[0, 0])
        self.model._initial_epoch = chiefs_epoch or None
        _take_chiefs_state(self._group, self.model)
        self._variable_count = len(self.model.variables)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._agree_after("on_epoch_begin")

    def on_test_begin(self, logs: Any = None) -> None:
        self._agree_after("on_test_begin")

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._agree_after("on_train_batch_begin")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        count = self._variable_count
        self._variable_count = None
        if count is not None and count != len(self.model.variables):  # built by the first batch
            _take_chiefs_state(self._group, self.model)
        self._agree_after("on_train_batch_end")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        weights = self.model.weights
        if not self._have_drifted(weights):
            return
        drifted = next(weight.path for weight in weights if self._have_drifted([weight]))
        raise Error(
            "weights-drifted",
            f"The workers hold different values of `{drifted}`: it is changed by something other "
            "than gradients from `tf.GradientTape`.",
            "Train this model with `--workers 1`, or with your own `strategy.run` loop.",
        )

    def on_train_end(self, logs: Any = None) -> None:
        # The wait also means that every checkpoint is written by the time `fit` returns.
        self._agree_on_stopping(Point.FIT_END)
