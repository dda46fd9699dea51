"""Keeps MLflow from recording a cell once for each worker.

A worker other than the chief reads from the real store, and writes to one that is thrown away. Its
calls still do all their work, as workers must take the same steps to stay together.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.store.model_registry.file_store import FileStore as RegistryStore
from mlflow.store.tracking.file_store import FileStore
from mlflow.tracking._model_registry.utils import _get_store_registry
from mlflow.tracking._tracking_service import client, utils

_WRITES = (
    *("add_", "copy_", "create_", "delete_", "finalize_", "link_", "log_", "record_", "remove_"),
    *("rename_", "restore_", "set_", "start_", "transition_", "update_"),
)


def divert_writes() -> None:
    """Send whatever this process writes to MLflow from now on to a temporary folder."""
    folder = tempfile.mkdtemp(prefix="mltrain-mlflow-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    _divert(utils._tracking_store_registry, _ScratchRuns(f"{folder}/runs"))
    _divert(_get_store_registry(), RegistryStore(f"{folder}/registry"))
    _skip_uploads_outside(folder)


def _divert(registry: Any, scratch: Any) -> None:
    get_store = registry.get_store
    registry.get_store = lambda *args, **kwargs: _Diverted(get_store(*args, **kwargs), scratch)


def _skip_uploads_outside(folder: str) -> None:
    """Leave the artifacts of a run that all workers share, such as the notebook's, to the chief."""
    get_repository = client.get_artifact_repository

    def get_diverted(uri: str, *args: Any, **kwargs: Any) -> Any:
        repository = get_repository(uri, *args, **kwargs)
        if folder not in uri:
            repository.log_artifact = repository.log_artifacts = lambda *_, **__: None
        return repository

    client.get_artifact_repository = get_diverted


class _ScratchRuns(FileStore):
    """A store that takes runs for any experiment, and values for any run."""

    def create_run(self, experiment_id: str, *args: Any, **kwargs: Any) -> Any:
        return super().create_run(self._ensure(experiment_id), *args, **kwargs)

    def create_logged_model(self, experiment_id: str, *args: Any, **kwargs: Any) -> Any:
        return super().create_logged_model(self._ensure(experiment_id), *args, **kwargs)

    def log_batch(self, *args: Any, **kwargs: Any) -> None:
        with contextlib.suppress(MlflowException):  # a background thread may call this directly
            super().log_batch(*args, **kwargs)

    def _ensure(self, experiment_id: str) -> str:
        if experiment_id and not self._has_experiment(experiment_id):
            self._create_experiment_with_id(f"id {experiment_id}", experiment_id, None, [])
        return experiment_id


class _Diverted:
    """Stands for a store. What this process has written is found before what the real one has."""

    def __init__(self, real: Any, scratch: Any) -> None:
        self._real = real
        self._scratch = scratch

    def __getattr__(self, name: str) -> Any:
        if name.startswith(_WRITES):
            return functools.partial(self._try_scratch, name)
        of_the_real = getattr(self._real, name)
        if name.startswith("get_") and "experiment" not in name:
            return lambda *a, **k: self._try_scratch(name, *a, **k) or of_the_real(*a, **k)
        if name.startswith("get_"):
            return functools.partial(self._get_experiment, name, of_the_real)
        return of_the_real

    def _get_experiment(self, method: str, get: Callable[..., Any], /, *a: Any, **k: Any) -> Any:
        """Prefer the real experiment, as a scratch one may have only its id."""
        with contextlib.suppress(MlflowException):
            if found := get(*a, **k):
                return found
        return self._try_scratch(method, *a, **k)

    def _try_scratch(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Return None if the call is about something that only the real store has."""
        with contextlib.suppress(MlflowException, NotImplementedError, AttributeError):
            return getattr(self._scratch, method)(*args, **kwargs)
        return None
