"""Sums large tensors among the processes of one machine, through memory instead of gRPC.

Each process posts its tensor on a board that the others can read. Once all have, each adds them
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
# Sums alternate between two sides, so that one can be posted while a slower process still reads.
_SIDES = 2
_ALIGNMENT = 64  # or TensorFlow copies an array that it is given


class Neighbours:
    def __init__(self, rank: int, boards: Sequence[mmap.mmap]) -> None:
        self._rank, self._boards = rank, boards
        with tf.device("CPU:0"):
            self._sums_done = tf.Variable(0, dtype=tf.int64, trainable=False)

    @classmethod
    def find(cls, rank: int, exchange: Callable[[int, int], Any]) -> Neighbours | None:
        """None unless all can read one another. `exchange` gives everyone's two numbers."""
        with contextlib.ExitStack() as opened:
            address, boards = (-1, -1), []
            with contextlib.suppress(OSError, AttributeError):  # only Linux has these
                own = os.memfd_create("gradients")
                opened.callback(os.close, own)
                os.ftruncate(own, _SIDES * _MOST_BYTES)
                address = int(Path("/proc/self").readlink().name), own
            addresses = exchange(*address)
            with contextlib.suppress(OSError):
                boards = [_map(f"/proc/{process}/fd/{number}") for process, number in addresses]
            return cls(rank, boards) if exchange(len(boards), 0)[:, 0].all() else None

    @staticmethod
    def suits(flat: Any) -> bool:
        return bool(_FEWEST_BYTES <= (flat.shape[0] or 0) * flat.dtype.size <= _MOST_BYTES)

    def sum(self, flat: Any, wait_for_all: Callable[[Any], Any]) -> Any:
        """A graph runs whatever is ready, so each stage is handed the result of the one before."""
        dtype, length = flat.dtype.as_numpy_dtype, flat.shape[0]

        def posted(side: int) -> list[Any]:
            start = int(side) * _MOST_BYTES
            return [np.frombuffer(board, dtype, length, start) for board in self._boards]

        def post(values: Any, side: Any) -> Any:
            posted(side)[self._rank][:] = values
            return side

        def add_up(side: Any, _: Any) -> Any:
            first, second, *others = posted(side)
            with np.errstate(all="ignore"):  # loss scaling overflows on purpose
                total = np.add(first, second, out=_aligned_like(first))
                for other in others:
                    total += other
            return total

        with tf.device("CPU:0"):
            side = tf.numpy_function(post, [flat, self._sums_done % _SIDES], tf.int64)
            total = tf.numpy_function(add_up, [side, wait_for_all(side)], flat.dtype)
            with tf.control_dependencies([total]):
                self._sums_done.assign_add(1)  # the next sum reads this, and so waits for it
        return tf.ensure_shape(total, flat.shape)


def _map(path: str) -> mmap.mmap:
    with Path(path).open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def _aligned_like(array: Any) -> Any:
    spare = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    return spare[-spare.ctypes.data % _ALIGNMENT :][: array.nbytes].view(array.dtype)
