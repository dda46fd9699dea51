"""Brings the input of a `fit` that resumes to where the finished epochs had left it."""

from __future__ import annotations

import contextlib
import math
import sys
import traceback
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle
import keras
from keras.src.trainers.epoch_iterator import EpochIterator

from . import random_state


class Position(NamedTuple):
    """What a checkpoint holds about the input."""

    epochs: int
    batches_per_epoch: int | None = None
    passes: tuple[list[int], ...] = ()  # that the shuffles of each dataset have begun


def of(arguments: dict[str, Any]) -> Input:
    """Return the cheapest way to the position that is exact for the input of a `fit`."""
    x: Any = arguments.get("x")
    if not arguments.get("steps_per_epoch") and all(
        hasattr(part, "shape") for part in keras.tree.flatten(x)
    ):
        return _WholePasses(arguments, [])
    shuffles = _shuffles_of(x)
    if shuffles is None:
        return Input(arguments)
    if not arguments.get("steps_per_epoch"):
        validation = _shuffles_of(arguments.get("validation_data"))
        return _WholePasses(arguments, [shuffles, validation] if validation else [shuffles])
    if x.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY:
        return _Endless(arguments, shuffles)
    return Input(arguments)


def _shuffles_of(data: Any) -> Any:
    """Return the shuffles of a `tf.data` dataset that has no other state, or else None."""
    if not any(kind.__module__.startswith("tensorflow.python.data") for kind in type(data).__mro__):
        return None
    from ..tensorflow.input import shuffles

    return shuffles.of(data)


class Input:
    """Reads the finished epochs again without training, which is right for any input."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments
        self._iterator: Any = None

    def prepare(self, position: Position) -> None:
        """Change the arguments of a `fit` that has not begun, and that will resume."""

    def begin(self) -> None:
        """Note where the input stands. It must be called from `on_train_begin`."""
        # Keras hands its iterator to no callback.
        self._iterator = next(
            value
            for frame, _ in traceback.walk_stack(None)
            for value in frame.f_locals.values()
            if issubclass(type(value), EpochIterator)
        )

    def read(self, epochs: int, *, has_ended: bool) -> Position:
        """Return where the input stands after so many epochs, or at the end of the `fit`."""
        return Position(epochs)

    def restore(self, position: Position, random_states: dict[str, bytes]) -> None:
        """Go to a position, and give the random generators the states that they had there."""
        reads_ahead = bool(self._arguments.get("steps_per_epoch"))
        for done in range(1, position.epochs + 1):
            if not self._read_epoch(watch=done == 1 and not reads_ahead):
                self._pass_over(position.epochs - done)
                break
        if reads_ahead:  # the input may have drawn from the others for batches that are to come
            random_states = {name: random_states[name] for name in {"keras"} & set(random_states)}
        random_state.write(random_states)

    def _read_epoch(self, *, watch: bool) -> bool:
        """Read one epoch, and tell whether reading may have changed the input's state."""
        steps = self._iterator.num_batches
        per_step = self._iterator.steps_per_execution
        before = after = None
        with self._iterator.catch_stop_iteration():
            for first, *_, batches in self._iterator:
                if watch and first == 0:
                    before = self._checksum()
                if isinstance(batches, Iterator):  # else the back end has read them
                    for _ in range(per_step):
                        next(batches)
                if watch and steps and 0 < first == steps - per_step:  # before `on_epoch_end`
                    after = self._checksum()
        return before is None or before != after

    def _checksum(self) -> int | None:
        """Sum up the input and the random generators, if the input can be pickled."""
        checksum = _Checksum()
        with contextlib.suppress(Exception):  # pickling runs the user's code
            cloudpickle.dump((self._arguments.get("x"), random_state.read()), checksum)
            return checksum.value
        return None

    def _pass_over(self, count: int) -> None:
        """Tell the input of epochs that are not read. A `PyDataset` often shuffles then."""
        for _ in range(count):
            self._iterator.data_adapter.on_epoch_begin()
            self._iterator.data_adapter.on_epoch_end()


class _Checksum:
    """A file that keeps only the checksum of what is written to it."""

    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(bytes(data), self.value)


class _WholePasses(Input):
    """Stands for arrays or a dataset that each epoch reads from the start. Nothing is read."""

    def __init__(self, arguments: dict[str, Any], shuffles: list[Any]) -> None:
        super().__init__(arguments)
        self._shuffles = shuffles

    def read(self, epochs: int, *, has_ended: bool) -> Position:
        passes = tuple(shuffles.passes() for shuffles in self._shuffles)
        return Position(epochs, self._iterator.num_batches, passes)

    def restore(self, position: Position, random_states: dict[str, bytes]) -> None:
        # How many iterators Keras makes in an epoch depends on whether it knows the length.
        if self._iterator.num_batches is None:
            self._iterator._num_batches = position.batches_per_epoch
        self._pass_over(position.epochs)
        for shuffles, counts in zip(self._shuffles, position.passes):
            shuffles.set_passes(counts)
        random_state.write(random_states)


class _Endless(Input):
    """Stands for a dataset that repeats for ever. Finished batches are skipped, undecoded."""

    def __init__(self, arguments: dict[str, Any], shuffles: Any) -> None:
        super().__init__(arguments)
        self._shuffles = shuffles
        self._first_passes: list[int] = []

    def prepare(self, position: Position) -> None:
        from ..tensorflow.input.skipping import skip_batches

        if position.batches_per_epoch:
            count = position.epochs * position.batches_per_epoch
            self._arguments["x"] = skip_batches(self._arguments["x"], count)

    def begin(self) -> None:
        super().begin()
        self._first_passes = self._shuffles.passes()

    def read(self, epochs: int, *, has_ended: bool) -> Position:
        if has_ended:  # nothing is left to skip to, but a later `fit` goes on from these passes
            return Position(epochs, None, (self._shuffles.passes(),))
        per_step = self._iterator.steps_per_execution
        batches = math.ceil(self._iterator.num_batches / per_step) * per_step
        return Position(epochs, batches, (self._first_passes,))

    def restore(self, position: Position, random_states: dict[str, bytes]) -> None:
        for counts in position.passes:
            self._shuffles.set_passes(counts)
            self._first_passes = counts
        random_state.write(random_states)
