"""Sends tensors among the processes of one machine, through memory instead of gRPC.

Each process writes its tensor to a buffer that the others can read, and tells them so through
pipes. Each then adds the tensors up in rank order, so that all get the same bits.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import select
import struct
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from .divergence import OTHER_MESSAGE, PEER_GONE

_SIDE_BYTES = 1 << 28  # only the pages that are written take memory
# Messages alternate between two sides, so that one can be written while a slower process reads.
_SIDES = 2
_ALIGNMENT = 64  # or TensorFlow copies an array that it is given
_HEADER = struct.Struct("qc")  # a message's length and type
_SPIN_SECONDS = 0.002  # waking from sleep takes longer than most waits


class SharedMemory:
    """Holds one buffer for each process of the group, and a pipe to and from each of the others."""

    def __init__(
        self, rank: int, buffers: Sequence[mmap.mmap], readers: list[int], writers: list[int]
    ) -> None:
        self.seconds = 0.0  # that all exchanges so far have taken
        self._rank = rank
        self._buffers = buffers
        self._readers = [_Pipe(each) for each in readers]
        self._writers = writers
        self._side = 0

    @classmethod
    def connect(
        cls, rank: int, size: int, exchange: Callable[[list[int]], Any]
    ) -> SharedMemory | None:
        """Open every process's buffer and pipe, or return None unless all processes can.

        `exchange` sends some numbers, and returns those of every process.
        """
        with contextlib.ExitStack() as kept, contextlib.ExitStack() as closed:
            address = [-1] * (2 + size)  # the process id, its buffer and a pipe for each sender
            pipes: list[int] = []
            with contextlib.suppress(OSError, AttributeError):  # only Linux has these
                own = os.memfd_create("gradients")
                closed.callback(os.close, own)
                os.ftruncate(own, _SIDES * _SIDE_BYTES)
                for _ in range(size):
                    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
                    (closed if len(pipes) == rank else kept).callback(os.close, reader)
                    closed.callback(os.close, writer)
                    pipes.append(reader)
                address = [int(Path("/proc/self").readlink().name), own, *pipes]
            buffers = []
            writers = []
            addresses = exchange(address)
            with contextlib.suppress(OSError):
                for other, (process, buffer, *their_pipes) in enumerate(addresses):
                    if other != rank:
                        writers.append(
                            os.open(f"/proc/{process}/fd/{their_pipes[rank]}", os.O_WRONLY)
                        )
                        kept.callback(os.close, writers[-1])
                    buffers.append(_map(f"/proc/{process}/fd/{buffer}"))
            if (exchange([len(buffers)]) != size).any():
                return None
            kept.pop_all()
            return cls(rank, buffers, pipes[:rank] + pipes[rank + 1 :], writers)

    def sum(self, flat: Any) -> Any:
        """Return the sum of a flat tensor over the processes."""
        return self._call(self._sum, flat, flat.shape)

    def gather(self, flat: Any) -> Any:
        """Return a table whose row r is the flat tensor of rank r."""
        return self._call(self._gather, flat, [len(self._buffers), flat.shape[0]])

    def _call(self, function: Callable[[Any], Any], flat: Any, shape: Any) -> Any:
        def timed(array: Any) -> Any:
            began = time.perf_counter()
            result = function(array)
            self.seconds += time.perf_counter() - began
            return result

        if tf.executing_eagerly():
            return tf.constant(timed(flat.numpy()))
        # It counts as stateful, so every process runs these calls in the order of the program.
        with tf.device("CPU:0"):
            result = tf.numpy_function(timed, [flat], flat.dtype)
        result.set_shape(shape)
        return result

    def _sum(self, array: Any) -> Any:
        total = _aligned(array.size, array.dtype)
        for piece in _pieces(array):
            first, second, *others = self._exchange(array[piece])
            with np.errstate(all="ignore"):  # loss scaling overflows on purpose
                np.add(first, second, out=total[piece])
                for other in others:
                    total[piece] += other
        return total

    def _gather(self, array: Any) -> Any:
        table = np.empty((len(self._buffers), array.size), array.dtype)
        for piece in _pieces(array):
            for rank, theirs in enumerate(self._exchange(array[piece])):
                table[rank, piece] = theirs
        return table

    def _exchange(self, array: Any) -> list[Any]:
        """Return every process's array, as views that last until the next exchange."""
        self._side = (self._side + 1) % _SIDES
        start = self._side * _SIDE_BYTES
        views = [np.frombuffer(buffer, array.dtype, array.size, start) for buffer in self._buffers]
        views[self._rank][:] = array
        header = _HEADER.pack(array.size, array.dtype.kind.encode())
        for writer in self._writers:
            with contextlib.suppress(BrokenPipeError):  # reading finds that out too
                os.write(writer, header)
        for reader in self._readers:
            theirs = reader.read_header()
            if not theirs:
                raise tf.errors.UnavailableError(None, None, PEER_GONE)
            if theirs != header:
                raise tf.errors.InvalidArgumentError(None, None, OTHER_MESSAGE)
        return views


class _Pipe:
    """Reads the headers of one other process."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting = select.poll()
        self._waiting.register(descriptor, select.POLLIN)

    def read_header(self) -> bytes:
        """Wait for the next header. It is empty if the process has ended."""
        sleep_at = time.perf_counter() + _SPIN_SECONDS
        while not self._waiting.poll(0 if time.perf_counter() < sleep_at else None):
            os.sched_yield()
        return os.read(self._descriptor, _HEADER.size)


def _pieces(array: Any) -> list[slice]:
    """Cut an array into parts that fit in a buffer."""
    step = _SIDE_BYTES // array.itemsize
    return [slice(start, start + step) for start in range(0, array.size, step)]


def _map(path: str) -> mmap.mmap:
    with Path(path).open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def _aligned(length: int, dtype: Any) -> Any:
    """Return an empty array at an aligned address."""
    size = length * dtype.itemsize
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    start = -spare.__array_interface__["data"][0] % _ALIGNMENT
    return spare[start : start + size].view(dtype)
