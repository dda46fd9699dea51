"""Stores the model of a `fit` once, so that a checkpoint is enough to load it after a kill."""

from __future__ import annotations

import functools
import os
import sys
import traceback
import weakref
from typing import Any

from ... import checkpoints
from ...job import Job
from . import state

Epochs = list[tuple[int, dict[str, Any]]]  # the number of each, and its logs


class StoredModel:
    """The model that the chief has stored last."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._objects: list[weakref.ref[Any]] = []  # the model and its optimizers
        self._entry: dict[str, Any] | None = None

    def entry_for(self, model: Any) -> dict[str, Any] | None:
        """Store a model unless that has been done, and return its `Header.model`."""
        objects = [model, *state.optimizers(model)]
        is_stored = [id(each()) for each in self._objects] == list(map(id, objects))
        if is_stored or self._job.store_values is None:
            return self._entry
        values: dict[str, Any] = dict.fromkeys(_names_of(model), model)
        values[checkpoints.RESTORER] = functools.partial(restore, model)
        folder = checkpoints.model_folder(self._job.results, os.urandom(4).hex())
        manifest = self._job.store_values(values, folder)
        self._entry = None if manifest["lost"] else {**manifest, "folder": folder.name}
        self._objects = list(map(weakref.ref, objects))
        return self._entry


def restore(model: Any, saved: dict[str, Any]) -> None:
    """Give a stored model the state of a checkpoint. Stored pickles call this."""
    if not state.write(model, saved["model"]):
        raise ValueError("the checkpoint is of another model")
    set_history(model, saved["epochs"])


def set_history(model: Any, epochs: Epochs) -> None:
    history = getattr(model, "history", None)
    if history is None:
        return
    history.epoch = [epoch for epoch, _ in epochs]
    history.history = {}
    for _, logs in epochs:
        for name, value in logs.items():
            history.history.setdefault(name, []).append(value)


def _names_of(model: Any) -> list[str]:
    """Return the code's names for a model: its global ones, or else those in its outermost call."""
    namespace = vars(sys.modules["__main__"])
    frames = [frame for frame, _ in traceback.walk_stack(None) if frame.f_globals is namespace]
    for scope in (namespace, *(frame.f_locals for frame in reversed(frames))):
        names = [name for name, value in list(scope.items()) if value is model and name != "self"]
        if names:
            return names
    return ["model"]
