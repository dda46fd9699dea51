"""Refuses the uses of Keras that cannot be distributed, both in the notebook and in the job."""

from __future__ import annotations

import re

from ....errors import Error

# Data-parallel `fit` wraps private Keras functions, so it runs only where the matrix has passed.
TESTED_KERAS = ((3, 16), (3, 16))
ANY_KERAS_VARIABLE = "MLTRAIN_ANY_KERAS"


def keras_requirement() -> str:
    """Return pip's requirement for the tested versions."""
    (major, oldest), (_, newest) = TESTED_KERAS
    return f"keras>={major}.{oldest},<{major}.{newest + 1}"


def keras_refusal(version: str, backend: str, environment: dict[str, str]) -> Error | None:
    """Return why this Keras cannot `fit` on several workers, or None if it can."""
    if backend != "tensorflow":
        return Error(
            "untested-keras",
            f"Keras is set to use {backend}, and only its TensorFlow backend is distributed.",
            "Add `--env KERAS_BACKEND=tensorflow`, or train with `--workers 1`.",
        )
    release = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    if TESTED_KERAS[0] <= release <= TESTED_KERAS[1] or environment.get(ANY_KERAS_VARIABLE):
        return None
    return Error(
        "untested-keras",
        f"`fit` on several workers has not been tested with Keras {version}.",
        f'Run `pip install "{keras_requirement()}"`, train with `--workers 1`, or try it '
        f"at your own risk with `--env {ANY_KERAS_VARIABLE}=1`.",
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
