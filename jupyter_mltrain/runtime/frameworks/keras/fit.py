"""Wraps `Model.fit`, of Keras 3 and of tf-keras, to add our callbacks and refusals."""

from __future__ import annotations

import inspect
import os
from pathlib import Path
from typing import Any

from keras import tree

from ... import artifacts
from ...job import Job
from ..patching import replaces
from . import backends, compat, metric_names, scoring
from .checkpoints import Checkpoints
from .loss_watch import LossWatch
from .reporting import Reporter
from .resume import Resume
from .workers import Workers


def install(job: Job, keras: Any, workers: Workers) -> None:
    """Wrap the `fit` of `keras`, which is either of the two packages."""
    is_legacy = keras.__name__.startswith("tf_keras")
    reporter_class = type("Reporter", (Reporter, keras.callbacks.Callback), {})
    checkpoints = Checkpoints(job)
    pid = os.getpid()
    scoring_callbacks = scoring.callbacks_for(job, keras)
    if not is_legacy:
        metric_names.install(job)

    @replaces(keras.Model, "fit")
    def fit(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if job.replica.role == "evaluator":
            raise compat.fit_on_evaluator()
        _notice_late_backend(job)
        workers.check_can_fit(model)
        call = inspect.signature(original).bind(model, *args, **kwargs)
        with workers.fitting(call.arguments):
            add_callbacks(model, call.arguments)
            return original(*call.args, **call.kwargs)

    def add_callbacks(model: Any, arguments: dict[str, Any]) -> None:
        """Add our callbacks to the arguments of one `fit`."""
        given = arguments.get("callbacks")
        callbacks = tree.flatten(getattr(given, "callbacks", given) or [])
        for callback in callbacks:
            if isinstance(callback, keras.callbacks.TensorBoard):
                artifacts.log_tensorboard(callback.log_dir)
        # The view shows progress, so Keras's own bar appears only where the code asks for it.
        is_automatic = arguments.get("verbose", "auto") == "auto"
        if is_automatic or not workers.is_chief:
            arguments["verbose"] = 0
        callbacks = [*scoring_callbacks, *workers.callbacks_to_run(callbacks)]
        callbacks.append(reporter_class(job, prints=is_automatic))
        if workers.is_chief and not is_legacy:
            callbacks.append(LossWatch(job))
        if job.launch.config.retries and is_legacy:
            callbacks += _legacy_backup(keras, checkpoints.legacy_folder(), callbacks)
        elif not is_legacy and os.getpid() == pid:  # the code's forks would share their names
            this_fit = checkpoints.identify(model, arguments)
            others = list(callbacks)
            callbacks.append(Resume(job, workers, checkpoints, this_fit, model, others, arguments))
        arguments["callbacks"] = callbacks


def _notice_late_backend(job: Job) -> None:
    """Report a back end that the code has chosen in a way that could not be foreseen."""
    wanted = os.environ.get(backends.VARIABLE)
    if wanted and wanted != backends.loaded():
        job.finding(
            "configured-too-late",
            f"`{backends.VARIABLE}={wanted}` had no effect: Keras had already been imported.",
            f"Add `--env {backends.VARIABLE}={wanted}`.",
        )


def _legacy_backup(keras: Any, path: Path, callbacks: list[Any]) -> list[Any]:
    """Return the callback with which tf-keras resumes, unless the code has its own."""
    if any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in callbacks):
        return []
    return [keras.callbacks.BackupAndRestore(str(path), delete_checkpoint=False)]
