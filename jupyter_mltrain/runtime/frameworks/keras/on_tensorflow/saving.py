"""Makes saving a model safe on several workers.

Every worker saves by an atomic rename, so each can load the file at once, whether or not they
share a disk. Remote paths are written by the chief alone.
"""

from __future__ import annotations

import tempfile
import warnings
from pathlib import Path
from typing import Any

import keras

from ...patching import replaces
from ...tensorflow.collectives import Group


def install(group: Group) -> None:
    """Wrap `Model.save` and `Model.save_weights`."""

    def save(
        original: Any, model: Any, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        if "://" in str(filepath):
            if group.is_chief:
                original(model, filepath, overwrite, *args, **kwargs)
            return
        path = Path(filepath).absolute()
        if path.is_dir() or kwargs.get("zipped") is False or not path.parent.is_dir():
            if group.is_chief:  # a folder cannot be replaced at once
                original(model, filepath, overwrite, *args, **kwargs)
        elif path.exists() and not overwrite:
            warnings.warn(f"{filepath} exists and was left as it is.", stacklevel=4)
        else:
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as staging:
                original(model, str(Path(staging, path.name)), True, *args, **kwargs)
                for written in Path(staging).iterdir():
                    written.replace(path.parent / written.name)

    for name in ("save", "save_weights"):
        replaces(keras.Model, name)(save)
