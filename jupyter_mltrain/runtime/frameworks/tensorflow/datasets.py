"""Pickles `tf.data` datasets as graphs."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from ...values import loading
from ...values.functions import Reduced
from ...values.pickler import CannotTravel
from .input import caches, functions, operations, randomness, shuffles
from .input.graph import Graph, write
from .seeds import global_seed


def reduce(dataset: Any) -> Reduced:
    """Return how to rebuild a dataset, or refuse one that would differ in another process."""
    try:
        data = write(dataset)
    except tf.errors.OpError as error:
        reason = error.message.rpartition("}} ")[2][:200]
        raise CannotTravel(f"a dataset that TensorFlow cannot write out ({reason})") from error
    graph = Graph(data)
    if any(node.op in operations.PYTHON for node in graph.all_nodes()):
        raise CannotTravel("a dataset that calls Python (`from_generator` or `py_function`)")
    unseeded = {stage.name for stage, _ in randomness.unseeded_stages(graph)}
    if any(stage.name in unseeded and _keeps_order(stage, later) for stage, later in graph.paths()):
        # Another process would draw another order, and so another train and test split.
        raise CannotTravel(
            "a dataset that keeps an order known only here; give its `shuffle` a `seed`"
        )
    # Keras's loaders attach `class_names` and `file_paths`.
    extras = {name: value for name, value in vars(dataset).items() if not name.startswith("_")}
    return _dataset, (np.frombuffer(data, np.uint8), dataset.element_spec), extras


def _dataset(data: Any, element_spec: Any) -> Any:
    """Rebuild a dataset from its graph."""
    graph = Graph(data.tobytes())
    # Each process numbers its functions, seed generators and caches from zero,
    # so the graph's names may be those of others here.
    functions.name_by_content(graph)
    for stage in graph.stages():
        shuffles.separate(graph, stage)
        if stage.op in operations.CACHES:
            caches.separate(graph, stage, loading.current.get().cache_suffix)
    seed = global_seed()
    if seed is not None:  # the workers share it, and so agree on every order
        randomness.fill_in_seeds(graph, seed)
    return graph.build(element_spec)


def _keeps_order(stage: Any, later: tuple[Any, ...]) -> bool:
    """Tell whether a shuffle's first order lasts: it never reshuffles, or is cached and split."""
    if stage.op not in operations.SHUFFLES:
        return False
    if not stage.attr["reshuffle_each_iteration"].b:
        return True
    return operations.come_in_order(later, operations.CACHES, operations.SPLITS)
