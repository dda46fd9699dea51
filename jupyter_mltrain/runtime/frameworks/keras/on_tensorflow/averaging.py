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
    """Wrap the functions whose results depend on which rows a worker has."""

    # At the tape, not the optimizer: clipping by hand, loss scaling and accumulation come
    # afterwards, and so all see the global gradient.
    @replaces(tf.GradientTape, "gradient")
    def gradient(
        original: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        result = original(tape, target, sources, *args, **kwargs)
        if group.in_step:
            return _mean_gradients(group, result, sources)
        return result

    @replaces(keras.layers.BatchNormalization, "_moments")
    def moments(original: Any, layer: Any, inputs: Any, mask: Any) -> Any:
        local = original(layer, inputs, mask)
        if group.in_step:
            return _global_moments(group, local[0], local[1], mask)
        return local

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
    """Return the gradients, with those of weights averaged over the group."""
    gradients = tf.nest.flatten(result)
    dense = []
    for position, source in enumerate(tf.nest.flatten(sources)):
        if gradients[position] is None or not _is_weight(source):
            continue  # a gradient with respect to the inputs belongs to this worker's rows
        if isinstance(gradients[position], tf.IndexedSlices):
            gradients[position] = group.mean_sparse(gradients[position])
        else:
            gradients[position] = tf.ensure_shape(gradients[position], source.shape)
            dense.append(position)
    means = group.mean([gradients[position] for position in dense])
    for position, mean in zip(dense, means):
        gradients[position] = mean
    return tf.nest.pack_sequence_as(result, gradients)


def _global_moments(group: Group, mean: Any, variance: Any, mask: Any) -> tuple[Any, Any]:
    """Return the mean and the variance of the global batch, from this worker's."""
    dtype = mean.dtype
    # In float64, because the variance is recovered as a difference of large numbers.
    mean = tf.cast(mean, tf.float64)
    variance = tf.cast(variance, tf.float64)
    valid = tf.reduce_mean(tf.cast(True if mask is None else mask, tf.float64))
    valid, first, second = group.mean([valid, valid * mean, valid * (variance + mean**2)])
    mean = tf.math.divide_no_nan(first, valid)
    variance = tf.maximum(tf.math.divide_no_nan(second, valid) - mean**2, 0)
    return tf.cast(mean, dtype), tf.cast(variance, dtype)
