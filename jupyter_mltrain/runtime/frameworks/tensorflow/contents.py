"""What a TensorFlow value is made of, without the names that differ between kernels."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from . import tensors
from .input.graph import write


def of(value: Any) -> Any:
    """Return the contents of a value of TensorFlow, or `NotImplemented` for any other."""
    kind = type(value)
    if issubclass(kind, tf.data.Dataset):
        return _operations(value)
    if issubclass(kind, (tf.Tensor, tf.Variable)):
        return [tensors.local_value(value)]
    if issubclass(kind, tf.types.experimental.PolymorphicFunction):
        return [value.python_function]
    return NotImplemented


def _operations(dataset: Any) -> list[Any]:
    """Return the operations of a dataset's graph with their constants, which hold its data."""
    graph = tf.compat.v1.GraphDef.FromString(write(dataset))
    functions = (function.node_def for function in graph.library.function)
    return [_described(graph.node), sorted(sorted(_described(nodes)) for nodes in functions)]


def _described(nodes: Any) -> list[tuple[str, bytes]]:
    return [(node.op, node.attr["value"].SerializeToString(deterministic=True)) for node in nodes]
