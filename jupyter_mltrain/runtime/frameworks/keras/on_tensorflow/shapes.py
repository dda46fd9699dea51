"""Shows a step the number of rows as Keras would, since some results depend on whether it is known.

For example, Keras weighs the reported loss of each output by that number only if it is.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def keras_hides_row_count(model: Any) -> bool:
    """Tell whether Keras traces this model's step for any batch of a dataset, not for the first.

    That depends on its version and on `steps_per_execution`.
    """
    counts = []

    def step(batch: Any) -> dict[str, Any]:
        counts.append(batch.shape[0])
        return {"rows": tf.size(batch)}

    jit_compile = model.jit_compile
    model.jit_compile = False
    try:
        model._make_function(step)(iter(tf.data.Dataset.from_tensor_slices([0.0]).batch(2)))
    finally:
        model.jit_compile = jit_compile
    return counts[0] is None


def has_open_row_count(iterator: Any) -> bool:
    """Tell whether an iterator is a dataset's whose batches may differ in their number of rows."""
    specs = tf.nest.flatten(getattr(iterator, "element_spec", ()))
    dense = [each for each in specs if isinstance(each, tf.TensorSpec) and each.shape.rank]
    return bool(dense) and all(each.shape[0] is None for each in dense)


def without_row_count(data: Any) -> Any:
    """Return a traced batch whose number of rows is known only when the graph runs."""

    def hide(value: Any) -> Any:
        if not (tf.is_symbolic_tensor(value) and value.shape.rank):
            return value
        return tf.compat.v1.placeholder_with_default(value, [None, *value.shape[1:]])

    return tf.nest.map_structure(hide, data)
