"""Gives each worker's rows the dropout masks that they would get in one process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .....errors import Error
from .layout import Layout
from .operations import Scope


def run(scope: Scope, layout: Layout, operation: Callable[[], Any]) -> Any:
    """Run an operation on rows, whose masks have their rows along the layout's axis."""
    if torch.is_inference_mode_enabled():  # where we would not see the draws inside an operation
        return NotImplemented
    with _WholeMasks(layout, scope.group.rank):
        return operation()


class _WholeMasks(TorchDispatchMode):
    """Draws each mask for the whole batch, and keeps this worker's rows of it."""

    def __init__(self, layout: Layout, rank: int) -> None:
        super().__init__()
        self._layout = layout
        self._rank = rank

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in function.tags:
            return function(*args, **kwargs)
        own, *settings = args
        # Attention has several heads for each row on the same axis.
        per_row = own.shape[self._layout.axis] // self._layout.count(self._rank)
        layout = self._layout._replace(edges=tuple(per_row * edge for edge in self._layout.edges))
        whole = layout.empty_whole(own)
        if function is torch.ops.aten.bernoulli_.float:
            return own.copy_(layout.rows_of(function(whole, *settings, **kwargs), self._rank))
        if function is torch.ops.aten.native_dropout.default:  # on a GPU
            layout.rows_of(whole, self._rank).copy_(own)
            results = function(whole, *settings, **kwargs)
            return tuple(layout.rows_of(each, self._rank).clone() for each in results)
        raise Error(
            "cannot-distribute",
            f"Dropout draws its numbers with `{function}` in this version of PyTorch, so the "
            "workers cannot draw those of one process.",
            "Train with `--workers 1`, or use `DistributedDataParallel`.",
        )
