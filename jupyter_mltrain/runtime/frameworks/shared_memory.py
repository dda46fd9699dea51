"""Sends arrays among the processes of one machine, through memory instead of the network.

Each process writes its array to a buffer that the others can read, and tells them so through
pipes. Each then adds the arrays up in rank order, so that all get the same bits.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import select
import struct
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_VARIABLE = "MLTRAIN_SHARED_MEMORY"
_MFD_CLOEXEC = 1
_SIDE_BYTES = 1 << 28  # only the pages that are written take memory
# Messages alternate between two sides, so that one can be written while a slower process reads.
_SIDES = 2
_ALIGNMENT = 64  # or TensorFlow copies an array that it is given
_HEADER = struct.Struct("qqc")  # a message's length, its tag and its type
_SPIN_SECONDS = 0.002  # waking from sleep takes longer than most waits


class PeerGoneError(ConnectionError):
    """Another process of the group has ended."""


class OtherMessageError(Exception):
    """Another process has sent an array of another length or type, or with another tag."""


class SharedMemory:
    """Holds one buffer for each process of the group, and a pipe to and from each of the others."""

    def __init__(
        self, rank: int, buffers: Sequence[mmap.mmap], readers: list[int], writers: list[int]
    ) -> None:
        self.size = len(buffers)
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
        if os.environ.get(_VARIABLE) == "0":
            return None
        with contextlib.ExitStack() as kept, contextlib.ExitStack() as closed:
            address = [-1] * (2 + size)  # the process id, its buffer and a pipe for each sender
            pipes: list[int] = []
            with contextlib.suppress(OSError, AttributeError):  # only Linux has these
                own = _create_file_in_memory()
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
            if any(count != size for (count,) in exchange([len(buffers)])):
                return None
            kept.pop_all()
            return cls(rank, buffers, pipes[:rank] + pipes[rank + 1 :], writers)

    def sum(self, array: Any) -> Any:
        """Return the sum of a flat array over the processes."""
        total = _aligned(array.size, array.dtype)
        for piece in _pieces(array):
            first, second, *others = self._exchange(array[piece])
            with np.errstate(all="ignore"):  # loss scaling overflows on purpose
                np.add(first, second, out=total[piece])
                for other in others:
                    total[piece] += other
        return total

    def gather(self, array: Any, tag: int = 0) -> Any:
        """Return a table whose row r is the flat array of rank r. All must give the same tag."""
        table = np.empty((self.size, array.size), array.dtype)
        for piece in _pieces(array):
            for rank, theirs in enumerate(self._exchange(array[piece], tag)):
                table[rank, piece] = theirs
        return table

    def _exchange(self, array: Any, tag: int = 0) -> list[Any]:
        """Return every process's array, as views that last until the next exchange."""
        self._side = (self._side + 1) % _SIDES
        start = self._side * _SIDE_BYTES
        views = [np.frombuffer(buffer, array.dtype, array.size, start) for buffer in self._buffers]
        views[self._rank][:] = array
        header = _HEADER.pack(array.size, tag, array.dtype.kind.encode())
        for writer in self._writers:
            with contextlib.suppress(BrokenPipeError):  # reading finds that out too
                os.write(writer, header)
        headers = [reader.read_header() for reader in self._readers]  # all, to stay in step
        if not all(headers):
            raise PeerGoneError("Another worker has ended.")
        if any(theirs != header for theirs in headers):
            raise OtherMessageError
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


def _create_file_in_memory() -> int:
    """Return its descriptor. The Python of conda lacks `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None).memfd_create(b"gradients", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError("No file could be created in memory.")
    return descriptor


def _map(path: str) -> mmap.mmap:
    with Path(path).open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def _aligned(length: int, dtype: Any) -> Any:
    """Return an empty array at an aligned address."""
    size = length * dtype.itemsize
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    start = -spare.__array_interface__["data"][0] % _ALIGNMENT
    return spare[start : start + size].view(dtype)
