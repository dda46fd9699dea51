"""Sends tensors among the processes of one machine through shared memory, also from a graph."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..shared_memory import OtherMessageError, PeerGoneError, SharedMemory
from .divergence import OTHER_MESSAGE, PEER_GONE


class SharedMemoryChannel:
    """Stands in for `Network` where all the processes are on one machine."""

    def __init__(self, memory: SharedMemory) -> None:
        self.seconds = 0.0  # that all exchanges so far have taken
        self._memory = memory

    def sum(self, flat: Any) -> Any:
        """Return the sum of a flat tensor over the processes."""
        return self._call(self._memory.sum, flat, flat.shape)

    def gather(self, flat: Any) -> Any:
        """Return a table whose row r is the flat tensor of rank r."""
        return self._call(self._memory.gather, flat, [self._memory.size, flat.shape[0]])

    def _call(self, function: Callable[[Any], Any], flat: Any, shape: Any) -> Any:
        def timed(array: Any) -> Any:
            began = time.perf_counter()
            try:
                result = function(array)
            except PeerGoneError:
                raise tf.errors.UnavailableError(None, None, PEER_GONE) from None
            except OtherMessageError:
                raise tf.errors.InvalidArgumentError(None, None, OTHER_MESSAGE) from None
            self.seconds += time.perf_counter() - began
            return result

        if tf.executing_eagerly():
            return tf.constant(timed(flat.numpy()))
        # It counts as stateful, so every process runs these calls in the order of the program.
        with tf.device("CPU:0"):
            result = tf.numpy_function(timed, [flat], flat.dtype)
        result.set_shape(shape)
        return result
