"""Normalizes by the statistics of the whole batch. PyTorch's `SyncBatchNorm` needs GPUs."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from .. import rows
from ..exchanges import Share, Sum
from ..group import Group
from ..layout import Layout
from ..operations import Operation
from .table import rule


@rule("batch_norm")
def batch_norm(operation: Operation) -> Any:
    tensor = operation.input
    if operation.function is not functional.batch_norm or not rows.is_split(tensor):
        return NotImplemented
    layout = tensor._part.layout
    if layout.axis != 0 or any(rows.is_split(each) for _, each in operation.operands[1:]):
        return NotImplemented
    if not operation.kwargs["training"]:
        return operation.run_on_input()
    scope = operation.scope
    scope.normalizes = True
    running = operation.args[1:3]
    if scope.job.launch.config.batch_norm != "sync":
        scope.running_statistics.update({id(each): each for each in running if each is not None})
        return operation.run_on_input()
    own = tensor._part.own
    weight, bias, momentum, epsilon = map(
        operation.kwargs.get, ("weight", "bias", "momentum", "eps")
    )
    count = tensor.numel() // tensor.shape[1]
    with torch.no_grad():
        mean, variance = _statistics(own, scope.group, layout)
        for statistic, value in zip(running, (mean, variance * (count / (count - 1)))):
            if statistic is not None:
                statistic.data.lerp_(value.to(statistic.dtype), momentum)
    weight = torch.ones_like(mean) if weight is None else weight.to(mean.dtype)
    bias = torch.zeros_like(mean) if bias is None else bias.to(mean.dtype)
    result = _Normalize.apply(own, weight, bias, mean, variance, epsilon, count, scope.group)
    return operation.wrap(result, layout.edges, 0)


def _statistics(own: Any, group: Group, layout: Layout) -> tuple[Any, Any]:
    """Return each channel's mean and variance over the whole batch."""
    values = own.to(torch.promote_types(own.dtype, torch.float32))
    statistics = torch.stack(torch.batch_norm_update_stats(values, None, None, 0.0))
    means, variances = group.gather(statistics).unbind(1)
    shares = [[layout.count(rank) / layout.edges[-1]] for rank in range(group.size)]
    weights = means.new_tensor(shares)
    mean = (weights * means).sum(0)
    return mean, (weights * (variances + (means - mean).square())).sum(0)


class _Normalize(torch.autograd.Function):
    """Normalizes this worker's rows. Its backward pass needs one exchange."""

    @staticmethod
    def forward(context: Any, own: Any, *others: Any) -> Any:
        weight, bias, mean, variance, epsilon, count, group = others
        context.save_for_backward(own, weight, mean, variance)
        context.constants = epsilon, count, group
        return functional.batch_norm(own, mean, variance, weight, bias, eps=epsilon)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        own, weight, mean, variance = context.saved_tensors
        epsilon, count, group = context.constants
        unused = (None,) * 5
        if torch.is_grad_enabled():  # with `create_graph`
            return *_differentiable_gradients(gradient, own, weight, *context.constants), *unused
        scale = (variance + epsilon).rsqrt()
        only_weight_and_bias = [False, True, True]
        _, *sums = torch.ops.aten.native_batch_norm_backward(
            gradient, own, weight, mean, variance, mean, scale, False, epsilon, only_weight_and_bias
        )
        to_weight, to_bias = group.sum(torch.stack(sums))
        # First what comes back through the statistics, and then the rest, in the same memory.
        slope = weight * scale
        factor = -slope / count
        to_own = functional.batch_norm(
            own, mean, variance, to_weight * factor, to_bias * factor, eps=epsilon
        )
        to_own.addcmul_(gradient, slope.view([-1] + [1] * (own.ndim - 2)))
        return to_own, to_weight.clone(), to_bias.clone(), *unused


def _differentiable_gradients(
    gradient: Any, own: Any, weight: Any, epsilon: float, count: int, group: Group
) -> tuple[Any, Any, Any]:
    """Return the gradients for the rows, the weight and the bias, by slower, plain operations."""
    dims = [0, *range(2, own.ndim)]
    shape = [-1] + [1] * (own.ndim - 2)

    def total(values: Any) -> Any:
        return Sum.apply(values.sum(dims, dtype=weight.dtype), group)

    def for_rows(channels: Any) -> Any:
        return Share.apply(channels, group).view(shape)

    centred = own - for_rows(total(own) / count)
    scale = (total(centred.square()) / count + epsilon).rsqrt()
    normalized = centred * for_rows(scale)
    to_weight, to_bias = total(gradient * normalized), total(gradient)
    through_statistics = (normalized * for_rows(to_weight) + for_rows(to_bias)) / count
    return (gradient - through_statistics) * for_rows(weight * scale), to_weight, to_bias
