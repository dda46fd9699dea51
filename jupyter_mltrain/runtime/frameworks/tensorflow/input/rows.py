"""Has each worker decode only its own rows of each batch."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from . import deferring, functions, randomness
from . import graph as graphs


def own_rows(dataset: Any, rank: int, size: int) -> Any:
    """Return a dataset of this worker's rows of each batch, or None if that saves no work.

    Of a batch of n rows, they are those from `n * rank // size` up to `n * (rank + 1) // size`.
    """
    graph = graphs.read(dataset)
    is_dense = all(type(spec) is tf.TensorSpec for spec in tf.nest.flatten(dataset.element_spec))
    if graph is None or not is_dense:
        return None

    def own_part(*batch: Any) -> list[Any]:
        count = tf.shape(batch[0], tf.int64)[0]
        return [tensor[count * rank // size : count * (rank + 1) // size] for tensor in batch]

    def add_slicing(batches: Any) -> Any:
        specs = graphs.specs(batches)
        name = functions.trace(graph, own_part, specs)
        stage = graph.add("MapDataset", [batches], f=name, Targuments=[], preserve_cardinality=True)
        graphs.set_specs(stage, specs)
        return stage

    randomness.augment_by_rank(graph, rank)
    if not deferring.defer_maps(graph, add_slicing):
        return None
    return graph.build(tf.nest.map_structure(deferring.with_any_rows, dataset.element_spec))
