"""Compares the gradients that a probe's parts give with those of the whole."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...tensorflow.gradients import own_gradient
from .layer_calls import LayerCall
from .probes import PARTS, CannotSplit, Probe

_RELATIVE_TOLERANCE = 2e-2  # rounding can move a unit across the kink of a ReLU
_SHARE_OF_THE_LARGEST = 1e-5  # below which a gradient is only rounding


def run(probe: Probe, call: LayerCall, with_gradients: bool) -> list[Any]:
    """Run one pass. If asked, return a gradient of the outputs for each trainable weight."""
    if not with_gradients:
        probe.run(call.run)
        return []
    weights = [probe.initial_value(each) for each in call.layer.trainable_weights]
    with tf.GradientTape() as tape:
        tape.watch(weights)
        probe.run(call.run)
        outputs = filter(_is_dense_float, keras.tree.flatten(probe.result))
        by_row = [each for each in outputs if each.shape[:1] == [probe.length]]
        target = [each * probe.take(_large_factors(each)) for each in by_row]
    if not (target and weights):
        return []
    # A part of the graph may be computed again here, which must not change anything either.
    with keras.StatelessScope(probe.values):
        return list(own_gradient(tape, target, weights))


def compare(layer: Any, wholes: list[Any], *parts: list[Any]) -> list[int]:
    """Raise `CannotSplit` unless the parts' gradients add up to the whole's.

    Return the places of the weights whose sparse gradient has the same indices for any rows.
    """
    found: list[Any] = [
        (place, *each) for place, each in enumerate(zip(wholes, *parts)) if each[0] is not None
    ]
    largest = max((_norm(whole) for _, whole, *_ in found), default=0)
    shared = []
    for place, whole, *own in found:
        path = layer.trainable_weights[place].path
        allowed = _RELATIVE_TOLERANCE * _norm(whole) + _SHARE_OF_THE_LARGEST * largest
        if _norm(sum(map(tf.convert_to_tensor, own)) - tf.convert_to_tensor(whole)) > allowed:
            raise CannotSplit(f"the gradient of `{path}` is not a sum over rows")
        if not isinstance(whole, tf.IndexedSlices):
            continue
        # Adam and clipping square each slice, so the slices must be those of one process.
        lengths = [len(each.indices) for each in own]
        if set(lengths) == {len(whole.indices)}:
            shared.append(place)
        elif sum(lengths) != len(whole.indices):
            raise CannotSplit(f"`{path}` is looked up both for each row and for all of them")
    return shared


def _norm(gradient: Any) -> float:
    return float(np.linalg.norm(np.float32(tf.convert_to_tensor(gradient))))


def _large_factors(output: Any) -> Any:
    """Return a factor for each value of all the rows, large enough to set off any clipping."""
    shape = (sum(PARTS), *output.shape[1:])
    return tf.cast(np.random.default_rng(0).normal(0, 100, shape), output.dtype)


def _is_dense_float(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype.is_floating
