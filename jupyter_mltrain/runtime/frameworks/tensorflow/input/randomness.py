"""Finds where a dataset draws random numbers, and chooses the seeds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from . import functions, operations
from .graph import Graph, set_attributes

# After these, the values in a row decide neither which rows come nor how many.
_BLIND_TO_VALUES = (
    operations.POSITIONAL
    | operations.MAPS
    | operations.BATCHES
    | operations.CACHES
    | {"ConcatenateDataset", "PaddedBatchDatasetV2", "ZipDataset"}
)


def draws(graph: Graph) -> Iterator[tuple[Any, Any, bool]]:
    """Yield each random operation, its stage, and whether it only augments rows."""
    for stage, later in graph.paths():
        augments = stage.op in operations.MAPS and all(s.op in _BLIND_TO_VALUES for s in later)
        for node in functions.nodes_in(graph, stage):
            if operations.is_random(node):
                yield node, stage, augments


def is_seeded(draw: Any) -> bool:
    return any(name in draw.attr and draw.attr[name].i for name in ("seed", "seed2"))


def is_reproducible(draw: Any, stage: Any) -> bool:
    """Tell whether one process would give each row the same numbers in every run."""
    return is_seeded(draw) and not operations.is_parallel(stage)


def augment_by_rank(graph: Graph, rank: int) -> None:
    """Have a worker that reads rows of its own augment them with numbers of its own."""
    for draw, _, augments in draws(graph):
        if augments and is_seeded(draw):
            set_attributes(draw, seed2=draw.attr["seed2"].i + (rank << 32))


def unseeded_stages(graph: Graph) -> Iterator[tuple[Any, Any]]:
    """Yield each shuffle or `Dataset.random` without a seed, and the function it is in or None."""
    scopes = [(graph.proto.node, None)]
    scopes += [(function.node_def, function) for function in graph.proto.library.function]
    for nodes, function in scopes:
        constants = {node.name: node.attr["value"].tensor for node in nodes if node.op == "Const"}
        for stage in filter(operations.is_stage, list(nodes)):
            names = [stage.input[index].partition(":")[0] for index in _seed_positions(stage)]
            if names and all(n in constants and not tf.make_ndarray(constants[n]) for n in names):
                yield stage, function


def _seed_positions(stage: Any) -> list[int]:
    positions = operations.positions(stage)
    return [positions[name].start for name in ("seed", "seed2") if name in positions]


def fill_in_seeds(graph: Graph, seed: int) -> None:
    """Give the seed to each shuffle and `Dataset.random` without one, and a second seed of its own.

    Other draws are left alone: with a seed, they would give the same numbers in every epoch.
    """
    for number, (stage, function) in enumerate(list(unseeded_stages(graph)), 1):
        for position, value in zip(_seed_positions(stage), (seed, number)):
            stage.input[position] = _constant(graph, function, value, f"{stage.name}/{position}")
        if stage.op == "RandomDataset" and function is None:
            # Without a seed, each pass had other numbers.
            stage.op = "RandomDatasetV2"
            stage.input.append(graph.add("DummySeedGenerator").name)
            set_attributes(stage, rerandomize_each_iteration=True)


def _constant(graph: Graph, function: Any, value: int, name: str) -> str:
    """Add a number to a function or else to the graph, and return the name of its tensor."""
    if function is None:
        return str(graph.constant(value, tf.int64).name)
    node = function.node_def.add(name=f"{name}/seed", op="Const")
    set_attributes(node, dtype=tf.int64, value=tf.make_tensor_proto(value, tf.int64))
    return f"{node.name}:output:0"
