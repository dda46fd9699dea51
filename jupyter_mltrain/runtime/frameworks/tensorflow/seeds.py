"""TensorFlow's global seed, and the seeds of operations that follow from it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

_CONTEXT = "tensorflow.python.eager.context"

_default_seeds: set[int] = set()


def global_seed() -> int | None:
    """Return the seed of `tf.random.set_seed`, if one is set."""
    seed: int | None = sys.modules[_CONTEXT].global_seed()
    return seed


def set_default(seed: int) -> None:
    """Set a seed that workers share where the user has set none. It is never captured."""
    _default_seeds.add(seed)
    tf.random.set_seed(seed)


def capture() -> tuple[Any, Any] | None:
    """Return the state that follows from the user's seed, if the user has set one."""
    seed = global_seed()
    return None if seed is None or seed in _default_seeds else read()


def read() -> tuple[Any, Any]:
    """Return the seed, and the state from which operations get theirs."""
    return global_seed(), _operation_seeds().getstate()


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Enter a context whose operations do not use up the seeds of later ones."""
    before = _operation_seeds().getstate()
    try:
        yield
    finally:
        _operation_seeds().setstate(before)


def restore(seed: int, operation_seeds: Any) -> None:
    """Take on the state that `capture` or `read` returned."""
    tf.random.set_seed(seed)
    _operation_seeds().setstate(operation_seeds)


def _operation_seeds() -> Any:
    return sys.modules[_CONTEXT].context()._rng
