"""Moves a dataset's `map`s to its end, so that rows can be left out before they cost anything.

A `map` takes one row and gives one row, so it commutes with `zip`, `batch` and all the stages
that go by position alone, such as `shuffle` and `repeat`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from . import functions, operations, randomness, row_wise
from .functions import Function
from .graph import Graph, set_specs, specs


def defer_maps(graph: Graph, add_choice: Callable[[Any], Any]) -> bool:
    """Make the graph batch raw rows, choose among them, and only then run its `map`s.

    `add_choice` adds the stage that chooses. If False is returned, the graph is of no more use.
    """
    _restore_shapes(graph)
    later: list[Any] = []
    batch = graph.output
    while batch.op in operations.POSITIONAL or _is_row_wise_map(graph, batch):
        later.insert(0, batch)
        batch = graph.input(batch)
    # A worker without rows still has to know the shape of one.
    if batch.op not in operations.BATCHES or not _can_stack(graph.input(batch)):
        return False
    rows = graph.input(batch)
    row_specs = specs(rows)
    maps = _Maps(graph)
    raw = maps.remove(rows)
    if not maps.removed:
        return False

    batch_specs = [_batched(spec) for spec in specs(raw)]
    last = raw
    for stage in (batch, *later):
        if stage.op in operations.MAPS or stage.op == "PrefetchDataset":
            last = _leave_gap(graph, last)
        else:
            last = _attach(stage, last, batch_specs)
    last = maps.add_over_batches(add_choice(last), row_specs)
    for stage in later:
        if stage.op in operations.MAPS:
            last = _attach(stage, last, [with_any_rows(spec) for spec in specs(stage)])
            _forget_shapes(functions.library(graph)[stage.attr["f"].func.name])
    graph.output = graph.add_stage("PrefetchDataset", last, tf.data.AUTOTUNE)
    return True


def is_movable(graph: Graph, stage: Any) -> bool:
    """Tell whether a stage is a `map` whose result for an element does not depend on others."""
    return stage.op in operations.MAPS and not any(
        operations.has_state(node)
        or (operations.is_random(node) and randomness.is_reproducible(node, stage))
        for node in functions.nodes_in(graph, stage)
    )


def with_any_rows(spec: Any) -> Any:
    return tf.TensorSpec([None, *spec.shape[1:]], spec.dtype, spec.name)


def _batched(spec: Any) -> Any:
    return tf.TensorSpec([None, *spec.shape], spec.dtype)


def _is_row_wise_map(graph: Graph, stage: Any) -> bool:
    return stage.op in operations.MAPS and row_wise.is_row_wise(graph, stage)


def _can_stack(stage: Any) -> bool:
    """Tell whether all of a stage's elements are dense tensors of one known shape."""
    found = specs(stage)
    return bool(found) and all(s.shape.is_fully_defined() and s.dtype != tf.variant for s in found)


def _restore_shapes(graph: Graph) -> None:
    """Note the shapes of scalars after `sample_from_datasets`, which TensorFlow's graph omits."""
    for stage in reversed(graph.stages()):
        sources = graph.sources(stage)
        if stage.op == "DirectedInterleaveDataset":
            del sources[0]  # it chooses among the others
        elif stage.op not in operations.POSITIONAL | {"FilterDataset"}:
            continue
        if all(specs(source) == specs(sources[0]) for source in sources):
            set_specs(stage, specs(sources[0]))


def _leave_gap(graph: Graph, source: Any) -> Any:
    """Return what follows a source in place of a stage that is taken out.

    TensorFlow fuses a `shuffle` with a `repeat` next to it, which changes later epochs' order.
    """
    if source.op not in operations.SHUFFLES:
        return source
    return graph.add_stage("OptionsDataset", source, serialized_options=b"")


def _attach(stage: Any, source: Any, new_specs: list[Any]) -> Any:
    stage.input[0] = source.name
    set_specs(stage, new_specs)
    return stage


def _forget_shapes(function: Any) -> None:
    """Remove the notes on shapes from a function that was traced for whole batches."""
    function.ClearField("arg_attr")
    for attributes in (function.attr, *(node.attr for node in function.node_def)):
        for name in ("_input_shapes", "_output_shapes"):
            if name in attributes:
                del attributes[name]


class _Maps:
    """Takes the `map`s out of a dataset of rows, and joins them into one function of a raw row."""

    def __init__(self, graph: Graph) -> None:
        self.removed = 0
        self._graph = graph
        self._function = Function(graph, "decode_row")
        self._captured: list[Any] = []
        self._captured_types: list[Any] = []

    def remove(self, stage: Any) -> Any:
        """Return the stage that yields raw rows in place of this one's."""
        raw, self._apply = self._remove(stage)
        return raw

    def _remove(self, stage: Any) -> tuple[Any, Callable[[list[str]], list[str]]]:
        """Return the raw stage, and what writes the calls that turn its row into this one's."""
        if not self._can_remove(stage):
            return stage, lambda row: row
        if stage.op == "ZipDataset":
            return self._remove_from_zip(stage)
        raw, apply = self._remove(self._graph.input(stage))
        if stage.op in operations.MAPS:
            self.removed += 1
            return _leave_gap(self._graph, raw), lambda row: self._call(stage, apply(row))
        if stage.op == "PrefetchDataset":
            return _leave_gap(self._graph, raw), apply
        return _attach(stage, raw, specs(raw)), apply

    def _remove_from_zip(self, stage: Any) -> tuple[Any, Callable[[list[str]], list[str]]]:
        parts = [self._remove(source) for source in self._graph.inputs(stage)]
        stage.input[:] = [raw.name for raw, _ in parts]
        set_specs(stage, [spec for raw, _ in parts for spec in specs(raw)])

        def apply_each(row: list[str]) -> list[str]:
            tensors = iter(row)
            return [t for raw, apply in parts for t in apply([next(tensors) for _ in specs(raw)])]

        return stage, apply_each

    def _can_remove(self, stage: Any) -> bool:
        """Tell whether a stage can be looked through, down to rows that can be batched."""
        if stage.op in operations.MAPS:
            if not is_movable(self._graph, stage):
                return False
            sources = [self._graph.input(stage)]
        elif stage.op in operations.POSITIONAL or stage.op == "ZipDataset":
            sources = self._graph.sources(stage)
        else:
            return False
        return all(_can_stack(source) or self._can_remove(source) for source in sources)

    def _call(self, stage: Any, row: list[str]) -> list[str]:
        """Write a call of a `map`'s function."""
        name = stage.attr["f"].func.name
        signature = functions.library(self._graph)[name].signature
        types = [tf.as_dtype(dtype) for dtype in stage.attr["Targuments"].list.type]
        positions = operations.positions(stage)["other_arguments"]
        self._captured += [self._graph.input(stage, position) for position in positions]
        self._captured_types += types
        return self._function.call(
            "StatefulPartitionedCall",
            row + self._function.arguments(types),
            len(signature.output_arg),
            f=name,
            Tin=[argument.type for argument in signature.input_arg],
            Tout=[argument.type for argument in signature.output_arg],
        )

    def add_over_batches(self, batches: Any, row_specs: list[Any]) -> Any:
        """Add a stage that runs the `map`s on all the rows of a batch, in parallel."""
        raw_types = [spec.dtype for spec in specs(batches)]
        types = [spec.dtype for spec in row_specs]
        self._function.returns(self._apply(self._function.arguments(raw_types)), types)

        over_batch = Function(self._graph, "decode_batch")
        results = over_batch.call(
            "MapDefun",
            over_batch.arguments(raw_types + self._captured_types),
            len(types),
            f=self._function.name,
            Targuments=raw_types,
            Tcaptured=self._captured_types,
            output_types=types,
            output_shapes=[spec.shape for spec in row_specs],
        )
        over_batch.returns(results, types)
        stage = self._graph.add(
            "ParallelMapDatasetV2",
            [batches, *self._captured, self._graph.constant(tf.data.AUTOTUNE, tf.int64)],
            f=over_batch.name,
            Targuments=self._captured_types,
            deterministic=b"true",
            preserve_cardinality=True,
        )
        set_specs(stage, [_batched(spec) for spec in row_specs])
        return stage
