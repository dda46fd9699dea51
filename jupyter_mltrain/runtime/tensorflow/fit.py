"""Wraps `Model.fit`, of Keras 3 and of tf-keras, to add our callbacks and refusals."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from ...errors import Error
from .. import artifacts
from ..job import Job
from . import lockstep, steps, support
from .group import Group
from .patching import replaces
from .reporting import Reporter
from .resume import Resume


def install(job: Job, keras: Any, group: Group | None, refusal: Error | None = None) -> None:
    """`keras` is either package. With a `refusal`, `fit` raises it."""
    legacy = keras.__name__.startswith("tf_keras")
    reporter = type("Reporter", (Reporter, keras.callbacks.Callback), {})
    checkpoints = _checkpoint_paths(job, keras.__name__)

    @replaces(keras.Model, "fit")
    def fit(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if job.replica.role == "evaluator":
            raise support.fit_on_evaluator()
        if not legacy:
            _check_keras_3_can_fit(job, model, refusal)
        call = inspect.signature(original).bind(model, *args, **kwargs)
        given = call.arguments.get("callbacks")
        callbacks = tf.nest.flatten(getattr(given, "callbacks", given) or [])
        for callback in callbacks:
            if isinstance(callback, keras.callbacks.TensorBoard):
                artifacts.log_tensorboard(callback.log_dir)

        # The view shows progress, so Keras's own bar appears only where the code asks for it.
        automatic = call.arguments.get("verbose", "auto") == "auto"
        follower = group is not None and not group.is_chief
        if automatic or follower:
            call.arguments["verbose"] = 0
        if group:
            callbacks = lockstep.around(group, callbacks)
        callbacks.append(reporter(job, prints=automatic))
        if job.launch.retries and not legacy:
            callbacks.append(Resume(job, group, next(checkpoints), callbacks))
        elif job.launch.retries:
            callbacks += _legacy_backup(keras, next(checkpoints), callbacks)
        call.arguments["callbacks"] = callbacks
        with steps.explained():
            return original(*call.args, **call.kwargs)


def _check_keras_3_can_fit(job: Job, model: Any, refusal: Error | None) -> None:
    if refusal:
        raise refusal
    if any(peer.role == "ps" for peer in job.launch.peers):
        raise support.fit_with_servers()
    strategy = model.distribute_strategy
    multi_worker = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if multi_worker and strategy.num_replicas_in_sync > 1:
        raise support.fit_under_real_strategy()


def _checkpoint_paths(job: Job, package: str) -> Iterator[Path]:
    """The code runs from its start on each attempt, so the n-th `fit` finds the n-th file."""
    owner = "shared" if package.startswith("tf_keras") else f"rank-{job.replica.rank}"
    folder = Path(job.launch.scratch, "resume", owner)
    return (folder / f"fit-{number}" for number in itertools.count())


def _legacy_backup(keras: Any, path: Path, callbacks: list[Any]) -> list[Any]:
    if any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in callbacks):
        return []
    return [keras.callbacks.BackupAndRestore(str(path), delete_checkpoint=False)]
