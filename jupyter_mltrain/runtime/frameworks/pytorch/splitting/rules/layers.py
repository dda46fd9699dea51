"""Rules for the functions behind PyTorch's layers."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .. import noise
from ..layout import Edges, Layout
from ..operations import Axes, Operation
from ..rows import is_split
from .elements import broadcast_axes
from .table import rule


def _before_last_axes(operation: Operation, count: int) -> Any:
    """Run a function that combines elements only within the last axes of its input."""
    tensor = operation.input
    if is_split(tensor) and tensor._part.layout.axis < tensor.ndim - count:
        return operation.run_on_input()
    return NotImplemented


@rule("layer_norm rms_norm")
def layer_norm(operation: Operation) -> Any:
    shape = operation.get(1, "normalized_shape")
    return _before_last_axes(operation, 1 if isinstance(shape, int) else len(shape))


@rule("pad")
def pad(operation: Operation) -> Any:
    widths = list(operation.get(1, "pad"))
    while widths[-2:] == [0, 0]:
        del widths[-2:]
    return _before_last_axes(operation, len(widths) // 2)


_POOLS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "lp_pool")


@rule(" ".join(f"{name}{count}d" for name in _POOLS for count in (1, 2, 3)))
def pool(operation: Operation) -> Any:
    return _before_last_axes(operation, int(operation.function.__name__[-2]))


@rule("pixel_shuffle pixel_unshuffle")
def shuffle_pixels(operation: Operation) -> Any:
    return _before_last_axes(operation, 3)


@rule("interpolate group_norm local_response_norm prelu")
def each_row(operation: Operation) -> Any:
    return _before_last_axes(operation, operation.input.ndim - 1)


@rule("instance_norm")
def instance_norm(operation: Operation) -> Any:
    is_usual = operation.function is torch.nn.functional.instance_norm
    if not is_usual or operation.get(1, "running_mean") is not None:
        return NotImplemented
    return each_row(operation)


@rule("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", is_costly=True)
def convolve(operation: Operation) -> Any:
    if operation.input.ndim != operation.get(1, "weight").ndim:  # it has no axis for the batch
        return NotImplemented
    return operation.run(operation.edges_for(0), operation.axes({0: 0}), 0)


@rule("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", is_costly=True)
def recurrent_cell(operation: Operation) -> Any:
    if len(operation.args) < 2:
        return NotImplemented
    return operation.run(operation.edges_for(0), operation.axes({0: 0, 1: 0}), 0)


@rule("lstm gru rnn_tanh rnn_relu", is_costly=True)
def recurrent(operation: Operation) -> Any:
    if len(operation.args) != 9 or not isinstance(operation.args[3], bool):  # it is packed
        return NotImplemented
    tensor, _, _, _, layers, dropout, is_training, _, is_batch_first = operation.args
    axis = 0 if is_batch_first else 1
    edges = operation.edges_for(axis)
    run = functools.partial(operation.run, edges, operation.axes({0: axis, 1: 1}), (axis, 1, 1))
    if not (edges and is_training and dropout and layers > 1):
        return run()
    if tensor.is_cuda:  # cuDNN draws its numbers out of our reach
        return NotImplemented
    return noise.run(operation.scope, Layout(1, edges), run)  # inside, time comes first


@rule("scaled_dot_product_attention", is_costly=True)
def attention(operation: Operation) -> Any:
    query = operation.input
    ndims = {tensor.ndim for _, tensor in operation.operands[:3]}
    fewest_ndim = 4 if operation.kwargs.get("enable_gqa") else 3
    if len(operation.args) < 3 or len(ndims) > 1 or query.ndim < fewest_ndim:
        return NotImplemented
    axes = broadcast_axes(operation, -query.ndim)
    return _attend(operation, operation.edges_for(0), axes, 0, operation.get(4, "dropout_p", 0))


@rule("multi_head_attention_forward", is_costly=True)
def multi_head_attention(operation: Operation) -> Any:
    mask = operation.kwargs.get("attn_mask")
    has_rows_of_heads = (mask is not None and mask.ndim == 3) or any(
        key in ("static_k", "static_v") for key, _ in operation.operands
    )
    if operation.input.ndim != 3 or has_rows_of_heads:
        return NotImplemented
    axes = operation.axes({0: 1, 1: 1, 2: 1, "key_padding_mask": 0})
    dropout = operation.get(10, "dropout_p") if operation.kwargs.get("training", True) else 0
    return _attend(operation, operation.edges_for(1), axes, (1, 0), dropout)


def _attend(
    operation: Operation, edges: Edges | None, axes: Axes, result_axes: Any, dropout: float
) -> Any:
    run = functools.partial(operation.run, edges, axes, result_axes)
    if not (edges and dropout):
        return run()
    if operation.input.is_cuda:
        operation.scope.job.finding(
            "other-random-numbers",
            "Several workers compute attention with dropout without the GPU's fused kernels, so it "
            "draws other numbers than it would in one process with the same seed.",
            "The training is as good. For the same numbers and the fused kernels, set the dropout "
            "of attention to 0.",
        )
    with sdpa_kernel(SDPBackend.MATH):
        return noise.run(operation.scope, Layout(0, edges), run)
