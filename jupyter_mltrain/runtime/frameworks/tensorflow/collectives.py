"""The training processes of a data-parallel job, and the messages between them.

Every process reads the same global batch and computes on its own rows. Its *share* is its
fraction of those rows. Averages are weighted by share, so uneven and empty shards are exact.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import threading
import weakref
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ....errors import Error
from .shared_memory import SharedMemory

# TensorFlow matches the messages of a collective by their instance key.
_POINTS_KEY = 1
_WAIT_KEY = 2
_FIRST_SHAPE_KEY = 3
_FIRST_FRESH_KEY = 1 << 20
_BUCKET_BYTES = 25 << 20
_NCCL_VARIABLE = "MLTRAIN_NCCL"


class Point(enum.IntEnum):
    """Says where in the program a process is. Processes compare this before exchanging data."""

    FIT = 1
    STEP = 2
    CALLBACK = 3
    EPOCH_END = 4
    FIT_END = 5
    EVALUATE = 6
    END = 7

    @property
    def phrase(self) -> str:
        """Return what a process at this point has done, for a message."""
        return {
            Point.FIT: "called `fit`",
            Point.STEP: "started another batch",
            Point.EPOCH_END: "finished the epoch",
            Point.FIT_END: "finished `fit`",
            Point.EVALUATE: "called `evaluate`",
            Point.END: "reached the end of the code",
        }.get(self, "was in a callback")


class _Channel:
    """Runs collectives on one device. TensorFlow ties a group's key to one kind of device."""

    def __init__(self, device: str, group_key: int, size: int, hint: str) -> None:
        self.device = device
        with tf.device(device):
            self._order = tf.Variable(0.0, trainable=False)  # launches in program order
        self._group = {"group_key": group_key, "group_size": size, "communication_hint": hint}

    def send(self, operation: Any, tensor: Any, key: Any, **more: Any) -> Any:
        with tf.device(self.device):
            order = [self._order.handle]
            return operation(
                input=tensor, instance_key=key, ordering_token=order, **self._group, **more
            )


class Group:
    """Exchanges tensors and bytes among the training processes.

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
        self.share = tf.Variable(1 / self.size, dtype=tf.float64, trainable=False)
        # The keys are clear of the small ones that tf.distribute gives out.
        self._cpu_channel = _Channel("CPU:0", 7001, self.size, "auto")
        self._float_channel = self._cpu_channel
        with tf.device(self._cpu_channel.device):
            self._fresh_key = tf.Variable(_FIRST_FRESH_KEY, trainable=False)
        self._may_share_memory = on_one_machine
        self._shared_memory: SharedMemory | None = None
        self._keys: dict[tuple[Any, ...], int] = {}
        self._thread = threading.local()
        self._in_use = threading.RLock()
        # Metric variables that already reflect the whole batch, by `id`.
        self.whole_batch_state: MutableMapping[int, Any] = weakref.WeakValueDictionary()

    @property
    def in_step(self) -> bool:
        """Tell whether a sharded step is being traced, or run eagerly, on this thread."""
        return getattr(self._thread, "in_step", False)

    def step(self, share: Any) -> contextlib.AbstractContextManager[None]:
        """Return the context of a sharded step in which this process has this share."""
        self.share.assign(share)
        return self._marked_in_step(True)

    def outside_step(self) -> contextlib.AbstractContextManager[None]:
        """Return a context, within a step, for code that already has the whole batch."""
        return self._marked_in_step(False)

    @contextlib.contextmanager
    def _marked_in_step(self, in_step: bool) -> Iterator[None]:
        before = self.in_step
        self._thread.in_step = in_step
        try:
            yield
        finally:
            self._thread.in_step = before

    @contextlib.contextmanager
    def exclusively(self) -> Iterator[None]:
        """Keep other threads out, as messages are matched by their order."""
        if not self._in_use.acquire(blocking=False):
            raise Error(
                "cannot-distribute",
                "Two threads call `fit` or `evaluate` at once, and the workers cannot follow both.",
                "Train one model at a time, or use `--workers 1`.",
            )
        try:
            yield
        finally:
            self._in_use.release()

    def exchange_points(self, point: Point, first: Any = 0, second: Any = 0) -> Any:
        """Return a tensor whose row r holds the arguments of rank r.

        It is one message for every point, in a graph or not, so processes that are at different
        points still complete it, and find out, where any other pair of messages would hang.
        """
        row = tf.stack([tf.cast(value, tf.int64) for value in (np.int64(point), first, second)])
        table = tf.one_hot(self.rank, self.size, dtype=tf.int64)[:, None] * row
        return self._sum_flat(table, _POINTS_KEY)

    def barrier(self, point: Point, first: int = 0, second: int = 0) -> Any:
        """Wait until all are at `point`, and return their two numbers, a row for each rank.

        Return None to a process that is to evaluate without the others.
        """
        while True:
            table = self.exchange_points(point, np.int64(first), np.int64(second)).numpy()
            points = set(table[:, 0])
            if points == {point}:
                return table[:, 1:]
            if Point.STEP in points or Point.EVALUATE not in points:
                raise self._diverged([Point(value) for value in table[:, 0]])
            if point is Point.EVALUATE:
                return None  # it changes nothing, so it can be done alone while the others wait

    def begin_fit(self, number: int) -> Any:
        """Return every process's number, and choose the best channel for gradients."""
        has_gpu = tf.test.is_built_with_cuda() and bool(tf.config.list_logical_devices("GPU"))
        can_use_nccl = has_gpu and os.environ.get(_NCCL_VARIABLE) != "0"
        table = self.barrier(Point.FIT, number, can_use_nccl)
        if table[:, 1].all() and self._float_channel is self._cpu_channel:
            self._float_channel = _Channel("GPU:0", 7002, self.size, "nccl")
        if self._may_share_memory and self._float_channel is self._cpu_channel:
            self._may_share_memory = False
            exchange = functools.partial(self.barrier, Point.FIT)
            self._shared_memory = SharedMemory.connect(self.rank, exchange)
        return table[:, 0]

    def _diverged(self, points: list[Point]) -> Error:
        """Return the error that names the first process that is not where the chief is."""
        other = next(rank for rank, point in enumerate(points) if point != points[0])
        return diverged(
            f"{self.names[0]} {points[0].phrase}, but {self.names[other]} {points[other].phrase}"
        )

    def sum(self, tensors: Sequence[Any]) -> list[Any]:
        """Sum each tensor over the group, in one message for each bucket."""
        totals = [tf.convert_to_tensor(tensor) for tensor in tensors]
        for number, positions in enumerate(_buckets(totals)):
            flat = [tf.reshape(totals[position], [-1]) for position in positions]
            total = self._sum_bucket(number, tf.concat(flat, 0))
            parts = tf.split(total, [tf.size(part) for part in flat])
            for position, part in zip(positions, parts):
                shaped = tf.reshape(part, tf.shape(totals[position]))
                totals[position] = tf.ensure_shape(shaped, totals[position].shape)
        return totals

    def _sum_bucket(self, number: int, packed: Any) -> Any:
        """Sum one flat bucket, through shared memory where that is possible."""
        is_float = packed.dtype in (tf.float32, tf.float16)
        if is_float and self._shared_memory and self._shared_memory.can_sum(packed):
            return self._shared_memory.sum(packed, self._wait_for_all)
        channel = self._float_channel if is_float else self._cpu_channel
        size = packed.shape[0]
        key = None
        if size:
            # A key is bound to one shape for good and never freed, so shapes reuse theirs.
            signature = (channel, number, packed.dtype, size)
            key = self._keys.setdefault(signature, len(self._keys) + _FIRST_SHAPE_KEY)
        return self._sum_flat(packed, key, channel)

    def _wait_for_all(self, after: Any) -> Any:
        return self._sum_flat(tf.reshape(after, [1]), _WAIT_KEY)

    def _sum_flat(self, tensor: Any, key: int | None, channel: _Channel | None = None) -> Any:
        """Sum a tensor in one message. Without a key, the message takes a new one."""
        reduce = tf.raw_ops.CollectiveReduceV2
        channel = channel or self._cpu_channel
        return channel.send(reduce, tensor, key or self._new_key(), merge_op="Add", final_op="Id")

    def _new_key(self) -> Any:
        return self._fresh_key.assign_add(1)

    def _weigh(self, tensor: Any) -> Any:
        return tensor * tf.cast(self.share, tensor.dtype)

    def mean(self, tensors: Sequence[Any]) -> list[Any]:
        """Return the mean of each tensor, weighted by share.

        It is its own gradient, because what flows back through it is multiplied by the share
        once more when the gradients are averaged.
        """

        @tf.custom_gradient
        def mean(*values: Any) -> Any:
            totals = self.sum([self._weigh(value) for value in values])
            return totals, lambda *gradients: self.mean(gradients)

        return list(mean(*tensors)) if tensors else []

    def mean_sparse(self, gradient: Any) -> Any:
        """Return the weighted mean of `IndexedSlices`: every process's slices, in rank order."""
        values, indices = self._gather([self._weigh(gradient.values), gradient.indices])
        return tf.IndexedSlices(values, indices, gradient.dense_shape)

    def whole_batch(self, part: Any) -> Any:
        """Return every process's rows of a tensor, without any that a worker only borrowed."""
        # In a graph the share is a tensor, so a factor of 0 or 1 takes the place of an `if`.
        own_rows = tf.shape(part)[0] * tf.cast(self.share > 0, tf.int32)
        own = part[:own_rows]
        sendable = own if own.dtype in (tf.float32, tf.int64) else tf.cast(own, tf.float64)
        return tf.cast(self._gather([sendable])[0], part.dtype)

    def _gather(self, parts: list[Any]) -> list[Any]:
        """Join each part over the group. The parts have one length, which may differ by worker."""
        (counts,) = self.sum([tf.one_hot(self.rank, self.size, tf.shape(parts[0])[0], 0)])
        longest = tf.reduce_max(counts)
        is_real = tf.reshape(tf.sequence_mask(counts, longest), [-1])

        def gather(part: Any) -> Any:
            padding = [[0, longest - counts[self.rank]]] + [[0, 0]] * (part.shape.rank - 1)
            padded = tf.pad(part, padding)
            whole = self._cpu_channel.send(tf.raw_ops.CollectiveGatherV2, padded, self._new_key())
            return tf.boolean_mask(tf.ensure_shape(whole, [None, *part.shape[1:]]), is_real)

        return [gather(part) for part in parts]

    def broadcast(self, data: bytes) -> bytes:
        """Return the chief's bytes."""
        data = data if self.is_chief else b""
        length = int(self._sum_flat(tf.constant([len(data)], tf.int64), None)[0])
        if not length:
            return b""
        padded = data.ljust(length + -length % 8, b"\0")  # to a whole number of words
        words = np.frombuffer(padded, np.int64)  # the others add only zeros to the chief's
        received: bytes = self._sum_flat(tf.constant(words), None).numpy().tobytes()
        return received[:length]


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


def diverged(how: str) -> Error:
    return Error(
        "workers-diverged",
        f"The workers went different ways: {how}.",
        "`fit` needs every worker, with the same data and epochs. Move it out of any "
        "`if is_chief:` branch; only saving and printing belong there.",
    )
