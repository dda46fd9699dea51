"""Sums the gradients of a model's weights in buckets, while the backward pass goes on.

Operations on rows get an alias of each weight, which has passed through two nodes. Of the nodes
that are ready, autograd runs the newest. `_Start` is made when its bucket is first used, so it
runs as soon as that bucket's gradients are there. `_Wait` is made before, so it runs last. The
weights themselves, their hooks and `torch.autograd.grad` therefore see only finished sums.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .exchanges import Sum
from .group import Group

_BUCKET_BYTES = 25 << 20
_FIRST_BUCKET_BYTES = 1 << 20  # the backward pass ends with it, so nothing hides its time

Waits = list[Callable[[], None]]


class Buckets:
    """The trainable weights of one call of a model."""

    def __init__(self, group: Group, weights: list[Any]) -> None:
        # A hook on a weight that the call leaves unused would be called too, with None.
        weights = [weight for weight in weights if not has_hooks(weight)]
        self._group = group
        self._weights = weights
        self._positions = {id(weight): position for position, weight in enumerate(weights)}
        self._buckets = _fill_buckets(weights)
        self._waits: Waits = []
        self._awaited: tuple[Any, ...] = ()
        self._aliases: dict[int, Any] = {}

    def alias(self, tensor: Any) -> Any:
        """Return what stands for a weight in operations on rows, or None for any other tensor."""
        position = self._positions.get(id(tensor))
        if position is None:
            return None
        if not self._awaited:
            self._awaited = _Wait.apply(self._waits, *self._weights)
        if position not in self._aliases:
            bucket = self._buckets[position]
            weights = [self._awaited[each] for each in bucket]
            self._aliases.update(zip(bucket, _Start.apply(self._group, self._waits, *weights)))
        alias = self._aliases[position]
        # The model may have assigned `weight.data` or `requires_grad` since.
        return alias if alias.requires_grad and alias.is_set_to(tensor) else None


def has_hooks(weight: Any) -> bool:
    return bool(weight._backward_hooks or weight._post_accumulate_grad_hooks)


def _fill_buckets(weights: list[Any]) -> list[list[int]]:
    """Return the bucket of each weight, as the positions of all that are in it."""
    buckets = []
    open_buckets: dict[Any, tuple[list[int], int]] = {}  # with the bytes that each has left
    for position, weight in enumerate(weights):
        kind = weight.device, weight.dtype
        bucket, room = open_buckets.get(kind, ([], _FIRST_BUCKET_BYTES))
        if room <= 0:
            bucket, room = [], _BUCKET_BYTES
        bucket.append(position)
        buckets.append(bucket)
        open_buckets[kind] = bucket, room - weight.nbytes
    return buckets


class _Start(torch.autograd.Function):
    """Starts to sum the gradients of one bucket."""

    @staticmethod
    def forward(context: Any, group: Group, waits: Waits, *weights: Any) -> Any:
        context.set_materialize_grads(False)  # an unused weight must get None, and not zeros
        context.group = group
        context.waits = waits
        return tuple(weight.detach() for weight in weights)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        present = [each for each in gradients if each is not None]
        if not present:
            return None, None, *gradients
        flat = torch.cat([each.reshape(-1) for each in present])
        if torch.is_grad_enabled():  # with `create_graph`
            flat = Sum.apply(flat, context.group)
        else:
            context.waits.append(context.group.start_sum(flat))
        pieces = iter(flat.split([each.numel() for each in present]))
        sums = [None if each is None else next(pieces).view(each.shape) for each in gradients]
        return None, None, *sums


class _Wait(torch.autograd.Function):
    """Waits for the sums of all the buckets."""

    @staticmethod
    def forward(context: Any, waits: Waits, *weights: Any) -> Any:
        context.set_materialize_grads(False)
        context.waits = waits
        return tuple(weight.detach() for weight in weights)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        while context.waits:
            context.waits.pop(0)()
        # As views of one bucket, all would count as changed when one is changed in place.
        return None, *(
            each if each is None or each.requires_grad else each.data for each in gradients
        )
