"""Shares out a dataset's files among the workers, for `--input own`."""

from __future__ import annotations

from typing import Any

from . import caches, operations, randomness
from . import graph as graphs
from .graph import Graph

# Element k comes from element k of each source.
_ONE_TO_ONE = operations.MAPS | operations.TRANSPARENT | operations.CACHES | {"ZipDataset"}
_ONE_TO_MANY = operations.INTERLEAVES | {"UnbatchDataset"}
# Given a share of their sources' rows, they give a share of their own.
_SHAREABLE = (
    (_ONE_TO_ONE | _ONE_TO_MANY | operations.SHUFFLES | operations.BATCHES)
    | {"ConcatenateDataset", "DirectedInterleaveDataset", "FilterDataset", "RepeatDataset"}
    | {"GroupByWindowDataset", "IgnoreErrorsDataset", "PaddedBatchDatasetV2"}
    | {"ParseExampleDatasetV2"}
)


def own_files(dataset: Any, rank: int, size: int) -> Any:
    """Return a dataset of this worker's share of the rows, or None if it cannot be made.

    The rows are shared out as early as that loses and repeats none, which is usually by file.
    """
    graph = graphs.read(dataset, even_if_large=True)
    if graph is None:
        return None
    shared = {stage.name for stage in _stages_to_share(graph, graph.output, size)}

    def with_shards(stage: Any) -> Any:
        if stage.name in shared:
            return graph.add_stage("ShardDataset", stage, size, rank)
        for position in _row_positions(stage):
            stage.input[position] = with_shards(graph.input(stage, position)).name
        if stage.op in operations.CACHES:
            caches.separate(graph, stage, f"-share-{rank}-of-{size}")
        return graph.input(stage) if stage.op == "AssertCardinalityDataset" else stage

    randomness.augment_by_rank(graph, rank)
    graph.output = with_shards(graph.output)
    return graph.build(dataset.element_spec)


def _stages_to_share(graph: Graph, stage: Any, size: int, *, zipped: bool = False) -> list[Any]:
    """Return the earliest stages whose elements can be shared out in place of this one's."""
    if stage.op not in (_ONE_TO_ONE if zipped else _SHAREABLE):
        return [stage]
    zipped = zipped or stage.op == "ZipDataset"
    found = [
        earlier
        for position in _row_positions(stage)
        for earlier in _stages_to_share(graph, graph.input(stage, position), size, zipped=zipped)
    ]
    if stage.op in _ONE_TO_MANY and any(0 <= _count(graph, earlier) < size for earlier in found):
        return [stage]  # some worker would get no file
    return found


def _row_positions(stage: Any) -> list[int]:
    """Return which inputs of a stage bring rows."""
    positions = operations.positions(stage)
    names = ("input_dataset", "another_dataset", "input_datasets", "data_input_datasets")
    return [position for name in names for position in positions.get(name, ())]


def _count(graph: Graph, stage: Any) -> int:
    """Return how many elements a stage has, or a negative number if that is unknown."""
    output = graph.output
    graph.output = stage
    count = int(graph.build(tuple(graphs.specs(stage))).cardinality())
    graph.output = output
    return count
