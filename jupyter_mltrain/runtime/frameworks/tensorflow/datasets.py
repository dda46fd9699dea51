"""Pickles `tf.data` datasets as graphs."""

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
    """Return how to rebuild a dataset, or refuse one that would differ in another process."""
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
    if any(_order_is_kept(graph, node) for node, _ in _unseeded_nodes(graph)):
        # Another process would draw another order, and so another train and test split.
        raise CannotTravel(
            "a dataset that keeps an order known only here; give its `shuffle` a `seed`"
        )
    # Keras's loaders attach `class_names` and `file_paths`.
    extras = {name: value for name, value in vars(dataset).items() if not name.startswith("_")}
    return _dataset, (np.frombuffer(data, np.uint8), dataset.element_spec), extras


def _dataset(data: Any, element_spec: Any) -> Any:
    """Rebuild a dataset from its graph."""
    graph = tf.compat.v1.GraphDef.FromString(data.tobytes())
    seed = global_seed()
    if seed is not None:  # the workers share it, and so agree on every order
        _fill_in_seeds(graph, seed)
    _separate_file_caches(graph)
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    return tf.data.experimental.from_variant(variant, element_spec)


def _fill_in_seeds(graph: Any, seed: int) -> None:
    """Give each unseeded node the global seed, and its own number as the second seed."""
    unseeded = list(_unseeded_nodes(graph))
    for number, (_, seed_tensors) in enumerate(unseeded, 1):
        for tensor, value in zip(seed_tensors, (seed, number)):
            tensor.CopyFrom(tf.make_tensor_proto(value, tf.int64))


def _separate_file_caches(graph: Any) -> None:
    """Give each cache on disk a file name of this process's own."""
    nodes = {node.name: node for node in graph.node}
    caches = [node for node in graph.node if node.op in _CACHES]
    for cache in caches:
        tensor = nodes[cache.input[1]].attr["value"].tensor
        filename = tf.make_ndarray(tensor).item()
        if filename:
            suffix = loading.current.get().cache_suffix.encode()
            tensor.CopyFrom(tf.make_tensor_proto(filename + suffix))


def _unseeded_nodes(graph: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each node that draws random numbers without a seed, with its two seed tensors."""
    nodes = {node.name: node for node in graph.node}
    for node in graph.node:
        if node.op in _SEED_INPUTS:
            first = _SEED_INPUTS[node.op]
            names = node.input[first : first + 2]
            seeds = [nodes[name].attr["value"].tensor for name in names]
            if not any(tf.make_ndarray(proto) for proto in seeds):
                yield node, seeds


def _order_is_kept(graph: Any, shuffle: Any) -> bool:
    """Tell whether a shuffle's first order lasts: it never reshuffles, or is cached and split."""
    if "reshuffle_each_iteration" not in shuffle.attr:
        return False
    if not shuffle.attr["reshuffle_each_iteration"].b:
        return True
    caches = (node for node in _downstream(graph, shuffle) if node.op in _CACHES)
    return any(node.op in _SPLITS for cache in caches for node in _downstream(graph, cache))


def _downstream(graph: Any, source: Any) -> Iterator[Any]:
    """Yield the nodes that depend on the source."""
    for node in graph.node:
        if source.name in node.input:
            yield node
            yield from _downstream(graph, node)
