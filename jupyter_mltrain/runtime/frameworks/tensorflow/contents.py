"""What a TensorFlow value is made of, without the names that differ between kernels."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from . import tensors
from .input import fingerprints
from .input.graph import Graph, write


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
    """Return a digest of a dataset's stages, and the constants that fill its lookup tables too."""
    graph = Graph(write(dataset))
    stages = fingerprints.of_stages(graph)
    constants = (node.attr["value"] for node in graph.proto.node if node.op == "Const")
    return [stages, [each.SerializeToString(deterministic=True) for each in constants]]
