"""Keeps the seed that workers share from changing what an unseeded program means.

Under a global seed, each pass over a dataset draws the same numbers as the one before, and an
operation's own `seed` gives other numbers. A user who has set no seed expects neither.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.data.util import random_seed as dataset_seeds
from tensorflow.python.framework import random_seed as operation_seeds

from ...patching import replaces
from .. import seeds

_draws_freely = contextvars.ContextVar("draws_freely", default=False)


def is_in_force() -> bool:
    """Tell whether the global seed is the workers' own, as the user has set none."""
    return seeds.global_seed() is not None and seeds.capture() is None


@contextlib.contextmanager
def _drawing(*, freely: bool) -> Iterator[None]:
    token = _draws_freely.set(freely)
    try:
        yield
    finally:
        _draws_freely.reset(token)


def install() -> None:
    """Withhold the shared seed from the draws in a dataset's functions, but not from shuffles."""

    @replaces(StructuredFunctionWrapper, "__init__")
    def trace(original: Any, *args: Any, **kwargs: Any) -> None:
        with _drawing(freely=True):
            original(*args, **kwargs)

    @replaces(dataset_seeds, "get_seed")
    def seeds_of_stage(original: Any, seed: Any) -> Any:
        with _drawing(freely=False):
            return original(seed)

    @replaces(operation_seeds, "get_seed")
    def seeds_of_operation(original: Any, op_seed: Any) -> Any:
        if not is_in_force():
            return original(op_seed)
        if op_seed is not None:
            return operation_seeds.DEFAULT_GRAPH_SEED, original(op_seed)[1]
        return (None, None) if _draws_freely.get() else original(op_seed)

    @replaces(tf.data.Dataset, "random")  # `sample_from_datasets` draws from it
    def random(
        original: Any, seed: Any = None, rerandomize_each_iteration: Any = None, name: Any = None
    ) -> Any:
        is_unseeded = seed is None and is_in_force()
        return original(seed, rerandomize_each_iteration or is_unseeded, name)

    tf.data.Dataset.random = staticmethod(tf.data.Dataset.random)
