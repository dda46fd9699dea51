"""Exchanges that gradients flow through, any number of times.

A *whole* tensor is the same on every worker, and so is its gradient. A *part* is one worker's,
and its gradient is multiplied by the number of workers. The gradients of weights are then
averaged: a term that each worker computes whole counts once, and each worker's rows count fully.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .collectives import Group
from .rows import WorkerRows


def take(rows: WorkerRows, whole: Any) -> Any:
    """Return this worker's rows of a whole tensor."""

    @tf.custom_gradient
    def forward(whole: Any) -> Any:
        return rows.take(whole), lambda part: gather(rows, _dense(part)) / rows.group.size

    return forward(whole) if whole.dtype.is_floating else rows.take(whole)


def gather(rows: WorkerRows, part: Any) -> Any:
    """Return the whole tensor of which each worker has its rows."""

    def join(part: Any) -> Any:
        return rows.group.concat(part[: rows.own], rows.counts)

    def backward(whole: Any) -> Any:
        factor = tf.cast(rows.own > 0, part.dtype) * rows.group.size  # a borrowed row gets 0
        return take(rows, _dense(whole)) * factor

    @tf.custom_gradient
    def forward(part: Any) -> Any:
        return join(part), backward

    whole = forward(part) if part.dtype.is_floating else join(part)
    whole.set_shape([None if tf.is_tensor(rows.count) else rows.count, *part.shape[1:]])
    return whole


def total(group: Group, part: Any) -> Any:
    """Return the sum over the workers, as a whole tensor."""

    @tf.custom_gradient
    def forward(part: Any) -> Any:
        return group.sum([part])[0], lambda whole: copy(group, whole) * group.size

    return forward(part)


def copy(group: Group, whole: Any) -> Any:
    """Return a whole tensor for use with this worker's rows."""

    @tf.custom_gradient
    def forward(whole: Any) -> Any:
        return tf.identity(whole), lambda part: total(group, _dense(part)) / group.size

    return forward(whole) if whole.dtype.is_floating else whole


def shared_total(group: Group, part: Any) -> Any:
    """Return the sum over the workers, for use with this worker's rows. It is its own gradient."""

    @tf.custom_gradient
    def forward(part: Any) -> Any:
        return group.sum([part])[0], lambda gradient: shared_total(group, gradient)

    return forward(part)


def _dense(gradient: Any) -> Any:
    return tf.convert_to_tensor(gradient)
