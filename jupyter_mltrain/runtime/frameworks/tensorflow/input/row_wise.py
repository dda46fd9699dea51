"""Proves that a function of a batch treats each row by itself."""

from __future__ import annotations

import enum
from typing import Any

import tensorflow as tf

from . import functions, operations
from .graph import Graph, specs

# Each element of the result depends on the elements in the same place, after broadcasting.
_ELEMENT_WISE = (
    {"Identity", "Cast", "ClipByValue", "SelectV2", "Maximum", "Minimum"}
    | {"Add", "AddV2", "Sub", "Mul", "Div", "DivNoNan", "RealDiv", "FloorDiv", "FloorMod", "Pow"}
    | {"Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Square", "Sqrt", "Rsqrt"}
    | {"Exp", "Log", "Log1p", "Relu", "Sigmoid", "Tanh"}
    | {"Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"}
    | {"LogicalAnd", "LogicalNot", "LogicalOr"}
)
# They keep the first axis and the rank of their first input, whatever their constants are.
_PER_IMAGE = {"ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor"}


class _Kind(enum.Enum):
    ROWS = enum.auto()  # row i depends only on row i of the batch
    CONSTANT = enum.auto()


_Tensor = tuple[_Kind, int]  # with its rank


def is_row_wise(graph: Graph, stage: Any) -> bool:
    """Tell whether a `map` over batches gives the same rows when it is given only some of them."""
    function = functions.library(graph)[stage.attr["f"].func.name]
    tensors = [_known(_Kind.ROWS, spec.shape) for spec in specs(graph.input(stage))]
    for position in operations.positions(stage)["other_arguments"]:
        captured = graph.input(stage, position)
        tensors.append(_constant(captured) if captured.op == "Const" else None)
    known = {
        argument.name: tensor for argument, tensor in zip(function.signature.input_arg, tensors)
    }
    nodes = {node.name: node for node in function.node_def}

    def look_up(reference: str) -> _Tensor | None:
        name = reference.partition(":")[0]
        if name not in known:
            node = nodes[name]
            inputs = [look_up(source) for source in node.input if not source.startswith("^")]
            known[name] = _result(node, inputs)
        return known[name]

    if any(node.op != "NoOp" and look_up(node.name) is None for node in function.node_def):
        return False
    results = [look_up(reference) for reference in function.ret.values()]
    return all(result and result[0] is _Kind.ROWS for result in results)


def _known(kind: _Kind, shape: Any) -> _Tensor | None:
    return None if shape.rank is None else (kind, shape.rank)


def _constant(node: Any) -> _Tensor | None:
    return _known(_Kind.CONSTANT, tf.TensorShape(node.attr["value"].tensor.tensor_shape))


def _result(node: Any, maybe_inputs: list[_Tensor | None]) -> _Tensor | None:
    """Return what a node makes of its inputs, or None if it may mix rows."""
    inputs = [tensor for tensor in maybe_inputs if tensor]
    if node.op == "Const":
        return _constant(node)
    if not inputs or len(inputs) != len(maybe_inputs):
        return None
    kind, rank = inputs[0]
    if node.op in _ELEMENT_WISE:
        rank = max(rank for _, rank in inputs)
        if all(kind is _Kind.CONSTANT for kind, _ in inputs):
            return _Kind.CONSTANT, rank
        # Rows must meet rows along the first axis, which constants must not reach.
        is_aligned = all((kind is _Kind.ROWS) == (own == rank) for kind, own in inputs)
        return (_Kind.ROWS, rank) if is_aligned else None
    if any(other is _Kind.ROWS for other, _ in inputs[1:]):
        return None
    if node.op in _PER_IMAGE:
        return kind, rank
    if node.op == "OneHot" and ("axis" not in node.attr or node.attr["axis"].i == -1):
        return kind, rank + 1
    return None
