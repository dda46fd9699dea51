"""A model's training state as plain arrays, to give to other workers or to a later attempt."""

from __future__ import annotations

import zlib
from typing import Any

import keras
import numpy as np


def _optimizers(model: Any) -> list[Any]:
    """A GAN keeps its optimizers in attributes of its own."""
    return [value for value in vars(model).values() if isinstance(value, keras.Optimizer)]


def read(model: Any) -> dict[str, Any]:
    position = {id(variable): index for index, variable in enumerate(model.variables)}
    return {
        "build": model.get_build_config(),
        "variables": _values(model.variables),
        "optimizers": [
            (
                [position.get(id(variable)) for variable in optimizer._trainable_variables],
                _values(optimizer.variables),
            )
            for optimizer in _optimizers(model)
        ],
    }


def write(model: Any, state: dict[str, Any]) -> bool:
    """Return False, having changed no weight, if the state is that of another kind of model."""
    if len(model.variables) != len(state["variables"]) and state["build"]:
        model.build_from_config(state["build"])
    variables = model.variables
    if [tuple(v.shape) for v in variables] != [value.shape for value in state["variables"]]:
        return False
    _assign(variables, state["variables"])
    for optimizer, (trained, values) in zip(_optimizers(model), state["optimizers"]):
        if trained and None not in trained and not optimizer.built:
            optimizer.build([variables[index] for index in trained])
        _assign(optimizer.variables, values)
    return True


def checksum(weights: list[Any]) -> int:
    total = 0
    for value in _values(weights):
        total = zlib.crc32(value.tobytes(), total)
    return total


def _values(variables: list[Any]) -> list[Any]:
    return [np.asarray(variable.numpy()) for variable in variables]


def _assign(variables: list[Any], values: list[Any]) -> None:
    for variable, value in zip(variables, values):
        variable.assign(value)
