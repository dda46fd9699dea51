"""What a Keras object is made of, without the names and the state that differ between kernels."""

from __future__ import annotations

import inspect
from typing import Any


def of(value: Any, keras: Any) -> Any:
    """Return the contents of an object of this Keras, or `NotImplemented` for any other."""
    kind = type(value)
    if issubclass(kind, keras.callbacks.Callback):  # the rest is what it remembers of a `fit`
        arguments = inspect.signature(kind.__init__).parameters
        return kind, {name: vars(value).get(name) for name in arguments}
    if issubclass(kind, (keras.metrics.Metric, keras.losses.Loss)):
        return kind, _settings(value)
    if issubclass(kind, keras.optimizers.Optimizer):
        return kind, _settings(value), int(value.iterations.numpy())
    if issubclass(kind, keras.Model):
        training = [getattr(value, name, None) for name in ("optimizer", "loss")]
        own_weights = value.get_weights() if value.built else []
        return kind, list(value.layers), own_weights, training
    if issubclass(kind, keras.layers.Layer):
        return kind, _settings(value), value.get_weights()
    return NotImplemented


def _settings(value: Any) -> Any:
    """Return an object's config without its names, or None if it is a subclass that has none."""
    try:
        return _without_names(value.get_config())
    except NotImplementedError:
        return None


def _without_names(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _without_names(item) for key, item in config.items() if key != "name"}
