"""`tf.data` datasets travel as graphs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ...values import loading
from ...values.functions import Reduced
from ...values.pickler import CannotTravel
from .seeds import global_seed

_PYTHON_OPS = {"EagerPyFunc", "PyFunc", "PyFuncStateless"}
# Where the two seeds stand among the inputs of the datasets that draw random numbers.
_SEED_INPUTS = {"ShuffleDatasetV3": 2, "ShuffleAndRepeatDatasetV2": 2, "RandomDatasetV2": 0}
_CACHES = ("CacheDataset", "CacheDatasetV2")
_SPLITS = ("TakeDataset", "SkipDataset", "ShardDataset")


def reduce(dataset: Any) -> Reduced:
    try:
        data = tf.raw_ops.DatasetToGraphV2(
            input_dataset=tf.data.experimental.to_variant(dataset),
            external_state_policy=1,  # random operations start afresh; that is no error
            strip_device_assignment=True,
        ).numpy()
    except tf.errors.OpError as error:
        reason = error.message.rpartition("}} ")[2][:200]
        raise CannotTravel(f"a dataset that TensorFlow cannot write out ({reason})") from error
    graph = tf.compat.v1.GraphDef.FromString(data)
    inner = (node for function in graph.library.function for node in function.node_def)
    if any(node.op in _PYTHON_OPS for node in inner):
        raise CannotTravel("a dataset that calls Python (`from_generator` or `py_function`)")
    if any(_order_is_kept(graph, node) for node, _ in _unseeded(graph)):
        # Another process would draw another order, and so another train and test split.
        raise CannotTravel(
            "a dataset that keeps an order known only here; give its `shuffle` a `seed`"
        )
    # Keras's loaders attach `class_names` and `file_paths`.
    extras = {name: value for name, value in vars(dataset).items() if not name.startswith("_")}
    return _dataset, (np.frombuffer(data, np.uint8), dataset.element_spec), extras


def _dataset(data: Any, element_spec: Any) -> Any:
    graph = tf.compat.v1.GraphDef.FromString(data.tobytes())
    seed = global_seed()
    if seed is not None:  # the workers share it, and so agree on every order
        for number, (_, seeds) in enumerate(list(_unseeded(graph)), 1):
            for proto, value in zip(seeds, (seed, number)):
                proto.CopyFrom(tf.make_tensor_proto(value, tf.int64))
    nodes = {node.name: node for node in graph.node}
    for cache in (node for node in graph.node if node.op in _CACHES):
        filename = nodes[cache.input[1]].attr["value"].tensor
        if own := tf.make_ndarray(filename).item():
            suffix = loading.current.get().cache_suffix.encode()
            filename.CopyFrom(tf.make_tensor_proto(own + suffix))
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    return tf.data.experimental.from_variant(variant, element_spec)


def _unseeded(graph: Any) -> Iterator[tuple[Any, list[Any]]]:
    nodes = {node.name: node for node in graph.node}
    for node in graph.node:
        if node.op in _SEED_INPUTS:
            names = node.input[_SEED_INPUTS[node.op] :][:2]
            seeds = [nodes[name].attr["value"].tensor for name in names]
            if not any(tf.make_ndarray(proto) for proto in seeds):
                yield node, seeds


def _order_is_kept(graph: Any, shuffle: Any) -> bool:
    if "reshuffle_each_iteration" not in shuffle.attr:
        return False
    if not shuffle.attr["reshuffle_each_iteration"].b:
        return True
    caches = (node for node in _downstream(graph, shuffle) if node.op in _CACHES)
    return any(node.op in _SPLITS for cache in caches for node in _downstream(graph, cache))


def _downstream(graph: Any, source: Any) -> Iterator[Any]:
    for node in graph.node:
        if source.name in node.input:
            yield node
            yield from _downstream(graph, node)
