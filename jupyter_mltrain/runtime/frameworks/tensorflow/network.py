"""Sends tensors among the training processes through TensorFlow's collectives: gRPC or NCCL."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from ....errors import Error

_DTYPES = (tf.float16, tf.float32, tf.float64, tf.int32, tf.int64)
_KEYS_FOR_EACH_LENGTH = 16
_LENGTHS = 2**31 // _KEYS_FOR_EACH_LENGTH  # a key is an int32


class Network:
    """Runs collectives on one device. TensorFlow ties a group's key to one kind of device."""

    def __init__(self, device: str, group_key: int, size: int, hint: str) -> None:
        self._device = device
        self._size = size
        self._group = {"group_key": group_key, "group_size": size, "communication_hint": hint}
        with tf.device(device):
            self._order = tf.Variable(0.0, trainable=False)  # launches in program order
        with tf.device("CPU:0"):
            self._seconds = tf.Variable(0, dtype=tf.float64, trainable=False)

    @property
    def seconds(self) -> float:
        """Return the time that all exchanges so far have taken."""
        return float(self._seconds.numpy())

    def sum(self, flat: Any) -> Any:
        """Return the sum of a flat tensor over the processes."""
        total = self._send(tf.raw_ops.CollectiveReduceV2, 0, flat, merge_op="Add", final_op="Id")
        return tf.ensure_shape(total, flat.shape)

    def gather(self, flat: Any) -> Any:
        """Return a table whose row r is the flat tensor of rank r."""
        joined = self._send(tf.raw_ops.CollectiveGatherV2, len(_DTYPES), flat)
        return tf.reshape(joined, [self._size, tf.size(flat)])

    def _send(self, operation: Any, first_key: int, flat: Any, **more: Any) -> Any:
        # Messages are matched by a key that is bound to one shape for good, and never freed.
        length = tf.size(flat) if flat.shape[0] is None else flat.shape[0]
        key = length % _LENGTHS * _KEYS_FOR_EACH_LENGTH + first_key + _DTYPES.index(flat.dtype)
        with tf.control_dependencies([flat]):
            began = tf.timestamp()
        with tf.device(self._device), tf.control_dependencies([began]):
            order = [self._order.handle]
            result = operation(
                input=flat, instance_key=key, ordering_token=order, **self._group, **more
            )
        with tf.control_dependencies([result]):
            self._seconds.assign_add(tf.timestamp() - began, read_value=False)
        return result


def sendable(dtype: Any) -> Any:
    """Return a type that collectives take, and that holds every value of this one."""
    if dtype in _DTYPES:
        return dtype
    if dtype.is_complex:
        raise Error(
            "cannot-distribute",
            "The workers cannot exchange rows of complex numbers.",
            "Keep the real and imaginary parts as real numbers, or train with `--workers 1`.",
        )
    return tf.float32 if dtype.is_floating else tf.int64


def rounded_up(length: Any) -> Any:
    """Return a length that is at most an eighth more, so that few lengths need a key."""
    length = tf.cast(length, tf.int64)
    octave = tf.floor(tf.math.log(tf.cast(length + 1, tf.float64)) / math.log(2))
    step = tf.cast(2 ** tf.maximum(octave - 3, 0), tf.int64)
    return tf.cast(-(-length // step) * step, tf.int32)
