"""Tells one `fit` of Keras from another, so that each finds its own checkpoint."""

from __future__ import annotations

import contextlib
import json
import numbers
import zlib
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ...job import Job
from ..fits import Fit, Fits, call_sites, digest
from . import state
from .stored_model import StoredModel

_SAMPLED_ROWS = 64


class Checkpoints(Fits):
    """The checkpoints of all the fits of Keras in one process."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.stored_model = StoredModel(job)

    def identify(self, model: Any, arguments: dict[str, Any]) -> Fit:
        """Name the `fit` that is being called, and give it the epochs that `resume` asks for."""
        if epochs := self.epochs_to_resume_with():
            arguments["epochs"] = epochs
        parts = keras.tree.flatten([arguments.get("x"), arguments.get("y")])
        data = [_fingerprint(part) for part in parts]
        return self.name(data, _settings(model, arguments), int(arguments.get("epochs", 1)))

    def legacy_folder(self) -> Path:
        """Return a folder for tf-keras, the same on every worker whatever data each has."""
        return self._next_path(digest(call_sites()), "")


def _settings(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the numbers that a `fit` is given, and the config of its optimizers, as JSON data."""
    settings: dict[str, Any] = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, numbers.Real) and name not in ("epochs", "verbose")
    }
    for index, optimizer in enumerate(state.optimizers(model)):
        config: dict[str, Any] = {"optimizer": type(optimizer).__name__}
        with contextlib.suppress(Exception):  # a schedule of the user's may have no config
            config |= optimizer.get_config()
        config.pop("name", None)
        settings |= {f"{name}{index or ''}": value for name, value in config.items()}
    text = json.dumps(settings, default=lambda value: getattr(value, "tolist", str)())
    return dict(json.loads(text, parse_constant=str))


def _fingerprint(data: Any) -> Any:
    """Return the shape of an array and a checksum of some rows, or None for other data."""
    if not (hasattr(data, "__array__") and getattr(data, "shape", None)):
        return None
    checksum = None
    with contextlib.suppress(Exception):  # NumPy cannot read a tensor that is on a GPU
        rows = np.asarray(data[:: max(len(data) // _SAMPLED_ROWS, 1)])
        checksum = None if rows.dtype.hasobject else zlib.crc32(rows.tobytes())
    return list(map(str, data.shape)), checksum
