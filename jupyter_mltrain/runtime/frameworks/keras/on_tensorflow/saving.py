"""Makes every way of saving a model safe on several workers.

Each worker that saves writes the files, so it has them whether or not the workers share a disk.
What cannot be written aside, such as a remote path, is written by the chief alone.
"""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.checkpoint.checkpoint import TrackableSaver

from ....job import Job
from ...patching import replaces, replaces_everywhere
from ...saved_files import SavedFiles
from ...tensorflow.collectives import Group
from ..several_workers import Writer
from . import loading


def install(group: Group) -> None:
    """Wrap the functions in which Keras and TensorFlow write models, and those that read them."""
    assert Job.current
    launch = Job.current.launch
    saved = SavedFiles(launch.attempt_name)
    writer = Writer(saved, group.is_chief, can_write_aside=lambda: not tf.inside_function())
    writer.wrap_keras()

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
