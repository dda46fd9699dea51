"""Compares tensors among the workers by two numbers each, within rounding.

A GPU adds in no fixed order, so workers that compute the same thing need not get the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from . import divergence
from .collectives import Group, Point

_MOST_VALUES = 1 << 15  # of each tensor; more would cost time in every step
_PRIME = 65521
_GOLDEN_STEP = 40503


def tolerance(dtype: Any = tf.float32) -> float:
    """Return the relative error that rounding can cause. GPUs multiply with fewer bits."""
    is_coarse = dtype.size < tf.float32.size or tf.config.list_logical_devices("GPU")
    return 2e-2 if is_coarse else 1e-4


def summary(tensors: Sequence[Any]) -> Any:
    """Return a sum that depends on the tensors' values and their order, and a sum of norms."""
    total = norm = tf.zeros([])
    for tensor in tensors:
        values = tensor.values if hasattr(tensor, "values") else tf.convert_to_tensor(tensor)
        flat = tf.reshape(tf.stop_gradient(values), [-1])
        flat = flat[:: tf.size(flat) // _MOST_VALUES | 1]  # an odd stride reaches every channel
        if flat.dtype == tf.string:
            flat = tf.strings.to_hash_bucket_fast(flat, _PRIME)
        flat = tf.cast(flat, tf.float32)
        # These factors lie between -1 and 1, in no pattern that data could have.
        places = tf.range(tf.size(flat, tf.int64)) * _GOLDEN_STEP % _PRIME
        total += tf.reduce_sum(flat * (tf.cast(places, tf.float32) * (2 / _PRIME) - 1))
        norm += tf.norm(flat)
    return tf.cast(tf.stack([total, norm]), tf.float64)


def differ(summaries: Any) -> Any:
    """Tell whether summaries, one in each row, are those of different values."""
    gaps = tf.abs(summaries[:, 0] - summaries[0, 0])
    return tf.reduce_any(gaps > tolerance() * summaries[0, 1])


def meet(group: Group, point: Point, tensors: Sequence[Any]) -> Any:
    """Return every worker's summary of its tensors, or None if some are not at this point."""
    table = group.barrier(point, *tf.bitcast(summary(tensors), tf.int64).numpy())
    return None if table is None else table.copy().view("float64")


def require_in_graph(group: Group, point: Point, tensors: Sequence[Any]) -> None:
    """Have the graph fail unless all workers are at this point with these values."""
    # A graph cannot wait for a worker that is elsewhere, and `STEP` tells the others so.
    numbers = tf.unstack(tf.bitcast(summary(tensors), tf.int64))
    table = group.exchange_points(Point.STEP, int(point), *numbers)
    points, summaries = tf.split(table, 2, axis=1)
    together = tf.reduce_all(points == [int(Point.STEP), int(point)])
    tf.Assert(together, [divergence.OTHER_MESSAGE])
    tf.Assert(~together | ~differ(tf.bitcast(summaries, tf.float64)), [divergence.OTHER_VALUES])
