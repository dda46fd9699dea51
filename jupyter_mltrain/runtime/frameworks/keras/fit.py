"""Wraps `Model.fit`, of Keras 3 and of tf-keras, to add our callbacks and refusals."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

from keras import tree

from ... import artifacts
from ...job import Job
from ..patching import replaces
from . import compat
from .reporting import Reporter
from .resume import Checkpoints, Resume
from .workers import Workers


def install(job: Job, keras: Any, workers: Workers) -> None:
    """Wrap the `fit` of `keras`, which is either of the two packages."""
    legacy = keras.__name__.startswith("tf_keras")
    reporter = type("Reporter", (Reporter, keras.callbacks.Callback), {})
    checkpoints = Checkpoints(job)

    @replaces(keras.Model, "fit")
    def fit(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if job.replica.role == "evaluator":
            raise compat.fit_on_evaluator()
        workers.check_can_fit(model)
        call = inspect.signature(original).bind(model, *args, **kwargs)
        with workers.fitting():
            add_callbacks(model, call.arguments)
            return original(*call.args, **call.kwargs)

    def add_callbacks(model: Any, arguments: dict[str, Any]) -> None:
        given = arguments.get("callbacks")
        callbacks = tree.flatten(getattr(given, "callbacks", given) or [])
        for callback in callbacks:
            if isinstance(callback, keras.callbacks.TensorBoard):
                artifacts.log_tensorboard(callback.log_dir)
        # The view shows progress, so Keras's own bar appears only where the code asks for it.
        automatic = arguments.get("verbose", "auto") == "auto"
        if automatic or not workers.is_chief:
            arguments["verbose"] = 0
        callbacks = workers.callbacks_to_run(callbacks)
        callbacks.append(reporter(job, prints=automatic))
        if job.launch.config.retries and legacy:
            callbacks += _legacy_backup(keras, checkpoints.shared_path(), callbacks)
        elif job.launch.config.retries:
            callbacks.append(Resume(job, workers, checkpoints.path(model, arguments), callbacks))
        arguments["callbacks"] = callbacks


def _legacy_backup(keras: Any, path: Path, callbacks: list[Any]) -> list[Any]:
    if any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in callbacks):
        return []
    return [keras.callbacks.BackupAndRestore(str(path), delete_checkpoint=False)]
