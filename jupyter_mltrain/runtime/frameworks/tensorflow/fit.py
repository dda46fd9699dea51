"""Wraps `Model.fit`, of Keras 3 and of tf-keras, to add our callbacks and refusals."""

from __future__ import annotations

import contextlib
import inspect
from pathlib import Path
from typing import Any

import tensorflow as tf

from ....errors import Error
from ... import artifacts
from ...job import Job
from . import compat, lockstep, steps
from .collectives import Group
from .patching import replaces
from .reporting import Reporter
from .resume import Checkpoints, Resume


def install(job: Job, keras: Any, group: Group | None, refusal: Error | None = None) -> None:
    """`keras` is either package. With a `refusal`, `fit` raises it."""
    legacy = keras.__name__.startswith("tf_keras")
    reporter = type("Reporter", (Reporter, keras.callbacks.Callback), {})
    checkpoints = Checkpoints(job)

    @replaces(keras.Model, "fit")
    def fit(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if job.replica.role == "evaluator":
            raise compat.fit_on_evaluator()
        if not legacy:
            _check_keras_3_can_fit(job, model, refusal)
        call = inspect.signature(original).bind(model, *args, **kwargs)
        with group.exclusively() if group else contextlib.nullcontext(), steps.explained():
            add_callbacks(model, call.arguments)
            return original(*call.args, **call.kwargs)

    def add_callbacks(model: Any, arguments: dict[str, Any]) -> None:
        given = arguments.get("callbacks")
        callbacks = tf.nest.flatten(getattr(given, "callbacks", given) or [])
        for callback in callbacks:
            if isinstance(callback, keras.callbacks.TensorBoard):
                artifacts.log_tensorboard(callback.log_dir)
        # The view shows progress, so Keras's own bar appears only where the code asks for it.
        automatic = arguments.get("verbose", "auto") == "auto"
        if automatic or (group and not group.is_chief):
            arguments["verbose"] = 0
        if group:
            callbacks = lockstep.around(group, callbacks)
        callbacks.append(reporter(job, prints=automatic))
        if job.launch.retries and legacy:
            callbacks += _legacy_backup(keras, checkpoints.shared_path(), callbacks)
        elif job.launch.retries:
            callbacks.append(Resume(job, group, checkpoints.path(model, arguments), callbacks))
        arguments["callbacks"] = callbacks


def _check_keras_3_can_fit(job: Job, model: Any, refusal: Error | None) -> None:
    if refusal:
        raise refusal
    if job.launch.has_servers:
        raise compat.fit_with_servers()
    strategy = model.distribute_strategy
    multi_worker = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if multi_worker and strategy.num_replicas_in_sync > 1:
        raise compat.fit_under_real_strategy()


def _legacy_backup(keras: Any, path: Path, callbacks: list[Any]) -> list[Any]:
    if any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in callbacks):
        return []
    return [keras.callbacks.BackupAndRestore(str(path), delete_checkpoint=False)]
