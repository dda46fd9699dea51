"""Lets every worker load a model on the line after it was saved, even by the chief alone.

The workers meet before they load. By then all that they saved is written, and those that have
saved less than the chief are sent its files.
"""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from ...patching import replaces, replaces_everywhere
from ...saved_files import SavedFiles
from ...tensorflow.collectives import POSSIBLE_ALONE, Group, Point, key_of_call


def install(group: Group, saved: SavedFiles) -> None:
    """Wrap the functions in which Keras and TensorFlow read models."""

    def loader(path_name: str) -> Any:
        def load(original: Any, *args: Any, **kwargs: Any) -> Any:
            path = inspect.signature(original).bind(*args, **kwargs).arguments[path_name]
            if not (isinstance(path, (str, os.PathLike)) and _can_meet(group)):
                return original(*args, **kwargs)
            with group.exclusively(), _together(group, saved, os.fspath(path)):
                return original(*args, **kwargs)

        return load

    for function, path_name in (
        (keras.saving.load_model, "filepath"),
        (keras.saving.load_weights, "filepath"),
        (tf.saved_model.load, "export_dir"),
        (tf.train.latest_checkpoint, "checkpoint_dir"),
    ):
        replaces_everywhere(function)(loader(path_name))
    for name in ("read", "restore"):
        replaces(tf.train.Checkpoint, name)(loader("save_path"))


def _can_meet(group: Group) -> bool:
    """Tell whether the code is between exchanges, where the workers can wait for one another."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    return is_main_thread and tf.executing_eagerly() and not group.is_in_use


@contextlib.contextmanager
def _together(group: Group, saved: SavedFiles, path: str) -> Iterator[None]:
    """Meet the other workers, and if all of them are at this load, wait for all to finish too."""
    counts = _meet(group, key_of_call(path), saved.count(path))
    if counts and min(counts) < counts[0]:
        _send_chiefs_files(group, saved, path, is_behind=counts[group.rank] < counts[0])
        saved.raise_count(path, counts[0])
    try:
        yield
    finally:
        if counts:  # or a quick one could replace the files that a slow one is reading
            group.barrier(Point.CALLBACK)


def _meet(group: Group, own_key: int, count: int) -> list[int] | None:
    """Wait for the chief to catch up. If all are at this load, return each one's count."""
    while True:
        rows = group.exchange_points(Point.LOAD, own_key, count).numpy().tolist()
        is_here = [(point, key) == (Point.LOAD, own_key) for point, key, *_ in rows]
        if all(is_here):
            return [row[2] for row in rows]
        # A chief that evaluates or loads by itself may yet save what is wanted here.
        if is_here[0] or rows[0][0] not in POSSIBLE_ALONE:
            return None


def _send_chiefs_files(group: Group, saved: SavedFiles, path: str, is_behind: bool) -> None:
    """Give the workers that are behind what the chief has saved to this path."""
    folder = Path(path).absolute().parent
    names = [os.path.relpath(file, folder) for file in saved.files(path)]
    for name in json.loads(group.broadcast(json.dumps(names).encode())):
        data = group.broadcast((folder / name).read_bytes() if group.is_chief else b"")
        if is_behind:
            with saved.replacing(str(folder / name)) as staged:
                Path(staged).write_bytes(data)
