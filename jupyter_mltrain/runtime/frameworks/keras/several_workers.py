"""Keeps the workers of one `fit` from writing over one another, on any back end."""

from __future__ import annotations

import inspect
import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from ..patching import replaces_everywhere
from ..saved_files import SavedFiles

# They write to one place. What BackupAndRestore brings back is passed on as training begins.
CHIEF_ONLY = (
    keras.callbacks.BackupAndRestore,
    keras.callbacks.CSVLogger,
    keras.callbacks.RemoteMonitor,
    keras.callbacks.TensorBoard,
)


class Writer:
    """Calls a function that writes to a path: aside on every worker, or else on the chief alone."""

    def __init__(
        self, saved: SavedFiles, is_chief: bool, can_write_aside: Callable[[], bool] = lambda: True
    ) -> None:
        self._saved = saved
        self._is_chief = is_chief
        self._can_write_aside = can_write_aside
        self._thread = threading.local()

    def wrap_keras(self) -> None:
        """Have Keras save its models and weights through this writer."""
        for function in (keras.saving.save_model, keras.saving.save_weights):
            replaces_everywhere(function)(self._save_model)

    def write(self, function: Callable[..., Any], call: inspect.BoundArguments, name: str) -> Any:
        """Make the call, in which the argument of this name is the path."""
        path = call.arguments[name]
        if getattr(self._thread, "is_writing", False):  # a part of what is being written aside
            return function(*call.args, **call.kwargs)
        is_local = isinstance(path, (str, os.PathLike)) and "://" not in str(path)
        if not (is_local and self._can_write_aside()):
            return function(*call.args, **call.kwargs) if self._is_chief else None
        self._thread.is_writing = True
        try:
            with self._saved.saving(os.fspath(path)) as staged:
                call.arguments[name] = staged
                return function(*call.args, **call.kwargs)
        finally:
            self._thread.is_writing = False

    def _save_model(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        path = call.arguments["filepath"]
        if not call.arguments.get("overwrite", True) and Path(path).exists():
            warnings.warn(f"{path} exists and was left as it is.", stacklevel=4)
            return None
        return self.write(original, call, "filepath")
