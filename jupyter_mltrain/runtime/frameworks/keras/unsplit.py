"""Readies Keras on a back end whose steps are not split, such as JAX."""

from __future__ import annotations

from typing import Any

import keras

from ...job import Job
from ..base import Session
from ..patching import replaces
from . import compat, fit
from .workers import Workers


def install(job: Job, session: Session) -> None:
    """Wrap `fit`, and keep several workers from training separate copies unasked."""
    if job.replica.world_size == 1:
        fit.install(job, keras, Workers())
        return
    fit.install(job, keras, _SeveralWorkers(job, session))

    def apply(original: Any, *args: Any, **kwargs: Any) -> Any:
        if not session.has_joined_peers():
            _notice_separate_copies(job)
        return original(*args, **kwargs)

    for name in ("apply", "stateless_apply"):  # a hand-written loop ends in one of these
        replaces(keras.Optimizer, name)(apply)


class _SeveralWorkers(Workers):
    """Stands for processes that `fit` joins only if the code has set that up itself."""

    def __init__(self, job: Job, session: Session) -> None:
        self._job = job
        self._session = session

    def check_can_fit(self, model: Any) -> None:
        if not (keras.distribution.distribution() and self._session.has_joined_peers()):
            _notice_separate_copies(self._job)


def _notice_separate_copies(job: Job) -> None:
    """Refuse to train a copy on each worker, or report it if `--strategy none` asks for that."""
    if job.launch.config.strategy != "none":
        raise compat.undistributed_backend(keras.config.backend())
    job.finding(
        "separate-copies",
        "Each worker trains its own copy of the model, and only the chief's comes back.",
        "To train one model, use `--workers 1`.",
    )
