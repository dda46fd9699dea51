"""Pickles Keras 3 objects in Keras's own archive format, for a process with another back end.

An object's state belongs to one back end. The archive suits all, but holds only configs and
weights.
"""

from __future__ import annotations

import inspect
import re
import sys
import weakref
from typing import Any

import keras

from ...values.pickler import CannotTravel
from ...values.support import Updating

_rebuilt_models: weakref.WeakSet[Any] = weakref.WeakSet()


class Archiver:
    """Reduces the Keras objects that go to one other process."""

    def __init__(self, backend: str) -> None:
        self._destination = f"Keras on {backend}"
        self._owners: dict[int, Any] = {}  # the object that each weight has gone with, by its id

    def reduce(self, value: Any) -> Any:
        """Return how to rebuild an object that Keras can save."""
        if isinstance(value, keras.Variable):
            raise CannotTravel(f"a variable, which can go to {self._destination} only in a model")
        for weight in getattr(value, "weights", ()):
            if self._owners.setdefault(id(weight), value) is not value:
                raise CannotTravel(
                    f"a model or layer that shares `{weight.path}` with another, which it "
                    f"could not do in {self._destination}"
                )
        parts = value._flatten_layers() if isinstance(value, keras.Layer) else []
        for model in filter(_loses_its_arguments, parts):
            name = type(model).__name__
            raise CannotTravel(f"a `{name}`, which needs `get_config` to go to {self._destination}")
        load, arguments = value.__reduce__()
        history = [value.history] if hasattr(value, "history") else None
        recipe = (load, arguments, _definitions_for(value, parts))
        return _load, recipe, history, None, None, _set_history


def update_in_place(update: Updating, original: Any, copy: Any) -> Any:
    """Return a rebuilt model, and give its weights to the original, whose layers others share."""
    if not isinstance(copy, keras.Model) or copy not in _rebuilt_models:
        return NotImplemented
    if isinstance(original, keras.Model) and _shapes(original) == _shapes(copy):
        update.writes.append(lambda: original.set_weights(copy.get_weights()))
    return copy


def _shapes(model: Any) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in model.weights]


def _loses_its_arguments(layer: Any) -> bool:
    """Tell whether a layer is a subclass of `Model` whose config lacks its own arguments."""
    if not isinstance(layer, keras.Model) or type(layer).__module__.startswith("keras."):
        return False
    parameters = inspect.signature(type(layer).__init__).parameters.values()
    names = {each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD}
    try:
        return bool(names - {"self", *layer.get_config()})
    except NotImplementedError:
        return True


def _definitions_for(value: Any, layers: list[Any]) -> dict[str, Any]:
    """Return the notebook's classes and functions that an object's config names, by those names."""
    words = set(re.findall(r"\w+", str(keras.saving.serialize_keras_object(value))))
    candidates = [*vars(sys.modules["__main__"]).values(), *map(type, layers)]
    return {
        keras.saving.get_registered_name(each): each
        for each in candidates
        if inspect.isclass(each) or inspect.isfunction(each)
        if each.__module__ == "__main__" and each.__name__ in words
    }


def _load(load: Any, arguments: tuple[Any, ...], definitions: dict[str, Any]) -> Any:
    # On PyTorch, a config names optimizers of that back end's own, which have the usual names.
    with keras.saving.custom_object_scope(vars(keras.optimizers) | definitions):
        value = load(*arguments)
    if isinstance(value, keras.Model):
        _rebuilt_models.add(value)
    return value


def _set_history(model: Any, state: list[Any]) -> None:
    (model.history,) = state
