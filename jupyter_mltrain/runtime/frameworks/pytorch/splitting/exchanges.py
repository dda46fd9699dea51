"""The four ways between whole tensors and the workers' parts of them.

Each is the gradient of its opposite. So a whole tensor always gets the gradient that it would in
one process, on every worker, and so do gradients of gradients.
"""

from __future__ import annotations

from typing import Any

import torch

from . import meetings
from .group import Group
from .layout import Layout


class Gather(torch.autograd.Function):
    """Joins the workers' rows."""

    @staticmethod
    def forward(context: Any, own: Any, group: Group, layout: Layout) -> Any:
        context.arguments = group, layout
        whole = layout.empty_whole(own)
        if not whole.numel():
            return whole
        counts = [layout.count(rank) for rank in range(group.size)]
        rows = own.movedim(layout.axis, 0)
        if len(rows) < max(counts):
            rows = torch.cat([rows, rows.new_zeros((max(counts) - len(rows), *rows.shape[1:]))])
        for rank, theirs in enumerate(group.gather(rows)):
            layout.rows_of(whole, rank).copy_(theirs[: counts[rank]].movedim(0, layout.axis))
        return whole.detach()  # a profiler refers to `whole`, which could then not be swapped

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        group, layout = context.arguments
        # The model's inputs have been compared, but not the labels.
        meetings.require_same(group, meetings.Point.BACKWARD, [gradient])
        return Cut.apply(gradient, group, layout), None, None


class Cut(torch.autograd.Function):
    """Takes this worker's rows of a whole tensor."""

    @staticmethod
    def forward(context: Any, whole: Any, group: Group, layout: Layout) -> Any:
        context.arguments = group, layout
        return layout.rows_of(whole, group.rank).detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return Gather.apply(gradient, *context.arguments), None, None


class Sum(torch.autograd.Function):
    """Adds up what the workers have computed from their rows."""

    @staticmethod
    def forward(context: Any, own: Any, group: Group) -> Any:
        context.group = group
        return group.sum(own)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return Share.apply(gradient, context.group), None


class Share(torch.autograd.Function):
    """Hands a whole tensor to an operation on this worker's rows."""

    @staticmethod
    def forward(context: Any, whole: Any, group: Group) -> Any:
        context.group = group
        return whole.detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return Sum.apply(gradient, context.group), None
