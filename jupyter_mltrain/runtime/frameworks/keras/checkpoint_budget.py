"""Keeps the time that checkpoints take within a share of the time that training takes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

_SHARE = 0.015
# So that a small model has a checkpoint from its first epoch on. A trial has none to spare.
ALLOWANCE_SECONDS = 0.1
_BYTES_PER_SECOND = 400e6  # a guess, until a checkpoint has been timed


class Budget:
    """The seconds that one process may spend on checkpoints. Training earns them."""

    def __init__(self, allowance: float) -> None:
        self._seconds = allowance

    def earn(self, training_seconds: float) -> None:
        self._seconds += _SHARE * training_seconds

    def covers(self, seconds: float) -> bool:
        return seconds <= self._seconds

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._seconds -= time.monotonic() - began


def guess_seconds(size: int) -> float:
    """Return how long it may take to write so many bytes."""
    return size / _BYTES_PER_SECOND
