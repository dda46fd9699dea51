"""Holds a model's training state as plain arrays, for other workers or for a later attempt."""

from __future__ import annotations

import math
import zlib
from typing import Any

import keras
import numpy as np


def optimizers(model: Any) -> list[Any]:
    """Return all the model's optimizers. A GAN keeps them in attributes of its own."""
    return [value for value in vars(model).values() if isinstance(value, keras.Optimizer)]


def size(model: Any) -> int:
    """Return about how many bytes the state has."""
    variables = [*model.variables, *(v for each in optimizers(model) for v in each.variables)]
    return 4 * sum(math.prod(variable.shape) for variable in variables)


def read(model: Any) -> dict[str, Any]:
    """Return the values of the model's variables and of its optimizers'."""
    position = {id(variable): index for index, variable in enumerate(model.variables)}
    return {
        "build": model.get_build_config(),
        "variables": _values(model.variables),
        "optimizers": [
            (
                [position.get(id(variable)) for variable in optimizer._trainable_variables],
                _values(optimizer.variables),
            )
            for optimizer in optimizers(model)
        ],
        "optimizer_classes": [type(optimizer).__name__ for optimizer in optimizers(model)],
    }


def write(model: Any, state: dict[str, Any], *, keeps_learning_rates: bool = False) -> bool:
    """Give the model a state. If it is another model's, change no weight and return False."""
    if len(model.variables) != len(state["variables"]) and state["build"]:
        model.build_from_config(state["build"])
    variables = model.variables
    shapes = [tuple(variable.shape) for variable in variables]
    if shapes != [value.shape for value in state["variables"]]:
        return False
    _assign(variables, state["variables"])
    saved = zip(state["optimizer_classes"], state["optimizers"])
    for optimizer, (class_name, (trained, values)) in zip(optimizers(model), saved):
        if type(optimizer).__name__ != class_name:  # a resumed run has chosen another
            continue
        if trained and None not in trained and not optimizer.built:
            optimizer.build([variables[index] for index in trained])
        _write_optimizer(optimizer, values, keeps_learning_rates)
    return True


def _write_optimizer(optimizer: Any, values: list[Any], keeps_learning_rate: bool) -> None:
    """Give an optimizer its values, unless its settings have given it other variables."""
    variables = optimizer.variables
    if [tuple(variable.shape) for variable in variables] != [value.shape for value in values]:
        return
    for variable, value in zip(variables, values):
        if not (keeps_learning_rate and variable.name == "learning_rate"):
            variable.assign(value)


def checksum(weights: list[Any]) -> int:
    """Return a number by which workers tell whether their weights are the same."""
    total = 0
    for value in _values(weights):
        total = zlib.crc32(value.tobytes(), total)
    return total


def _values(variables: list[Any]) -> list[Any]:
    return [np.asarray(keras.ops.convert_to_numpy(variable)) for variable in variables]


def _assign(variables: list[Any], values: list[Any]) -> None:
    for variable, value in zip(variables, values):
        variable.assign(value)
