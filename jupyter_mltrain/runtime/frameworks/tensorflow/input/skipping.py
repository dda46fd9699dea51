"""Has a dataset begin further on, for a `fit` that resumes."""

from __future__ import annotations

from typing import Any

from . import deferring
from . import graph as graphs
from .graph import Graph


def skip_batches(dataset: Any, count: int) -> Any:
    """Return `dataset.skip(count)`, which where it can does not decode what it leaves out."""
    for add_skip in (_skip_raw_batches, _skip_before_last_maps):
        graph = graphs.read(dataset)
        if graph and add_skip(graph, count):
            return graph.build(dataset.element_spec)
    return dataset.skip(count)


def _skip_raw_batches(graph: Graph, count: int) -> bool:
    return deferring.defer_maps(graph, lambda raw: graph.add_stage("SkipDataset", raw, count))


def _skip_before_last_maps(graph: Graph, count: int) -> bool:
    """Skip ahead of the last `map`s, which is where a worker's own rows are decoded."""
    reader = None
    stage = graph.output
    while stage.op in {"OptionsDataset", "PrefetchDataset"} or deferring.is_movable(graph, stage):
        reader, stage = stage, graph.input(stage)
    if reader is not None:
        reader.input[0] = graph.add_stage("SkipDataset", stage, count).name
    return reader is not None
