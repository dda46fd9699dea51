"""Inside a sharded step, makes gradients, moments and losses those of the global batch."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf
from keras.src.losses import loss as keras_loss

from ...patching import replaces
from ...tensorflow.collectives import Group

_SEED_STRIDE = 1_000_003


def install(group: Group) -> None:
    # At the tape, not the optimizer: clipping by hand, loss scaling and accumulation come
    # afterwards, and so all see the global gradient.
    @replaces(tf.GradientTape, "gradient")
    def gradient(original: Any, tape: Any, target: Any, sources: Any, *args: Any, **kw: Any) -> Any:
        result = original(tape, target, sources, *args, **kw)
        return _mean_gradients(group, result, sources) if group.in_step else result

    @replaces(keras.layers.BatchNormalization, "_moments")
    def moments(original: Any, layer: Any, inputs: Any, mask: Any) -> Any:
        local = original(layer, inputs, mask)
        return _global_moments(group, local[0], local[1], mask) if group.in_step else local

    @replaces(keras_loss, "reduce_weighted_values")
    def reduce_loss(
        original: Any,
        values: Any,
        sample_weight: Any = None,
        mask: Any = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> Any:
        """Rescale the losses whose divisor is not the number of rows."""
        loss = original(values, sample_weight, mask, reduction, dtype)
        if not group.in_step or reduction in (None, "none"):
            return loss
        share = tf.cast(group.share, loss.dtype)
        if reduction == "sum":
            return tf.math.divide_no_nan(loss, share)
        weights = sample_weight if reduction == "mean_with_sample_weight" else None
        if mask is None and weights is None:
            return loss
        divisor = original(tf.ones_like(values), weights, mask, "sum", dtype)
        (total,) = group.sum([divisor * tf.sign(share)])
        return loss * tf.stop_gradient(tf.math.divide_no_nan(divisor, total * share))

    # `tracker.update_state(batch_loss)` counts once for the global batch, not once a worker.
    @replaces(keras.metrics.Mean, "update_state")
    def update_mean(original: Any, metric: Any, values: Any, sample_weight: Any = None) -> Any:
        if group.in_step and sample_weight is None and getattr(values, "shape", None) == ():
            sample_weight = tf.cast(group.share, metric.dtype)
        return original(metric, values, sample_weight)

    # Dropout masks differ between workers, while the generators' state stays alike.
    @replaces(keras.random.SeedGenerator, "next")
    def next_seed(original: Any, generator: Any, *args: Any, **kwargs: Any) -> Any:
        seed = original(generator, *args, **kwargs)
        if group.in_step and tf.is_tensor(seed):
            return seed + tf.constant([group.rank * _SEED_STRIDE, 0], seed.dtype)
        return seed


def _is_weight(source: Any) -> bool:
    return isinstance(source, (keras.Variable, tf.Variable))


def _mean_gradients(group: Group, result: Any, sources: Any) -> Any:
    gradients, dense = tf.nest.flatten(result), []
    for slot, source in enumerate(tf.nest.flatten(sources)):
        if gradients[slot] is None or not _is_weight(source):
            continue  # a gradient with respect to the inputs belongs to this worker's rows
        if isinstance(gradients[slot], tf.IndexedSlices):
            gradients[slot] = group.mean_sparse(gradients[slot])
        else:
            gradients[slot] = tf.ensure_shape(gradients[slot], source.shape)
            dense.append(slot)
    for slot, mean in zip(dense, group.mean([gradients[slot] for slot in dense])):
        gradients[slot] = mean
    return tf.nest.pack_sequence_as(result, gradients)


def _global_moments(group: Group, mean: Any, variance: Any, mask: Any) -> tuple[Any, Any]:
    dtype = mean.dtype
    # In float64, because the variance is recovered as a difference of large numbers.
    mean, variance = tf.cast(mean, tf.float64), tf.cast(variance, tf.float64)
    valid = tf.reduce_mean(tf.cast(True if mask is None else mask, tf.float64))
    valid, first, second = group.mean([valid, valid * mean, valid * (variance + mean**2)])
    mean = tf.math.divide_no_nan(first, valid)
    variance = tf.maximum(tf.math.divide_no_nan(second, valid) - mean**2, 0)
    return tf.cast(mean, dtype), tf.cast(variance, dtype)
