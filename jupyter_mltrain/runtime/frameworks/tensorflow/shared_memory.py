"""Sums large tensors among the processes of one machine, through memory instead of gRPC.

Each process writes its tensor to a buffer that the others can read. Once all have, each adds them
up in rank order, so that all get the same bits.
"""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

_FEWEST_BYTES = 1 << 19  # for less, the calls into Python cost more than they save
_MOST_BYTES = 1 << 30  # only the pages that are written take memory
# Sums alternate between two sides, so that one can be written while a slower process still reads.
_SIDES = 2
_ALIGNMENT = 64  # or TensorFlow copies an array that it is given


class SharedMemory:
    """Holds one buffer for each process of the group, and sums tensors through them."""

    def __init__(self, rank: int, buffers: Sequence[mmap.mmap]) -> None:
        self._rank = rank
        self._buffers = buffers
        with tf.device("CPU:0"):
            self._sums_done = tf.Variable(0, dtype=tf.int64, trainable=False)

    @classmethod
    def connect(cls, rank: int, exchange: Callable[[int, int], Any]) -> SharedMemory | None:
        """Map every process's buffer, or return None unless all can read one another.

        `exchange` sends two numbers, and returns those of every process.
        """
        with contextlib.ExitStack() as opened:
            address = (-1, -1)  # the process id and the file descriptor
            buffers = []
            with contextlib.suppress(OSError, AttributeError):  # only Linux has these
                own = os.memfd_create("gradients")
                opened.callback(os.close, own)
                os.ftruncate(own, _SIDES * _MOST_BYTES)
                process_id = int(Path("/proc/self").readlink().name)
                address = (process_id, own)
            addresses = exchange(*address)
            with contextlib.suppress(OSError):
                buffers = [_map(f"/proc/{process}/fd/{number}") for process, number in addresses]
            mapped_counts = exchange(len(buffers), 0)[:, 0]
            return cls(rank, buffers) if mapped_counts.all() else None

    @staticmethod
    def can_sum(flat: Any) -> bool:
        """Tell whether a tensor is large enough to gain, and small enough to fit."""
        size = (flat.shape[0] or 0) * flat.dtype.size
        return bool(_FEWEST_BYTES <= size <= _MOST_BYTES)

    def sum(self, flat: Any, wait_for_all: Callable[[Any], Any]) -> Any:
        """Return the sum of a flat tensor over the processes.

        A graph runs whatever is ready, so each stage is handed the result of the one before.
        """
        dtype = flat.dtype.as_numpy_dtype
        length = flat.shape[0]

        def arrays_on(side: int) -> list[Any]:
            start = int(side) * _MOST_BYTES
            return [np.frombuffer(buffer, dtype, length, start) for buffer in self._buffers]

        def write(values: Any, side: Any) -> Any:
            arrays_on(side)[self._rank][:] = values
            return side

        def add_up(side: Any, _: Any) -> Any:
            first, second, *others = arrays_on(side)
            with np.errstate(all="ignore"):  # loss scaling overflows on purpose
                total = np.add(first, second, out=_aligned_like(first))
                for other in others:
                    total += other
            return total

        with tf.device("CPU:0"):
            side = tf.numpy_function(write, [flat, self._sums_done % _SIDES], tf.int64)
            total = tf.numpy_function(add_up, [side, wait_for_all(side)], flat.dtype)
            with tf.control_dependencies([total]):
                self._sums_done.assign_add(1)  # the next sum reads this, and so waits for it
        return tf.ensure_shape(total, flat.shape)


def _map(path: str) -> mmap.mmap:
    with Path(path).open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def _aligned_like(array: Any) -> Any:
    """Return an empty array of the same size and type, at an aligned address."""
    spare = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    return spare[start : start + array.nbytes].view(array.dtype)
