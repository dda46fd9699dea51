"""The errors of workers that have stopped doing the same thing.

A check inside a graph can only fail with a text, so `explained` turns these texts into errors.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from ....errors import Error

OTHER_MESSAGE = "mltrain: a worker is elsewhere"
OTHER_VALUES = "mltrain: the workers have different values"
OTHER_LENGTHS = "mltrain: the inputs differ in their number of rows"
PEER_GONE = "mltrain: another worker has ended"


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turn the checks that fail inside a step into errors that a user can act on."""
    try:
        yield
    except tf.errors.OpError as error:
        if OTHER_MESSAGE in error.message:
            raise diverged("one started a training step that another did not") from None
        if OTHER_VALUES in error.message:
            raise values_differ() from None
        if OTHER_LENGTHS in error.message:
            raise Error(
                "cannot-distribute",
                "The inputs of one call of a model differ in their number of rows, so the workers "
                "cannot share them out.",
                "Give those inputs a fixed first axis, call a model for each of them, or train "
                "with `--workers 1`.",
            ) from None
        if PEER_GONE in error.message:
            raise tf.errors.UnavailableError(None, None, "Another worker has ended.") from None
        raise


def diverged(how: str) -> Error:
    return Error(
        "workers-diverged",
        f"The workers went different ways: {how}.",
        "Training needs every worker, with the same data and epochs. Move it out of any "
        "`if is_chief:` branch; only saving and printing belong there.",
    )


def values_differ() -> Error:
    return Error(
        "batches-differ",
        "The workers have different inputs or losses in the same training step, so they cannot "
        "share it.",
        "Give every worker the same data in the same order. Do not shard it yourself, seed your "
        "own generators, as in `np.random.default_rng(0)`, and keep random `map` functions "
        "sequential. Or train with `--workers 1`.",
    )
