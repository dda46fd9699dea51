"""Makes every way of saving a model safe on several workers.

Each worker that saves writes the files, so it has them whether or not the workers share a disk.
What cannot be written aside, such as a remote path, is written by the chief alone.
"""

from __future__ import annotations

import inspect
import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.checkpoint.checkpoint import TrackableSaver

from ....job import Job
from ...patching import replaces, replaces_everywhere
from ...tensorflow.collectives import Group
from . import loading
from .saved_files import SavedFiles


def install(group: Group) -> None:
    """Wrap the functions in which Keras and TensorFlow write models, and those that read them."""
    assert Job.current
    launch = Job.current.launch
    saved = SavedFiles(f"{launch.run}-{launch.attempt}")
    writer = _Writer(group, saved)

    def save_model(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        path = call.arguments["filepath"]
        if not call.arguments.get("overwrite", True) and Path(path).exists():
            warnings.warn(f"{path} exists and was left as it is.", stacklevel=4)
            return None
        return writer.write(original, call, "filepath")

    for function in (keras.saving.save_model, keras.saving.save_weights):
        replaces_everywhere(function)(save_model)

    @replaces(keras.Model, "export")
    def export(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        if call.arguments.get("format", "tf_saved_model") == "tf_saved_model":
            return original(*args, **kwargs)  # it calls the next one, and prints its own path
        return writer.write(original, call, "filepath")

    @replaces_everywhere(tf.saved_model.save)
    def save_saved_model(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        return writer.write(original, call, "export_dir")

    @replaces(TrackableSaver, "save")  # for `Checkpoint` and `CheckpointManager`
    def save_checkpoint(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        prefix = call.arguments["file_prefix"]
        writer.write(original, call, "file_prefix")
        if isinstance(prefix, str):
            saved.add(prefix, [Path(prefix).absolute().with_name("checkpoint")])  # the list of them
        return tf.convert_to_tensor(prefix)

    loading.install(group, saved)


class _Writer:
    """Calls a function that writes to a path."""

    def __init__(self, group: Group, saved: SavedFiles) -> None:
        self._group = group
        self._saved = saved
        self._thread = threading.local()

    def write(self, function: Callable[..., Any], call: inspect.BoundArguments, name: str) -> Any:
        """Make the call, in which the argument of this name is the path."""
        path = call.arguments[name]
        if getattr(self._thread, "is_writing", False):  # a part of what is being written aside
            return function(*call.args, **call.kwargs)
        is_local = isinstance(path, (str, os.PathLike)) and "://" not in str(path)
        if not is_local or tf.inside_function():
            return function(*call.args, **call.kwargs) if self._group.is_chief else None
        self._thread.is_writing = True
        try:
            with self._saved.saving(os.fspath(path)) as staged:
                call.arguments[name] = staged
                return function(*call.args, **call.kwargs)
        finally:
            self._thread.is_writing = False
