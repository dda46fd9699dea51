"""Rules for functions that treat each element by itself, and for those that read no element."""

from __future__ import annotations

from typing import Any

import torch

from .. import noise
from ..layout import Layout
from ..operations import Axes, Operation
from ..rows import is_split
from .table import rule


def leading_operand(operation: Operation) -> Any:
    """Return the split operand whose layout the others take: the one that costs most to gather."""
    if operation.is_in_place and is_split(operation.input):
        return operation.input
    split = [tensor for _, tensor in operation.operands if is_split(tensor)]
    return max(split, key=torch.numel)


def broadcast_axes(operation: Operation, from_end: int) -> Axes:
    """Return the axis of each operand that broadcasting lines up with this negative one."""
    return [
        tensor.ndim + from_end if tensor.ndim >= -from_end and tensor.shape[from_end] != 1 else None
        for _, tensor in operation.operands
    ]


@rule("""
    add sub subtract rsub mul multiply div divide true_divide floor_divide remainder fmod pow neg
    negative abs absolute sign reciprocal square sqrt rsqrt exp exp2 expm1 log log2 log10 log1p
    sin cos tan asin acos atan atan2 sinh cosh erf erfc lgamma logit xlogy logaddexp hypot lerp
    floor ceil round trunc clamp clip clamp_min clamp_max maximum minimum addcmul addcdiv
    eq ne lt le gt ge not_equal less less_equal greater greater_equal isnan isinf isfinite
    nan_to_num logical_and logical_or logical_not logical_xor bitwise_and bitwise_or bitwise_not
    masked_fill fill zero copy
    __add__ __radd__ __iadd__ __sub__ __rsub__ __isub__ __mul__ __rmul__ __imul__ __truediv__
    __rtruediv__ __itruediv__ __rdiv__ __pow__ __rpow__ __ipow__ __neg__ __abs__ __invert__
    __and__ __iand__ __or__ __ior__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__
    relu relu6 leaky_relu elu selu celu gelu silu mish tanh sigmoid logsigmoid softplus softsign
    hardtanh hardswish hardsigmoid hardshrink softshrink tanhshrink threshold
""")
def elementwise(operation: Operation) -> Any:
    leader = leading_operand(operation)
    axis, edges = leader._part.layout
    from_end = axis - leader.ndim
    ndim = max(tensor.ndim for _, tensor in operation.operands)
    return operation.run(edges, broadcast_axes(operation, from_end), ndim + from_end)


@rule("where")
def where(operation: Operation) -> Any:
    has_choices = len(operation.args) + len(operation.kwargs) == 3  # or else it gives indices
    return elementwise(operation) if has_choices else NotImplemented


@rule("dropout alpha_dropout")
def dropout(operation: Operation) -> Any:
    return _dropout(operation, operation.input._part.layout)


@rule("dropout1d dropout2d dropout3d")
def dropout_of_channels(operation: Operation) -> Any:
    layout = operation.input._part.layout
    batched_ndim = int(operation.function.__name__[-2]) + 2
    if layout.axis != 0 or operation.input.ndim != batched_ndim:
        return NotImplemented
    return _dropout(operation, layout)


def _dropout(operation: Operation, layout: Layout) -> Any:
    if not operation.get(2, "training", operation.kwargs.get("train", True)):
        return operation.run_on_input()
    return noise.run(operation.scope, layout, operation.run_on_input)


@rule("to type type_as float double half bfloat16 int long bool cpu cuda contiguous clone detach")
def convert(operation: Operation) -> Any:
    """Any other operand only gives its dtype and its device."""
    if operation.is_in_place:
        return NotImplemented
    result = describe(operation)
    if not is_split(operation.input):
        return result
    axis, edges = operation.input._part.layout
    return operation.wrap(result, edges, axis)


@rule("is_contiguous is_leaf new_empty new_zeros new_ones new_full")
def describe(operation: Operation) -> Any:
    """A worker's rows give the answer that the whole tensor would."""
    tensors = [tensor._part.own if is_split(tensor) else tensor for _, tensor in operation.operands]
    return operation.call_with(tensors)


@rule("requires_grad")
def requires_grad(operation: Operation) -> Any:
    return NotImplemented if operation.is_in_place else describe(operation)


@rule("empty_like zeros_like ones_like full_like rand_like randn_like randint_like")
def make_alike(operation: Operation) -> Any:
    """The result is whole, so random numbers are those of one process."""
    if len(operation.operands) > 1:
        return NotImplemented
    part = operation.input._part
    dense = torch.empty_like(part.own)  # an expanded axis has no place in the order of strides
    return operation.call_with([part.layout.empty_whole(dense)])
