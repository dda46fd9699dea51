"""What TensorFlow's operations do to the rows of a dataset."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorflow.python.framework import op_def_registry

PYTHON = {"EagerPyFunc", "PyFunc", "PyFuncStateless"}
MAPS = {"MapDataset", "ParallelMapDatasetV2"}
BATCHES = {"BatchDatasetV2", "ParallelBatchDataset"}
CACHES = {"CacheDataset", "CacheDatasetV2"}
SHUFFLES = {"ShuffleDataset", "ShuffleDatasetV3", "ShuffleAndRepeatDatasetV2"}
SPLITS = {"TakeDataset", "SkipDataset", "ShardDataset"}
# They hand on every element as it is, in order.
TRANSPARENT = {"OptionsDataset", "PrefetchDataset", "AssertCardinalityDataset"}
# They choose and order elements by their positions, and never look into them.
POSITIONAL = TRANSPARENT | SHUFFLES | SPLITS | {"RepeatDataset"}
# They turn each element into a dataset, such as a file name into the file's records.
INTERLEAVES = {
    "FlatMapDataset",
    "InterleaveDataset",
    "LegacyParallelInterleaveDatasetV2",
    "ParallelInterleaveDatasetV4",
}
# TensorFlow calls them stateful, but they change nothing, or only call functions.
_WITHOUT_EFFECT = {
    "Assert",
    "Case",
    "DummyMemoryCache",
    "DummySeedGenerator",
    "If",
    "LookupTableFindV2",
    "LookupTableSizeV2",
    "PrintV2",
    "ReadFile",
    "StatefulPartitionedCall",
    "While",
}


def definition(node: Any) -> Any:
    """Return the `OpDef` of a node, or None if the node calls a function by its name."""
    return op_def_registry.get(node.op)


def is_stage(node: Any) -> bool:
    """Tell whether a node makes a dataset."""
    known = definition(node)
    return bool(known and "Dataset" in node.op and [a.name for a in known.output_arg] == ["handle"])


def is_parallel(stage: Any) -> bool:
    return "Parallel" in stage.op


def is_random(node: Any) -> bool:
    """Tell whether a node draws tensors from a generator of its own, like `tf.random.uniform`."""
    known = definition(node)
    return bool(known and known.is_stateful and any(a.name == "seed2" for a in known.attr))


def has_state(node: Any) -> bool:
    """Tell whether a node may use something that changes: a variable, or anything in Python."""
    known = definition(node)
    if not known or node.op in _WITHOUT_EFFECT or is_stage(node) or is_random(node):
        return False
    return bool(known.is_stateful or node.op in PYTHON)


def come_in_order(stages: Iterable[Any], *kinds: set[str]) -> bool:
    """Tell whether the stages have one of each kind in this order, with any others between."""
    rest = iter(stages)
    return all(any(stage.op in kind for stage in rest) for kind in kinds)


def positions(node: Any) -> dict[str, range]:
    """Return where each of a node's arguments stands among its inputs."""
    found = {}
    start = 0
    for argument in definition(node).input_arg:
        count = 1
        if argument.number_attr:
            count = node.attr[argument.number_attr].i
        elif argument.type_list_attr:
            count = len(node.attr[argument.type_list_attr].list.type)
        found[argument.name] = range(start, start + count)
        start += count
    return found


def captured_positions(stage: Any) -> dict[str, range]:
    """Return, for each function of a stage, where the tensors that it captured stand."""
    arguments = positions(stage)
    return {
        value.func.name: arguments.get(f"{name}_other_arguments")
        or arguments.get("other_arguments", range(0))
        for name, value in stage.attr.items()
        if value.HasField("func")
    }
