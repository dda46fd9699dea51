"""The training processes of a data-parallel job, and the messages between them."""

from __future__ import annotations

import contextlib
import enum
import json
import os
import pickle
import threading
import traceback
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ....errors import Error
from ..shared_memory import SharedMemory
from . import divergence, nccl
from .network import Network, rounded_up, sendable
from .shared_memory import SharedMemoryChannel

_BUCKET_BYTES = 25 << 20
_NUMBERS_AT_A_POINT = 3
_NCCL_VARIABLE = "MLTRAIN_NCCL"


class Point(enum.IntEnum):
    """Says where in the program a process is. Processes compare this before exchanging data."""

    FIT = 1
    STEP = 2
    CALLBACK = 3
    EPOCH_END = 4
    FIT_END = 5
    EVALUATE = 6
    CALL = 7
    GRADIENT = 8
    LOAD = 9
    INPUT = 10
    WEIGHTS = 11
    END = 12

    @property
    def phrase(self) -> str:
        """Return what a process at this point has done, for a message."""
        return {
            Point.FIT: "called `fit`",
            Point.STEP: "started another batch",
            Point.EPOCH_END: "finished the epoch",
            Point.FIT_END: "finished `fit`",
            Point.EVALUATE: "called `evaluate`",
            Point.CALL: "called a model",
            Point.GRADIENT: "computed gradients",
            Point.LOAD: "loaded a model",
            Point.INPUT: "began to read its data",
            Point.WEIGHTS: "began to train a model",
            Point.END: "reached the end of the code",
        }.get(self, "was in a callback")


# These change nothing, so a process can do them alone while the others wait.
POSSIBLE_ALONE = {Point.EVALUATE, Point.CALL, Point.GRADIENT, Point.LOAD}


class Group:
    """Exchanges tensors and objects among the training processes.

    All members must make the same calls in the same order, and `barrier` checks that they do.
    """

    def __init__(self, rank: int, names: list[str], on_one_machine: bool) -> None:
        # Made for its side effects: the server and the peers' health checks.
        self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
        self.rank = rank
        self.size = len(names)
        self.names = names
        self.is_chief = rank == 0
        self.alone = False  # whether this process is evaluating without the others
        self.is_in_use = False  # whether a thread is training or evaluating
        self._lock = threading.RLock()
        # The keys are clear of the small ones that tf.distribute gives out.
        self._host: Network | SharedMemoryChannel = Network("CPU:0", 7001, self.size, "auto")
        if on_one_machine and (
            memory := SharedMemory.connect(rank, self.size, self._gather_numbers)
        ):
            self._host = SharedMemoryChannel(memory)
        self._device = self._host

    def use_nccl(self, *, has_gpus: bool) -> str:
        """Send gradients over NCCL if all have GPUs and it works. Return why it does not."""
        is_wanted = has_gpus and os.environ.get(_NCCL_VARIABLE) != "0"
        if not self._gather_numbers([is_wanted]).all():
            return ""
        problem = nccl.why_unusable(self.rank, self.names, self.gather_objects)
        has_cuda = tf.test.is_built_with_cuda() and bool(tf.config.list_logical_devices("GPU"))
        if not problem and self._gather_numbers([has_cuda]).all():
            self._device = Network("GPU:0", 7002, self.size, "nccl")
        return problem

    @property
    def shares_memory(self) -> bool:
        return isinstance(self._host, SharedMemoryChannel)

    @property
    def seconds(self) -> float:
        """Return the time that all exchanges so far have taken."""
        return sum(channel.seconds for channel in {self._host, self._device})

    @contextlib.contextmanager
    def exclusively(self) -> Iterator[None]:
        """Keep other threads out, as messages are matched by their order."""
        if not self._lock.acquire(blocking=False):
            raise Error(
                "cannot-distribute",
                "Two threads train or evaluate at once, and the workers cannot follow both.",
                "Train one model at a time, or use `--workers 1`.",
            )
        was_in_use = self.is_in_use
        self.is_in_use = True
        try:
            with divergence.explained():
                yield
        finally:
            self.is_in_use = was_in_use
            self._lock.release()

    def exchange_points(self, point: Point, *numbers: Any) -> Any:
        """Return a tensor whose row r holds the point of rank r, and then its numbers.

        It is one message for every point, in a graph or not, so processes that are at different
        points still complete it, and find out, where any other pair of messages could hang.
        """
        padding = [0] * (_NUMBERS_AT_A_POINT - len(numbers))
        return self._host.gather(tf.convert_to_tensor([int(point), *numbers, *padding], tf.int64))

    def barrier(self, point: Point, *numbers: int) -> Any:
        """Wait until all are at `point`, and return their numbers, a row for each rank.

        Return None to a process that is to go on without the others.
        """
        while True:
            table = self.exchange_points(point, *map(int, numbers)).numpy()
            points = [Point(value) for value in table[:, 0]]
            if set(points) == {point}:
                return table[:, 1 : 1 + len(numbers)]
            if Point.STEP in points or POSSIBLE_ALONE.isdisjoint(points):
                raise self._diverged(points)
            if point in POSSIBLE_ALONE:
                return None

    def _diverged(self, points: list[Point]) -> Error:
        """Return the error that names the first process that is not where the chief is."""
        other = next(rank for rank, point in enumerate(points) if point != points[0])
        return divergence.diverged(
            f"{self.names[0]} {points[0].phrase}, but {self.names[other]} {points[other].phrase}"
        )

    def sum(self, tensors: Sequence[Any]) -> list[Any]:
        """Sum each tensor over the group, in one message for each bucket."""
        totals = [tf.convert_to_tensor(tensor) for tensor in tensors]
        for positions in _buckets(totals):
            parts = [totals[position] for position in positions]
            flat = tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
            channel = self._device if flat.dtype in (tf.float32, tf.float16) else self._host
            total = _sum_of_any_type(channel, flat)
            pieces = tf.split(total, [tf.size(part) for part in parts]) if parts[1:] else [total]
            for position, part, piece in zip(positions, parts, pieces):
                totals[position] = tf.reshape(piece, tf.shape(part))
                totals[position].set_shape(part.shape)
        return totals

    def concat(self, part: Any, counts: Sequence[Any]) -> Any:
        """Join the processes' rows of a tensor, of which rank r has `counts[r]`."""
        longest = tf.reduce_max(counts)
        if tf.get_static_value(longest) is None or tf.executing_eagerly():
            longest = rounded_up(longest)
        padding = [[0, longest - counts[self.rank]]] + [[0, 0]] * (part.shape.rank - 1)
        padded = tf.pad(tf.cast(part, sendable(part.dtype)), padding)
        table = self._host.gather(tf.reshape(padded, [-1]))
        table = tf.reshape(table, tf.concat([[self.size], tf.shape(padded)], 0))
        whole = tf.concat([table[rank, :count] for rank, count in enumerate(counts)], 0)
        whole.set_shape([None, *part.shape[1:]])
        return tf.cast(whole, part.dtype)

    def counts(self, part: Any) -> list[Any]:
        """Return how many rows of a tensor each process has."""
        return list(tf.unstack(self._host.gather(tf.shape(part)[:1])[:, 0], self.size))

    def gather_objects(self, value: Any) -> list[Any]:
        """Return every process's value."""
        data = pickle.dumps(value)
        lengths = self._gather_numbers([len(data)])[:, 0]
        table = self._host.gather(_words(data, lengths.max())).numpy()
        return [pickle.loads(row.tobytes()[:length]) for row, length in zip(table, lengths)]

    def broadcast(self, data: bytes) -> bytes:
        """Return the chief's bytes."""
        data = data if self.is_chief else b""
        length = self._gather_numbers([len(data)])[0, 0]
        if not length:
            return b""
        # The others add only zeros to the chief's.
        received: bytes = self._host.sum(_words(data, length)).numpy().tobytes()
        return received[:length]

    def _gather_numbers(self, numbers: list[int]) -> Any:
        return self._host.gather(tf.constant(np.array(numbers, np.int64))).numpy()


def key_of_call(*facts: str) -> int:
    """Return a number that is the same on workers that are at the same line of the user's code."""
    lines = []
    for frame, line in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").startswith("jupyter_mltrain.runtime.execution"):
            break  # what has started the code may differ between workers
        lines.append(line)
    return zlib.crc32(json.dumps([facts, lines]).encode())


def _sum_of_any_type(channel: Network | SharedMemoryChannel, flat: Any) -> Any:
    if flat.dtype.is_complex:
        return tf.complex(channel.sum(tf.math.real(flat)), channel.sum(tf.math.imag(flat)))
    return tf.cast(channel.sum(tf.cast(flat, sendable(flat.dtype))), flat.dtype)


def _words(data: bytes, length: int) -> Any:
    """Return bytes as a tensor, padded to this length and then to a round number of words."""
    words = int(rounded_up(-(-length // 8)))
    return tf.constant(np.frombuffer(data.ljust(8 * words, b"\0"), np.int64))


def _buckets(tensors: Sequence[Any]) -> Iterator[list[int]]:
    """Yield the positions of the tensors that go in each message, all of one dtype.

    The last tensors come first, as their gradients are ready first.
    """
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        bucket = []
        size = 0
        for position in reversed(range(len(tensors))):
            if tensors[position].dtype == dtype:
                bucket.append(position)
                size += (tensors[position].shape.num_elements() or 0) * dtype.size
            if bucket and (size >= _BUCKET_BYTES or position == 0):
                yield bucket
                bucket = []
                size = 0
