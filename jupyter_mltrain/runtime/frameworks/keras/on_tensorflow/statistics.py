"""Gives Keras's own statistics the whole batch, while a worker computes on its rows."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf
from keras.src.losses import loss as keras_loss

from ...patching import replaces
from ...tensorflow import differentiable, rows
from ...tensorflow.collectives import Group


def install(syncs_batch_norm: bool) -> None:
    """Wrap batch normalization, `add_loss`, and the reduction and tracking of losses."""
    is_mean_fixed = _variance_takes_the_mean_as_fixed()

    @replaces(keras.layers.BatchNormalization, "_moments")
    def moments(original: Any, layer: Any, inputs: Any, mask: Any) -> Any:
        part = rows.current()
        if isinstance(part, rows.WorkerRows) and syncs_batch_norm and mask is None:
            axes = layer._reduction_axes
            return _moments_with_a_short_gradient(part, inputs, axes, is_mean_fixed)
        own = original(layer, inputs, mask)
        if part is None or (isinstance(part, rows.WorkerRows) and not syncs_batch_norm):
            return own
        return part.statistic(own, lambda group: _whole_moments(group, part, own, mask))

    @replaces(keras.layers.Layer, "add_loss")
    def add_loss(original: Any, layer: Any, loss: Any) -> Any:
        part = rows.current()
        return original(layer, keras.tree.map_structure(part.added_loss, loss) if part else loss)

    # Keras counts each output's loss once for a batch, so a worker's counts for its share.
    @replaces(keras.metrics.Mean, "update_state")
    def update_mean(original: Any, metric: Any, values: Any, sample_weight: Any = None) -> Any:
        part = rows.current()
        is_for_batch = type(metric) is keras.metrics.Mean and sample_weight is None
        if part and is_for_batch and not part.is_in_layer:
            sample_weight = part.share(metric.dtype)
        return original(metric, values, sample_weight)

    @replaces(keras_loss, "reduce_weighted_values")
    def reduce_loss(
        original: Any,
        values: Any,
        sample_weight: Any = None,
        mask: Any = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> Any:
        loss = original(values, sample_weight, mask, reduction, dtype)
        part = rows.current()
        if part is None or part.is_in_layer:
            return loss
        part.note_loss_values(values, reduction)
        share = part.share(loss.dtype)
        if reduction == "sum":
            return tf.math.divide_no_nan(loss, share)
        weights = sample_weight if reduction == "mean_with_sample_weight" else None
        if mask is None and weights is None:
            return loss
        # The divisor is not the number of rows, so the workers' shares do not weigh it rightly.
        own = original(tf.ones_like(values), weights, mask, "sum", dtype)
        whole = part.statistic(own, lambda group: group.sum([own * tf.sign(share)])[0])
        return loss * tf.stop_gradient(tf.math.divide_no_nan(own, whole * share))


def _whole_moments(group: Group, part: rows.Rows, own: Any, mask: Any) -> tuple[Any, Any]:
    """Return the mean and the variance of the whole batch, from this worker's."""
    mean, variance = own
    # In float64, because the variance is recovered as a difference of large numbers.
    first = tf.cast(mean, tf.float64)
    moments = tf.stack([first, tf.cast(variance, tf.float64) + tf.square(first)])
    weight = part.share(tf.float64)
    if mask is not None:
        weight *= tf.reduce_mean(tf.cast(mask, tf.float64))
        weight = tf.math.divide_no_nan(weight, group.sum([weight])[0])
    first, second = tf.unstack(differentiable.shared_total(group, moments * weight))
    spread = tf.nn.relu(second - tf.square(first))
    return tf.cast(first, mean.dtype), tf.cast(spread, mean.dtype)


def _moments_with_a_short_gradient(
    part: rows.WorkerRows, inputs: Any, axes: list[int], is_mean_fixed: bool
) -> Any:
    """Return the whole batch's moments. Their gradient takes two passes over the inputs.

    The one that TensorFlow derives takes seven, which costs more than the exchanges do.
    """

    def backward(*gradients: Any) -> Any:
        count = tf.cast(tf.reduce_prod(tf.gather(tf.shape(inputs), axes)), inputs.dtype)
        totals = differentiable.shared_total(part.group, tf.stack(gradients))
        of_mean, of_variance = tf.unstack(totals * (part.share(inputs.dtype) / count))
        slope = 2 * of_variance
        offset = of_mean - slope * (tf.stop_gradient(mean) if is_mean_fixed else mean)
        shape = [1 if axis in axes else -1 for axis in range(inputs.shape.rank)]
        return inputs * tf.reshape(slope, shape) + tf.reshape(offset, shape)

    @tf.custom_gradient
    def forward(inputs: Any) -> Any:
        return _whole_moments(part.group, part, tf.nn.moments(inputs, axes), None), backward

    mean, variance = forward(inputs)
    return mean, variance


def _variance_takes_the_mean_as_fixed() -> bool:
    """Tell how this version of TensorFlow takes second derivatives, as in a gradient penalty."""
    values = tf.constant([0.0, 1.0])
    with tf.GradientTape() as outer:
        outer.watch(values)
        with tf.GradientTape() as inner:
            inner.watch(values)
            _, variance = tf.nn.moments(values, [0])
        first = inner.gradient(variance, values)
    return bool(outer.gradient(first, values)[0] > 0.5)  # it is 0 if the mean moves along


def moving_statistics(layer: Any) -> list[Any]:
    """Return the variables that batch normalization updates from each batch."""
    layers = [each for each in layer._flatten_layers() if each.trainable]
    normalizers = [each for each in layers if isinstance(each, keras.layers.BatchNormalization)]
    return [variable for each in normalizers for variable in each.non_trainable_weights]
