"""Rules for functions that rearrange a tensor, or take a part of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..layout import FEWEST_ROWS, Layout
from ..operations import Operation
from ..rows import is_split
from .elements import leading_operand
from .table import rule


def _without_values(tensor: Any, shape: Sequence[int] | None = None) -> Any:
    return torch.empty(tensor.shape if shape is None else shape, dtype=tensor.dtype, device="meta")


def _whole_result(operation: Operation) -> Any:
    """Return the result as one process would have it, but with no values."""
    return operation.call_with([_without_values(tensor) for _, tensor in operation.operands])


def _with_shape(operation: Operation, method: Any, shape: Sequence[int], layout: Layout) -> Any:
    """Return `method(input, shape)`, split in this way."""
    scope = operation.scope
    own_shape = list(shape)
    own_shape[layout.axis] = layout.count(scope.group.rank)
    own = method(operation.input._part.own, own_shape)
    return scope.registry.add_derived(own, layout, operation.input, lambda x: method(x, shape))


def _changes_only_the_shape(operation: Operation) -> bool:
    others = [tensor for _, tensor in operation.operands[1:]]
    is_by_example = operation.function.__name__.endswith("_as")
    return not operation.is_in_place and (is_by_example or not others)


@rule("view reshape view_as reshape_as flatten unflatten squeeze unsqueeze")
def reshape(operation: Operation) -> Any:
    tensor = operation.input
    if not _changes_only_the_shape(operation):
        return NotImplemented
    if not is_split(tensor):
        return _with_shape_of_other(operation)
    result = _whole_result(operation)
    layout = _layout_after_reshape(tensor._part.layout, tensor.shape, result.shape)
    if layout is None or result.dtype != tensor.dtype:
        return NotImplemented
    return _with_shape(operation, torch.Tensor.reshape, result.shape, layout)


def _layout_after_reshape(layout: Layout, old: Sequence[int], new: Sequence[int]) -> Layout | None:
    """Return where the workers' elements are in the new shape, if they are still along one axis."""
    outer = math.prod(old[: layout.axis])
    for axis, length in enumerate(new):
        if length > 1 and math.prod(new[:axis]) == outer:
            scaled = [divmod(edge * length, layout.edges[-1]) for edge in layout.edges]
            edges = tuple(edge for edge, _ in scaled)
            has_enough = all(stop - start >= FEWEST_ROWS for start, stop in zip(edges, edges[1:]))
            is_exact = not any(remainder for _, remainder in scaled)
            return Layout(axis, edges) if has_enough and is_exact else None
    return None


def _with_shape_of_other(operation: Operation) -> Any:
    """Run `whole.view_as(split)` or the like, which needs no values of the second."""
    _, other = operation.operands[1]
    return operation.call_with([operation.input, _without_values(other)])


@rule("expand expand_as broadcast_to")
def expand(operation: Operation) -> Any:
    tensor = operation.input
    if not _changes_only_the_shape(operation):
        return NotImplemented
    if not is_split(tensor):
        return _with_shape_of_other(operation)
    shape = _whole_result(operation).shape
    axis, edges = tensor._part.layout
    layout = Layout(axis + len(shape) - tensor.ndim, edges)
    return _with_shape(operation, torch.Tensor.expand, shape, layout)


@rule("repeat tile")
def repeat(operation: Operation) -> Any:
    tensor = operation.input
    if len(operation.operands) > 1:
        return NotImplemented
    shape = _whole_result(operation).shape
    axis, edges = tensor._part.layout
    axis += len(shape) - tensor.ndim
    return operation.run_on_input(axis) if shape[axis] == edges[-1] else NotImplemented


@rule("transpose permute swapaxes swapdims movedim moveaxis t T mT")
def permute(operation: Operation) -> Any:
    tensor = operation.input
    if not _changes_only_the_shape(operation):
        return NotImplemented
    marked = [2 if axis == tensor._part.layout.axis else 1 for axis in range(tensor.ndim)]
    moved = operation.call_with([_without_values(tensor, marked)])
    return operation.run_on_input(moved.shape.index(2))


@rule("__getitem__")
def index(operation: Operation) -> Any:
    """Numbers, slices, None and `...` keep the rows apart, if they take all of them."""
    tensor, key = operation.args
    items = list(key) if type(key) is tuple else [key]
    if not (is_split(tensor) and all(map(_is_basic_index, items))):
        return NotImplemented
    rows_axis, edges = tensor._part.layout
    rest = [slice(None)] * (tensor.ndim - sum(item not in (None, ...) for item in items))
    ellipsis = items.index(...) if ... in items else len(items)
    items[ellipsis : ellipsis + 1] = rest
    position = [each for each, item in enumerate(items) if item is not None][rows_axis]
    item = items[position]
    if not isinstance(item, slice) or item.indices(edges[-1]) != (0, edges[-1], 1):
        return NotImplemented
    items[position] = slice(None)
    result_axis = sum(type(item) is not int for item in items[:position])
    same = Operation(operation.scope, operation.function, (tensor, tuple(items)), {})
    return same.run_on_input(result_axis)


def _is_basic_index(item: Any) -> bool:
    if isinstance(item, slice):
        return all(each is None or type(each) is int for each in (item.start, item.stop, item.step))
    return item is None or item is ... or type(item) is int


@rule("cat concat concatenate stack")
def join(operation: Operation) -> Any:
    leader = leading_operand(operation)
    axis, edges = leader._part.layout
    dim = operation.get(1, "dim", operation.kwargs.get("axis", 0))
    if type(dim) is not int or any(each.ndim != leader.ndim for _, each in operation.operands):
        return NotImplemented
    axes = [axis] * len(operation.operands)
    if operation.function is torch.stack:
        return operation.run(edges, axes, axis + (dim % (leader.ndim + 1) <= axis))
    return NotImplemented if dim % leader.ndim == axis else operation.run(edges, axes, axis)
