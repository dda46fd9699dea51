"""Lets the user's own metrics see the whole batch.

Keras's metrics are sums, which can be added up over the workers. Another may be a maximum, or a
ratio within the batch, so every worker computes it from everyone's rows.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from keras.src.backend.common import masking
from keras.src.trainers.compile_utils import MetricsList

from ...patching import replaces
from ...tensorflow.collectives import Group


def install(group: Group) -> None:
    """Wrap the update of a model's compiled metrics."""

    @replaces(MetricsList, "update_state")
    def update(
        original: Any, owner: Any, y_true: Any, y_pred: Any, sample_weight: Any = None
    ) -> Any:
        local = (y_true, y_pred, sample_weight, masking.get_keras_mask(y_pred))
        custom = [metric for metric in owner.metrics if not _is_built_in(metric)]
        if not (group.in_step and custom and all(map(_has_rows, tf.nest.flatten(local)))):
            return original(owner, y_true, y_pred, sample_weight)
        true, predicted, weights, mask = tf.nest.map_structure(
            lambda part: None if part is None else group.whole_batch(part), local
        )
        if mask is not None:
            masking.set_keras_mask(predicted, mask)
        for metric in owner.metrics:
            if _is_built_in(metric):
                metric.update_state(y_true, y_pred, sample_weight=sample_weight)
                continue
            with group.outside_step():
                metric.update_state(true, predicted, sample_weight=weights)
            group.whole_batch_state.update({id(each): each for each in metric.variables})
        return None


def _is_built_in(metric: Any) -> bool:
    """Tell whether a metric, and the function that it wraps if any, are Keras's own."""
    parts = (type(metric), getattr(metric, "_fn", type(metric)))
    return all(getattr(part, "__module__", "").startswith("keras.") for part in parts)


def _has_rows(part: Any) -> bool:
    """Tell whether a part of the batch is absent, or can be gathered by rows."""
    if part is None:
        return True
    return isinstance(part, tf.Tensor) and part.dtype != tf.string and bool(part.shape.rank)
