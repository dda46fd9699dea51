"""Pickles tf-keras models as config and weights.

Their own pickling saves through the strategy, which waits for workers that have finished.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

from ...tensorflow.tensors import local_value


def reduce(model: Any) -> Any:
    """Return how to rebuild a model of tf-keras, or `NotImplemented` for any other value."""
    if not issubclass(type(model), sys.modules["tf_keras"].Model):
        return NotImplemented
    custom = _custom_objects(model)
    optimizer_variables = getattr(model.optimizer, "variables", [])
    if not isinstance(optimizer_variables, list):  # the oldest optimizers have a method
        optimizer_variables = optimizer_variables()
    arguments = (
        type(model),
        custom,
        model.get_config(),
        model.get_build_config(),
        model.get_compile_config(),
        [local_value(variable) for variable in model.weights],
        [local_value(variable) for variable in optimizer_variables],
    )
    return _model, arguments, [model.history], None, None, _set_history


def _custom_objects(model: Any) -> dict[str, Any]:
    """Return the model's classes and loss that the notebook defines, by name."""
    definitions = list({type(part) for part in (model, *model.submodules)})
    loss = getattr(model, "loss", None)
    if loss:
        definitions.append(loss if hasattr(loss, "__name__") else type(loss))
    return {each.__name__: each for each in definitions if each.__module__ == "__main__"}


def _set_history(model: Any, state: list[Any]) -> None:
    (model.history,) = state


def _model(
    kind: Any,
    custom: dict[str, Any],
    config: Any,
    build_config: Any,
    compile_config: Any,
    weights: list[Any],
    optimizer_weights: list[Any],
) -> Any:
    """Rebuild a model from its configs, and give it its weights and its optimizer's."""
    with importlib.import_module("tf_keras").utils.custom_object_scope(custom):
        model = kind.from_config(config)
        if build_config and not model.built:
            model.build_from_config(build_config)
        if compile_config:
            model.compile_from_config(compile_config)
    model.set_weights(weights)
    if len(optimizer_weights) > 1 and hasattr(model.optimizer, "build"):
        model.optimizer.build(model.trainable_variables)
        model.optimizer.set_weights(optimizer_weights)
    return model
