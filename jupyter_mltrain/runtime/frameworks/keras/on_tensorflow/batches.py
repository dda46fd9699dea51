"""Reads each batch, and has the workers agree on what it is.

Where it can, a worker reads one batch ahead, so that its description travels with a step.
"""

from __future__ import annotations

import pickle
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .....errors import Error
from ....job import Job
from ...tensorflow import divergence
from ...tensorflow.collectives import Group, Point
from ...tensorflow.rows import even_counts
from .sources import Source

_ENDED = -1  # in place of a number of rows
_FAILED = -2


@dataclass
class Batch:
    """Holds a whole batch, or with `counts` this worker's rows of one."""

    data: Any
    counts: list[int] | None = None  # the number of rows on each worker

    def own_count(self, group: Group) -> int:
        """Return the number of rows that this worker answers for."""
        return int((self.counts or even_counts(_count(self.data), group.size))[group.rank])

    def whole(self, group: Group) -> Any:
        """Return the whole batch, which is an exchange if each worker has only its rows."""
        if self.counts is None:
            return self.data
        parts = [each for each, count in zip(group.gather_objects(self.data), self.counts) if count]
        return keras.tree.map_structure(_concat, *parts)


class Reader:
    """Reads the batches of one iterator, which it is given each time so as not to keep it."""

    def __init__(self, job: Job, group: Group, source: Source) -> None:
        self.seconds = 0.0  # that reading has taken so far
        self.trusts_inputs = False  # whether equal labels are enough
        self.descriptions: Any = None  # of every worker's next batch, once they have been exchanged
        self.source = source
        self._job = job
        self._group = group
        self._next: Any = None
        self._error: Exception | None = None
        self._description = [_ENDED, 0]
        self._is_first = True

    def read(self, iterator: Iterator[Any]) -> Batch | None:
        """Return the next batch, or None if there is none."""
        if self._is_first or not self.source.can_read_ahead:
            self._read_next(iterator)
        if self.descriptions is None:
            self.descriptions = self._group.barrier(Point.STEP, *self._description)
        batch = self._agreed(self._next, self.descriptions)
        self._is_first = False
        if batch and self.source.can_read_ahead:
            self._read_next(iterator)
        return batch

    def description_as_floats(self) -> Any:
        """Return a table with this worker's row filled in, to be summed along with gradients."""
        halves = np.array(self._description, np.int64).view(np.uint16)
        table = np.zeros((self._group.size, halves.size), np.float32)
        table[self._group.rank] = halves
        return tf.constant(table)

    def receive_floats(self, table: Any) -> None:
        """Take in the sum of the workers' `description_as_floats`."""
        self.descriptions = table.numpy().astype(np.uint16).view(np.int64)

    def _read_next(self, iterator: Iterator[Any]) -> None:
        began = time.perf_counter()
        self.descriptions = None
        self._next = None
        try:
            self._next = _plain(next(iterator))
            self._description = self._describe(self._next)
        except StopIteration:
            self._description = [_ENDED, 0]
        except Exception as error:  # it is raised when the batch is due
            self._error = error
            self._description = [_FAILED, 0]
        self.seconds += time.perf_counter() - began

    def _describe(self, data: Any) -> list[int]:
        """Return the number of rows, and a checksum of the values that must agree."""
        rows = _count(data)
        if self.source.is_split and not (self.source.is_own and self._is_first):
            return [rows, 0]
        # The inputs of the same rows may differ by random augmentation, and any version will do.
        is_labelled = isinstance(data, tuple) and len(data) > 1 and data[1] is not None
        compared = data[1:] if self.trusts_inputs and is_labelled else data
        return [rows, _checksum(compared)]

    def _agreed(self, data: Any, descriptions: Any) -> Batch | None:
        """Return the batch that all workers take this one to be."""
        counts = descriptions[:, 0].tolist()
        are_same = bool((descriptions == descriptions[0]).all())
        if self._error:
            raise self._error
        if _FAILED in counts:
            name = self._group.names[counts.index(_FAILED)]
            raise tf.errors.AbortedError(None, None, f"{name} could not read its batch.")
        if set(counts) == {_ENDED}:
            return None
        if self.source.is_own and self._is_first and are_same:
            self.source = self.source.when_all_read_the_same()
        if self.source.is_own or (self.source.is_split and _ENDED not in counts):
            return Batch(data, [max(count, 0) for count in counts])
        if are_same:
            return Batch(data)
        self._check_can_use_the_chiefs(counts)
        chiefs = self._group.broadcast(pickle.dumps(data) if self._group.is_chief else b"")
        return Batch(pickle.loads(chiefs))

    def _check_can_use_the_chiefs(self, counts: list[int]) -> None:
        """Raise if the batches differ because the code has given each worker other rows."""
        if _ENDED in counts:
            name = self._group.names[counts.index(_ENDED)]
            raise divergence.diverged(f"{name} ran out of batches before the others")
        if self.source.has_same_rows:
            return
        if self.source.may_be_sharded:
            raise Error(
                "batches-differ",
                "The workers read different batches, and the code uses the worker's rank.",
                "If each worker is meant to read its own rows, add `--input own`. Otherwise give "
                "every worker the same data, and it is shared out for you.",
            )
        if self._group.is_chief:
            self._job.finding(
                "batches-differ",
                "The workers read different batches, so all of them use those of "
                f"{self._group.names[0]}, which takes time to send.",
                "Seed your own generators, as in `np.random.default_rng(0)`, and give a "
                "`PyDataset` that draws random rows `workers=1`. If each worker has other data, "
                "add `--input own`.",
            )


def _plain(data: Any) -> Any:
    """Return a batch with tensors for its arrays, and None for what Keras has left out."""

    def plain(value: Any) -> Any:
        if isinstance(value, tf.experimental.Optional):
            return None
        return value if value is None or tf.is_tensor(value) else keras.ops.convert_to_tensor(value)

    return keras.tree.map_structure(plain, data)


def _count(data: Any) -> int:
    first = next(each for each in keras.tree.flatten(data) if each is not None)
    return first.shape[0] if first.shape.rank else 0


def _checksum(data: Any) -> int:
    checksum = 0
    for tensor in tf.nest.flatten(data, expand_composites=True):
        if tensor is not None and tensor.shape.num_elements():
            by_row = tensor if tensor.shape.rank else tensor[None]
            checksum = zlib.crc32(tf.fingerprint(by_row).numpy(), checksum)
    return checksum


def _concat(*parts: Any) -> Any:
    if parts[0] is None:
        return None
    if isinstance(parts[0], tf.SparseTensor):
        return tf.sparse.concat(0, parts, expand_nonconcat_dims=True)
    if isinstance(parts[0], tf.Tensor) and len({tuple(each.shape[1:]) for each in parts}) > 1:
        raise Error(
            "batches-differ",
            "The workers' rows have different shapes, so they do not make one batch.",
            "Pad them to a fixed length, or remove `--input own`.",
        )
    return tf.concat(parts, 0)
