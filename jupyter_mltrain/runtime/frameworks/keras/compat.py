"""Refuses the uses of Keras that cannot be distributed, both in the notebook and in the job."""

from __future__ import annotations

import re

from ....errors import Error

# A newer Keras is tried: the split of a `fit` checks itself on the first batch.
_OLDEST = (3, 9)
REQUIREMENT = f"keras>={_OLDEST[0]}.{_OLDEST[1]}"


def version_refusal(version: str) -> Error | None:
    """Return why this Keras cannot train on several workers, or None if it can."""
    release = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    if release >= _OLDEST:
        return None
    return Error(
        "untested-keras",
        f"Keras {version} is too old to train on several workers.",
        f'Run `pip install "{REQUIREMENT}"`, or train with `--workers 1`.',
    )


def undistributed_backend(backend: str) -> Error:
    return Error(
        "untested-keras",
        f"Keras is set to use {backend}, and only its TensorFlow and PyTorch backends are "
        "distributed, so each worker would train a separate copy of the model.",
        "Train with `--workers 1`, or add `--env KERAS_BACKEND=tensorflow` or `=torch`. If you "
        "want separate copies, add `--strategy none`.",
    )


def fit_with_servers() -> Error:
    return Error(
        "cannot-distribute",
        "Keras 3 cannot `fit` with parameter servers.",
        "Remove `--ps` to train on the workers, or use a `ClusterCoordinator` loop or tf-keras.",
    )


def fit_on_evaluator() -> Error:
    return Error(
        "cannot-distribute",
        "The evaluator would call `fit` too, and train a separate copy of the model.",
        'Give it its own branch, `if mlt.replica().role == "evaluator":`, or remove `--evaluator`.',
    )


def fit_under_real_strategy() -> Error:
    return Error(
        "cannot-distribute",
        "Keras 3 cannot `fit` under TensorFlow's own multi-worker strategy.",
        "Remove `--strategy none`, and keep `strategy.run` loops in another cell: `fit` is then "
        "distributed for you.",
    )
