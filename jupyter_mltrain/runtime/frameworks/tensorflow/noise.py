"""Gives a worker the random numbers that its rows would get in one process, as in dropout."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..patching import replaces

# `tf.random` and `keras.random` end in these operations.
_OPERATIONS = (
    "RandomUniform",
    "RandomUniformInt",
    "RandomStandardNormal",
    "TruncatedNormal",
    "StatelessRandomUniformV2",
    "StatelessRandomUniformIntV2",
    "StatelessRandomNormalV2",
    "StatelessTruncatedNormalV2",
)
# Philox turns each value of its counter into four numbers, so these can start anywhere.
_SEEKABLE = ("stateless_random_uniform_v2", "stateless_random_normal_v2")
_NUMBERS_FOR_EACH_COUNT = 4
_PRIVATE_SEED = 0x6D6C74


def install(current_rows: Callable[[], Any]) -> None:
    """Wrap the random operations, so that they ask the current rows for their numbers."""

    def draw(original: Any, *args: Any, **kwargs: Any) -> Any:
        rows = current_rows()
        if rows is None:
            return original(*args, **kwargs)
        return rows.draw(Draw(original, _signature(original).bind(*args, **kwargs).arguments))

    for name in _OPERATIONS:
        module = importlib.import_module(getattr(tf.raw_ops, name).__module__)
        snake_case = "".join(f"_{c.lower()}" if c.isupper() else c for c in name)[1:]
        replaces(module, snake_case)(draw)


_signature = functools.cache(inspect.signature)


class Draw:
    """Holds one request for random numbers."""

    def __init__(self, operation: Any, arguments: dict[str, Any]) -> None:
        self._operation = operation
        self._arguments = arguments
        self._shape = tf.cast(arguments["shape"], tf.int64)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """Return the shape, if it is known before the graph runs."""
        shape = tf.get_static_value(tf.convert_to_tensor(self._arguments["shape"]))
        return None if shape is None else tuple(shape.tolist())

    def as_asked(self) -> Any:
        return self._with()

    def privately(self) -> Any:
        """Return such numbers without using up any that the code would draw later."""
        return self._with(seed=_PRIVATE_SEED) if "seed" in self._arguments else self._with()

    def of_rows(self, start: Any, length: Any, count: Any) -> Any:
        """Return the numbers of `length` rows from `start` on, out of those of `count` rows.

        A row may have several places on the first axis, as after a reshape.
        """
        if self._shape.shape[0] == 0:
            return self.as_asked()
        start, length, count = (tf.cast(each, tf.int64) for each in (start, length, count))
        size = tf.reduce_prod(self._shape)
        is_by_row = self._shape[0] % length == 0
        skipped = tf.where(is_by_row, size // length * start, 0)
        total = tf.where(is_by_row, size // length * count, size)
        if self._is_seekable():
            counts = skipped // _NUMBERS_FOR_EACH_COUNT
            skipped %= _NUMBERS_FOR_EACH_COUNT
            counter = tf.bitcast(self._arguments["counter"], tf.int64) + tf.stack([counts, 0])
            flat = self._with(shape=[skipped + size], counter=tf.bitcast(counter, tf.uint64))
        else:
            flat = self._with(shape=[total])
        return tf.reshape(tf.slice(flat, [skipped], [size]), self._arguments["shape"])

    def _is_seekable(self) -> bool:
        return self._operation.__name__ in _SEEKABLE and self._arguments["dtype"] != tf.float64

    def _with(self, **changes: Any) -> Any:
        return self._operation(**self._arguments | changes)
