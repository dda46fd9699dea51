"""TensorFlow's global seed, and the seeds of operations that follow from it."""

from __future__ import annotations

import sys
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
    if seed is None or seed in _default_seeds:
        return None
    return seed, sys.modules[_CONTEXT].context()._rng.getstate()


def restore(seed: int, operation_seeds: Any) -> None:
    """Take on the state that `capture` returned."""
    tf.random.set_seed(seed)
    sys.modules[_CONTEXT].context()._rng.setstate(operation_seeds)
