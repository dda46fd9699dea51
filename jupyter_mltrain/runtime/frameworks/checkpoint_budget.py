"""Keeps the time that checkpoints take within a share of the time that training takes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

_SHARE = 0.015
# An advance lets a small model be saved from its first epoch on, and at the end of a `fit`. It is
# charged estimated times, not measured ones, so that a busy machine saves the same epochs.
_ADVANCE_SECONDS = 0.1
_BYTES_PER_SECOND = 400e6
_LEAST_SECONDS = 0.005


class Budget:
    """The seconds that one process may spend on checkpoints. Training earns them."""

    def __init__(self, *, has_advance: bool) -> None:
        self._seconds = 0.0
        advance = _ADVANCE_SECONDS if has_advance else 0.0
        self._advances = {False: advance, True: advance}  # by whether the epoch is the last

    def earn(self, training_seconds: float) -> None:
        self._seconds += _SHARE * training_seconds

    def allows(self, size: int, measured: float | None, *, is_last: bool) -> bool:
        """Tell whether to write so many bytes. `measured` is how long the last time took."""
        guess = max(size / _BYTES_PER_SECOND, _LEAST_SECONDS)
        # The first checkpoint also stores the model. Later ones leave enough time for the last.
        needed = 2 * guess if measured is None else measured * (1 if is_last else 2)
        if needed <= self._seconds:
            return True
        if guess > self._advances[is_last]:
            return False
        self._advances[is_last] -= guess
        return True

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._seconds -= time.monotonic() - began
