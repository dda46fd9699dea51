"""Sums up which rows a dataset will yield, so that workers can compare without reading them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from . import functions, operations, order, randomness, shuffles
from . import graph as graphs
from .graph import Graph

_FILE_READERS = {
    "CSVDataset",
    "CSVDatasetV2",
    "FixedLengthRecordDatasetV2",
    "ReadFile",
    "TextLineDataset",
    "TFRecordDataset",
    "TFRecordDatasetV2",
}
_KNOWN_SOURCES = _FILE_READERS | {
    "RandomDataset",
    "RandomDatasetV2",
    "RangeDataset",
    "SparseTensorSliceDataset",
    "TensorDataset",
    "TensorSliceDataset",
}
_THREADED = operations.MAPS | operations.INTERLEAVES | {"ParallelBatchDataset", "PrefetchDataset"}
# Their rows come from another process, or from files that an earlier run wrote.
_STORES = ("DataService", "Snapshot")
# How many files of a list are looked at. Each one in a bucket costs a request.
_LOCAL_SIZES = 20_000
_REMOTE_SIZES = 32
_HEADS = 16
_HEAD_BYTES = 4096


def fingerprint(dataset: Any) -> int | None:
    """Return a number that workers share only if they read the same rows in the same order.

    Random augmentation in a `map` is left out. None means that it cannot be known.
    """
    graph = graphs.read(dataset)
    if graph is None or dataset.options().deterministic is False or not _is_predictable(graph):
        return None
    files = []
    if any(node.op in _FILE_READERS for node in graph.all_nodes()):
        files = sorted(_describe_files(graph))
        if not files:  # their names are computed
            return None
    passes = shuffles.Shuffles(graph).passes()
    digest = hashlib.sha256(repr((files, passes)).encode() + of_stages(graph))
    return int.from_bytes(digest.digest()[:8], "big") >> 1


def of_stages(graph: Graph) -> bytes:
    """Return a digest of a graph's stages, with their data and functions. It spoils the graph."""
    _forget_process(graph)
    return _digest(graph, graph.output)


def _is_predictable(graph: Graph) -> bool:
    """Tell whether the graph and its files decide the rows and their order."""
    if any(order.is_unordered(node) or _is_unknown_source(node) for node in graph.all_nodes()):
        return False
    if any(map(operations.has_state, _function_nodes(graph))):
        return False
    if any(randomness.unseeded_stages(graph)):
        return False
    for draw, stage, augments in randomness.draws(graph):
        if not augments and (operations.is_parallel(stage) or not randomness.is_seeded(draw)):
            return False
    return not any(shuffles.reshuffles(s) and _runs_ahead(later) for s, later in graph.paths())


def _function_nodes(graph: Graph) -> Iterator[Any]:
    for function in graph.proto.library.function:
        yield from function.node_def


def _is_unknown_source(node: Any) -> bool:
    if not operations.is_stage(node):
        return False
    arguments = operations.definition(node).input_arg
    reads_dataset = any(argument.type == tf.variant for argument in arguments)
    return node.op.startswith(_STORES) if reads_dataset else node.op not in _KNOWN_SOURCES


def _runs_ahead(later: tuple[Any, ...]) -> bool:
    """Tell whether threads decide how many passes have begun when a `take` ends an epoch."""
    return operations.come_in_order(later, {"RepeatDataset"}, _THREADED, {"TakeDataset"})


def _describe_files(graph: Graph) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield the names and sizes of the files that a graph names, and how some of them begin."""
    for node in graph.all_nodes():
        if node.op != "Const" or node.attr["dtype"].type != tf.string:
            continue
        names = graphs.as_array(node.attr["value"].tensor).ravel()
        is_remote = len(names) and b"://" in names[0]
        names = _sample(names, _REMOTE_SIZES if is_remote else _LOCAL_SIZES)
        opened = set(_sample(names, _HEADS))
        for name in names:
            try:
                status = tf.io.gfile.stat(name)
                if not status.is_directory:
                    yield name, status.length, _head(name) if name in opened else b""
            except (tf.errors.OpError, UnicodeError):  # most strings are no file names
                continue


def _sample(names: Any, count: int) -> list[bytes]:
    return list(names[:: len(names) // count + 1])


def _head(name: bytes) -> bytes:
    with tf.io.gfile.GFile(name, "rb") as file:
        return bytes(file.read(_HEAD_BYTES))


def _forget_process(graph: Graph) -> None:
    """Remove from a graph the names that each process chooses for itself."""
    for node in graph.all_nodes():
        if "metadata" in node.attr:
            del node.attr["metadata"]
        if node.op == "Const" and node.attr["dtype"].type == tf.resource:
            del node.attr["value"]
        if node.op.startswith("HashTable") and "shared_name" in node.attr:
            del node.attr["shared_name"]
    for stage in graph.stages():
        if stage.op in operations.CACHES:
            del stage.input[1:]
    functions.name_by_content(graph)


def _digest(graph: Graph, node: Any) -> bytes:
    """Return a digest of a node and of all that it depends on."""
    digest = hashlib.sha256(node.op.encode())
    for name in sorted(node.attr):
        digest.update(name.encode() + node.attr[name].SerializeToString(deterministic=True))
    for source in graph.inputs(node):
        digest.update(_digest(graph, source))
    return digest.digest()
