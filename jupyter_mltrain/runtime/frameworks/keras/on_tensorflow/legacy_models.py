"""tf-keras models travel as config and weights.

Their own pickling saves through the strategy, which waits for workers that have finished.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

from ...tensorflow.tensors import local_value


def reduce(model: Any) -> Any:
    if not issubclass(type(model), sys.modules["tf_keras"].Model):
        return NotImplemented
    classes = {type(part) for part in (model, *model.submodules)}
    loss = getattr(model, "loss", None)
    own = [*classes, *([loss if hasattr(loss, "__name__") else type(loss)] if loss else [])]
    custom = {item.__name__: item for item in own if item.__module__ == "__main__"}
    optimizer_variables = getattr(model.optimizer, "variables", [])
    if not isinstance(optimizer_variables, list):  # the oldest optimizers have a method
        optimizer_variables = optimizer_variables()
    configs = (model.get_config(), model.get_build_config(), model.get_compile_config())
    values = (
        [local_value(v) for v in model.weights],
        [local_value(v) for v in optimizer_variables],
    )
    arguments = (type(model), custom, *configs, *values)
    return _model, arguments, [model.history], None, None, _set_history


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
