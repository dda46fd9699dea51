"""Finds, in a graph traced for any number of rows, the values that combine the rows.

A value that depends on what the rows hold, and whose size does not depend on how many there are,
has combined them. Unlike a probe with numbers, this does not rest on what the first batch holds.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

_READS_ONLY_THE_SHAPE = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
_SUMS = {"Sum", "L2Loss"}
_ADDITIVE = {"Add", "AddV2", "AddN", "Sub", "Neg", "Identity", "Cast", "Sum", "Mean", "Reshape"}
_OPAQUE = re.compile(r"(Stateless)?(If|While|Case)$")  # their other branches may mix rows later
_CHANGES_STATE = re.compile(r"Assign\w*VariableOp|ResourceScatter|RngReadAndSkip")


class Flow(enum.IntEnum):
    """Says how a value depends on the rows."""

    NONE = 0
    BY_ROW = 1
    MEAN = 2  # a mean over rows, times or plus what does not depend on them
    SUM = 3  # the same with a sum, which may or may not be divided by the number of rows
    MIXED = 4


@dataclass(frozen=True)
class Dependence:
    flow: Flow = Flow.NONE
    origin: int = 0  # the number of the operation that combined the rows


class RowFlow:
    """Follows the rows through a graph. The operations are numbered from 1, as they were made."""

    def __init__(self, graph: Any, inputs: Iterable[Any], trusted: Container[int]) -> None:
        self._found = {tensor.name: Dependence(Flow.BY_ROW) for tensor in inputs}
        for number, operation in enumerate(graph.get_operations(), 1):
            for output in operation.outputs if operation.inputs else ():
                self._found[output.name] = self._follow(output, number, number in trusted)

    def of(self, tensor: Any) -> Dependence:
        """Return how a tensor of the graph depends on the rows."""
        return self._found.get(getattr(tensor, "name", ""), Dependence())

    def _follow(self, output: Any, number: int, is_trusted: bool) -> Dependence:
        kind = output.op.type
        inputs = [self.of(each) for each in output.op.inputs]
        strongest = max(inputs, key=lambda each: each.flow)
        flows = [each.flow for each in inputs]
        if kind in _READS_ONLY_THE_SHAPE or strongest.flow is Flow.NONE:
            return Dependence()
        if strongest.flow is not Flow.BY_ROW:
            is_linear = strongest.flow is not Flow.MIXED and _is_linear(kind, flows)
            return strongest if is_linear else Dependence(Flow.MIXED, strongest.origin)
        if is_trusted:
            return strongest
        if _OPAQUE.match(kind) or _runs_along_the_rows(output.op):
            return Dependence(Flow.MIXED, number)
        if output.dtype == tf.variant or not output.shape.is_fully_defined():
            return strongest
        if kind == "Mean":
            return Dependence(Flow.MEAN, number)
        return Dependence(Flow.SUM if kind in _SUMS else Flow.MIXED, number)


def _runs_along_the_rows(operation: Any) -> bool:
    """Tell whether an operation accumulates along an axis of unknown length."""
    if not operation.type.startswith("Cum"):
        return False
    values, axis = operation.inputs
    axis = tf.get_static_value(axis)
    return axis is None or values.shape.rank is None or values.shape[int(axis)] is None


def _is_linear(kind: str, flows: list[Flow]) -> bool:
    """Tell whether an operation on sums over the rows gives such a sum."""
    if Flow.BY_ROW in flows:
        return False
    if kind == "Mul":
        return Flow.NONE in flows
    if kind in ("RealDiv", "DivNoNan"):
        return flows[1] is Flow.NONE
    return kind in _ADDITIVE


def changes_state(graph: Any) -> bool:
    """Tell whether running the graph would change a variable."""
    definition = graph.as_graph_def()
    inner = (node for function in definition.library.function for node in function.node_def)
    return any(_CHANGES_STATE.match(node.op) for node in (*definition.node, *inner))
