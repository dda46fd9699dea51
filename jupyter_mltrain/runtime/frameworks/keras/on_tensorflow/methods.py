"""Wraps the methods of `keras.Model` through which the workers train and evaluate together."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Iterator
from typing import Any

import keras
from keras.src.trainers.epoch_iterator import EpochIterator

from ...patching import replaces
from ...tensorflow import divergence
from ...tensorflow.collectives import Point, key_of_call
from .. import state
from . import lockstep, sources
from .steps import SharedStep
from .training import Training

_ARRAYS = ("x", "y", "sample_weight")


@contextlib.contextmanager
def fitting(training: Training, arguments: dict[str, Any]) -> Iterator[None]:
    """Enter one `fit`, and put this worker's data in its arguments."""
    group = training.group
    defaults = training.default_sources
    with group.exclusively():
        lockstep.begin_fit(group)
        if defaults["train"].is_own:
            arrays = sources.share_out_arrays(group, [arguments.get(name) for name in _ARRAYS])
            arguments.update(zip(_ARRAYS, arrays))
        chosen = {}
        for kind, name in (("train", "x"), ("test", "validation_data")):
            arguments[name], chosen[kind] = sources.prepare(
                group, defaults[kind], arguments.get(name)
            )
        with training.reading(**chosen):
            yield


def install(training: Training) -> None:
    """Wrap the making of step functions, `evaluate` and the single-batch methods."""
    group = training.group
    synchronized: weakref.WeakSet[Any] = weakref.WeakSet()

    for kind in ("train", "test"):
        make = functools.partial(_make_function, training, kind)
        replaces(keras.Model, f"make_{kind}_function")(make)

    @contextlib.contextmanager
    def evaluating(model: Any) -> Iterator[None]:
        """Evaluate alone, unless all workers are at this line with the same weights."""
        with group.exclusively(), training.reading():
            was_alone = group.alone
            if not was_alone:
                table = group.barrier(Point.EVALUATE, state.checksum(model.weights), key_of_call())
                group.alone = table is None or bool((table != table[0]).any())
            try:
                yield
            finally:
                group.alone = was_alone

    @replaces(keras.Model, "evaluate")
    def evaluate(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("_use_cached_eval_dataset"):  # within `fit`
            return original(model, *args, **kwargs)
        call = inspect.signature(original).bind(model, *args, **kwargs)
        with evaluating(model):
            source = training.default_sources["test"]
            if not group.alone:
                call.arguments["x"], source = sources.prepare(
                    group, source, call.arguments.get("x")
                )
            with training.reading(test=source):
                return original(*call.args, **call.kwargs)

    @replaces(keras.Model, "test_on_batch")
    def test_on_batch(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with evaluating(model):
            return original(model, *args, **kwargs)

    @replaces(keras.Model, "train_on_batch")
    def train_on_batch(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with group.exclusively(), training.reading():
            if model not in synchronized:
                synchronized.add(model)
                lockstep.take_chiefs_state(group, model)
            return original(model, *args, **kwargs)

    @replaces(EpochIterator, "reset")
    def reset(original: Any, iterator: Any) -> None:
        original(iterator)
        if group.is_in_use and not group.alone:
            _agree_on_length(training, iterator)


def _make_function(
    training: Training, kind: str, original: Any, model: Any, force: bool = False
) -> Any:
    """Give the model a step that the workers share."""
    name = f"{kind}_function"
    if force or not isinstance(getattr(model, name), SharedStep):
        original(model, force=True)
        setattr(model, name, SharedStep(training, model, kind, when_alone=getattr(model, name)))
    return getattr(model, name)


def _agree_on_length(training: Training, iterator: Any) -> None:
    """Have every worker take as many steps in an epoch, since a step waits for all of them."""
    own = (iterator.steps_per_epoch or 0, iterator.steps_per_execution, iterator._num_batches or 0)
    table = training.group.barrier(Point.INPUT, *own)
    steps, lengths = table[:, :2], table[:, 2]
    if (steps != steps[0]).any():
        raise divergence.diverged("they ask for different numbers of steps")
    # Under `--input own`, a worker that has run out goes on without rows.
    iterator._num_batches = int(lengths.max()) if lengths.all() else None
