"""Rules for functions that work along some axes, such as sums and softmax."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from .. import meetings, rows
from ..exchanges import Share, Sum
from ..operations import Operation
from ..rows import is_split
from .elements import elementwise
from .table import functions_named, rule

# Where each function has its argument `dim`, and its default. None stands for all axes.
_DIMS: dict[str, tuple[int, int | None]] = {
    "softmax log_softmax cumsum cumprod logsumexp prod amax amin argmax argmin any all": (1, None),
    "narrow select flip sum mean var std max min": (1, None),
    "glu sort argsort": (1, -1),
    "unbind": (1, 0),
    "split split_with_sizes chunk": (2, 0),
    "topk": (2, -1),
    "normalize": (2, 1),
    "norm roll repeat_interleave": (2, None),
}
_DIM_OF = {each: place for names, place in _DIMS.items() for each in functions_named(names)}


def _dims(operation: Operation) -> list[int] | None:
    """Return the axes that it works along, or None if it is not called in the usual way."""
    tensor = operation.input
    if len(operation.operands) > 1 or not is_split(tensor):
        return None
    position, default = _DIM_OF[operation.function]
    kwargs = operation.kwargs
    given = operation.get(position, "dim", kwargs.get("axis", kwargs.get("dims", default)))
    if operation.function.__name__ == "flip" and len(operation.args) > 2:
        given = operation.args[1:]
    dims = list(given) if isinstance(given, (tuple, list)) else [given]
    if given is None or not dims:
        return list(range(tensor.ndim))
    if not all(type(dim) is int and -tensor.ndim <= dim < tensor.ndim for dim in dims):
        return None
    return [dim % tensor.ndim for dim in dims]


@rule(" ".join(_DIMS))
def along_other_axes(operation: Operation) -> Any:
    dims = _dims(operation)
    if dims is None:
        return NotImplemented
    axis, edges = operation.input._part.layout
    if axis in dims:
        return NotImplemented
    result = operation.compute(edges, [axis])
    first = result[0] if isinstance(result, (tuple, list)) and result else result
    if torch.is_tensor(first) and first.ndim < operation.input.ndim:
        axis -= sum(dim < axis for dim in dims)
    return operation.wrap(result, edges, axis)


@rule("max min")
def extreme(operation: Operation) -> Any:
    return elementwise(operation) if len(operation.operands) == 2 else along_other_axes(operation)


@rule("sum mean var")
def statistic(operation: Operation) -> Any:
    """Over the rows, these need only the workers' sums. Keras normalizes batches with them."""
    tensor = operation.input
    dims = _dims(operation)
    if dims is None or tensor._part.layout.axis not in dims:
        return along_other_axes(operation)
    options = operation.kwargs.keys() - {"dim", "axis", "keepdim", "correction"}
    if options or len(operation.args) > 2 or not tensor.is_floating_point():
        return NotImplemented
    group = operation.scope.group
    own = tensor._part.own.to(torch.promote_types(tensor.dtype, torch.float32))
    count = math.prod(tensor.shape[dim] for dim in dims)
    result = Sum.apply(own.sum(dims, keepdim=True), group)
    name = operation.function.__name__
    if name != "sum":
        result = result / count
    if name == "var":
        squares = (own - Share.apply(result, group)).square().sum(dims, keepdim=True)
        correction = operation.kwargs.get("correction")
        result = Sum.apply(squares, group) / (count - (1 if correction is None else correction))
    rows.note_consumer(tensor, result)
    if result.requires_grad:
        result.register_hook(functools.partial(meetings.check_gradient_of_sum, group))
    is_widened = name == "sum" and tensor.is_cuda and torch.is_autocast_enabled()
    result = result if is_widened else result.to(tensor.dtype)
    if operation.kwargs.get("keepdim"):
        return result
    return result.squeeze(dims).clone()  # a view would refuse `detach_`
