"""Reads and sets how far a dataset's shuffles have got, which decides the order of the next pass.

A shuffle takes the seeds of each pass from a generator that outlives its iterators. TensorFlow
shows that generator only in the saved state of an iterator, so a probe is made to draw from it.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from . import functions, operations
from .graph import Graph, as_array, read

_COUNT_KEY = b"epoch_num_random_samples"
_DRAWS_PER_PASS = 2


def of(dataset: Any) -> Shuffles | None:
    """Return a dataset's shuffles, or None if its next pass may depend on more than them."""
    graph = read(dataset)
    if graph is None:
        return None
    # What parallel calls do to their state is a matter of chance, so there is nothing to keep.
    in_sequence = (stage for stage in graph.stages() if not operations.is_parallel(stage))
    nodes = (node for stage in in_sequence for node in functions.nodes_in(graph, stage))
    return None if any(map(operations.has_state, nodes)) else Shuffles(graph)


class Shuffles:
    """The seed generators of one dataset."""

    def __init__(self, graph: Graph) -> None:
        self._handles = [
            graph.input(stage, operations.positions(stage)["seed_generator"].start)
            .attr["value"]
            .tensor.SerializeToString()
            for stage in graph.stages()
            if reshuffles(stage)
        ]

    def passes(self) -> list[int]:
        """Return how many passes each shuffle has begun."""
        counts = []
        for handle in self._handles:
            probe = _Probe(handle)
            counts.append(probe.passes() - 1)
            probe.set_passes(counts[-1])  # the probe's own pass is given back
        return counts

    def set_passes(self, counts: list[int]) -> None:
        for handle, count in zip(self._handles, counts):
            _Probe(handle).set_passes(count)


def reshuffles(stage: Any) -> bool:
    """Tell whether a stage draws other numbers in each pass."""
    names = ("reshuffle_each_iteration", "rerandomize_each_iteration")
    is_asked = any(name in stage.attr and stage.attr[name].b for name in names)
    return is_asked and "seed_generator" in operations.positions(stage)


def separate(graph: Graph, stage: Any) -> None:
    """Give a stage a new seed generator, if it has one."""
    for position in operations.positions(stage).get("seed_generator", ()):
        stage.input[position] = graph.add("DummySeedGenerator").name


class _Probe:
    """An iterator over random numbers that begins one pass of a seed generator."""

    def __init__(self, handle: bytes) -> None:
        elements = {"output_types": [tf.int64], "output_shapes": [[]]}
        with tf.device("CPU"):
            numbers = tf.raw_ops.RandomDatasetV2(
                seed=1,
                seed2=1,
                seed_generator=tf.io.parse_tensor(handle, tf.resource),
                rerandomize_each_iteration=True,
                **elements,
            )
            self._iterator = tf.raw_ops.AnonymousIteratorV3(**elements)
            tf.raw_ops.MakeIterator(dataset=numbers, iterator=self._iterator)
            saved = tf.raw_ops.SerializeIterator(resource_handle=self._iterator)
        self._state = _as_proto(saved)
        # The state has a part for each stage: a prefix and keys, and their values, compressed.
        self._part = next(part for part in self._state.variant_val if _COUNT_KEY in part.metadata)
        keys = self._part.metadata.split(b"@@")[1:]
        self._index = next(index for index, key in enumerate(keys) if key.endswith(_COUNT_KEY))
        self._values = tf.raw_ops.UncompressElement(
            compressed=tf.io.parse_tensor(self._part.tensors[0].SerializeToString(), tf.variant),
            output_types=[tf.int64] * len(keys),
            output_shapes=[[]] * len(keys),
        )

    def passes(self) -> int:
        return int(self._values[self._index]) // _DRAWS_PER_PASS

    def set_passes(self, count: int) -> None:
        values = [int(value) for value in self._values]
        values[self._index] = count * _DRAWS_PER_PASS
        del self._part.tensors[:]
        self._part.tensors.extend(tf.make_tensor_proto(value, tf.int64) for value in values)
        saved = tf.io.parse_tensor(self._state.SerializeToString(), tf.variant)
        tf.raw_ops.DeserializeIterator(resource_handle=self._iterator, serialized=saved)


def _as_proto(variants: Any) -> Any:
    """Return a vector of variants as a `TensorProto` with a message for each."""
    proto = TensorProto.FromString(tf.io.serialize_tensor(variants).numpy())
    proto.dtype = tf.string.as_datatype_enum  # variants are packed as strings are
    for packed in as_array(proto):
        proto.variant_val.add().ParseFromString(packed)
    proto.dtype = tf.variant.as_datatype_enum
    proto.ClearField("tensor_content")
    return proto
