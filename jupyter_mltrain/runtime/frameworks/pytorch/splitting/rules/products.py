"""Rules for products of matrices. One with a weight starts a split."""

from __future__ import annotations

import string
from typing import Any

import torch

from ..layout import Layout
from ..operations import Operation
from ..rows import is_split
from .elements import broadcast_axes, leading_operand
from .table import rule


def _rows_of_input(operation: Operation) -> Layout | None:
    """Return how the input is split, unless that is along the last axis, which is summed over."""
    tensor = operation.input
    if is_split(tensor) and tensor._part.layout.axis < tensor.ndim - 1:
        layout: Layout = tensor._part.layout
        return layout
    edges = operation.edges_for(0) if tensor.ndim > 1 else None
    return Layout(0, edges) if edges else None


def _has_split_operand(operation: Operation) -> bool:
    return any(is_split(tensor) for _, tensor in operation.operands)


def _applies_a_weight(operation: Operation) -> bool:
    """Tell whether its second operand is a weight, or is made from one, and its first is data."""
    (_, first), (_, second) = operation.operands[:2]
    is_weight = isinstance(second, torch.nn.Parameter) or second.requires_grad
    return is_weight and not isinstance(first, torch.nn.Parameter)


@rule("linear", is_costly=True)
def linear(operation: Operation) -> Any:
    layout = _rows_of_input(operation)
    bias = operation.get(2, "bias")
    if layout is None or (bias is not None and bias.ndim > 1):
        return NotImplemented
    return operation.run(layout.edges, operation.axes({0: layout.axis}), layout.axis)


@rule("matmul __matmul__ mm bmm", is_costly=True)
def matmul(operation: Operation) -> Any:
    if len(operation.operands) != 2:
        return NotImplemented
    (_, left), (_, right) = operation.operands
    if right.ndim <= 2:
        layout = _rows_of_input(operation)
        if layout is None or not (is_split(left) or _applies_a_weight(operation)):
            return NotImplemented
        return operation.run(layout.edges, [layout.axis, None], layout.axis)
    if left.ndim < 2 or not _has_split_operand(operation):
        return NotImplemented
    leader = leading_operand(operation)
    axis, edges = leader._part.layout
    from_end = axis - leader.ndim
    if from_end > -3:
        return NotImplemented
    ndim = max(left.ndim, right.ndim)
    return operation.run(edges, broadcast_axes(operation, from_end), ndim + from_end)


@rule("addmm", is_costly=True)
def addmm(operation: Operation) -> Any:
    """GPT-2's layers are `addmm(bias, rows, weight)`."""
    if len(operation.args) != 3 or operation.kwargs or operation.is_in_place:
        return NotImplemented
    bias, rows, _ = operation.args
    if bias.ndim != 1 or rows.ndim != 2:
        return NotImplemented
    edges = operation.edges_for(0, rows)
    return operation.run(edges, [None, 0, None], 0)


@rule("einsum", is_costly=True)
def einsum(operation: Operation) -> Any:
    tensors = [tensor for _, tensor in operation.operands]
    letters = _letters(operation.args[0], tensors)
    if letters is None or len(tensors) < 2:  # one tensor alone may give a view
        return NotImplemented
    inputs, output = letters
    if _has_split_operand(operation):
        leader = leading_operand(operation)
        axis, edges = leader._part.layout
        letter = next(each for each, tensor in zip(inputs, tensors) if tensor is leader)[axis]
    elif inputs[0] and _applies_a_weight(operation):
        letter, edges = inputs[0][0], operation.edges_for(0)
    else:
        return NotImplemented
    if letter not in output or any(each.count(letter) > 1 for each in inputs):
        return NotImplemented
    axes = [each.index(letter) if letter in each else None for each in inputs]
    return operation.run(edges, axes, output.index(letter))


def _letters(equation: Any, tensors: list[Any]) -> tuple[list[str], str] | None:
    """Return a letter for each axis of the operands and of the result, if the equation has both."""
    if not isinstance(equation, str) or "->" not in equation:
        return None
    left, _, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(tensors):
        return None
    spare = "".join(each for each in string.ascii_letters if each not in equation)
    counts = [tensor.ndim - len(term.replace("...", "")) for term, tensor in zip(terms, tensors)]
    if any(count < 0 or (count and "..." not in term) for count, term in zip(counts, terms)):
        return None
    # Broadcasting lines the axes of an ellipsis up from the right.
    inputs = [term.replace("...", spare[:count][::-1]) for term, count in zip(terms, counts)]
    return inputs, output.replace("...", spare[: max(counts)][::-1])
