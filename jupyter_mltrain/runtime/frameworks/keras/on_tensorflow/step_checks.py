"""Finds out whether a model's step, losses and metrics can work on parts of a batch."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from .layer_calls import is_from_keras, is_tensor, with_attached
from .probes import CannotSplit, Probe, Whole, is_close

_OWN_METHODS = ("compute_loss", "compute_metrics", "get_metrics_result")
_LOSSES_OF_PAIRS = ("circle",)  # a few rows may well hold no pair that counts


def check_own_code(model: Any, step_name: str) -> None:
    """Raise `CannotSplit` unless Keras's own step, losses and metrics are all that is used."""
    for name in (step_name, *_OWN_METHODS):
        if not is_from_keras(getattr(model, name)):
            raise CannotSplit(f"the model has its own `{name}`")
    if model.optimizer and not is_from_keras(model.optimizer.apply_gradients):
        raise CannotSplit("the optimizer has its own `apply_gradients`")
    compiled = model._compile_metrics
    metrics = [compiled._user_metrics, compiled._user_weighted_metrics] if compiled else []
    for kind, given in (("loss", model.loss), ("metric", metrics)):
        for each in keras.tree.flatten(given):
            function = getattr(each, "fn", None) or getattr(each, "_fn", each)
            name = getattr(each, "__name__", None) or getattr(each, "name", None) or str(each)
            if not (is_from_keras(each) and is_from_keras(function)):
                raise CannotSplit(f"the {kind} `{name}` is not one of Keras's own")
            if getattr(function, "__name__", name).lower() in _LOSSES_OF_PAIRS:
                raise CannotSplit(f"the {kind} `{name}` compares rows")


def check_losses_and_metrics(model: Any, batch: Any, outputs: Any) -> None:
    """Raise `CannotSplit` unless the parts' losses and metrics add up to those of the whole."""

    def run(probe: Probe) -> None:
        take = with_attached(probe.take)
        x, y, weights, predicted = keras.tree.map_structure(
            lambda each: take(each) if is_tensor(each) else each, (*batch, outputs)
        )

        def compute() -> Any:
            model.compute_metrics(x, y, predicted, weights)
            return model._compile_loss(y, predicted, weights) if model.loss else tf.zeros([])

        probe.run(compute)

    whole = Whole()
    run(whole)
    parts = whole.parts()
    for part in parts:
        run(part)
    loss = sum(part.result * part.share(part.result.dtype) for part in parts)
    if not is_close(loss, whole.result):
        raise CannotSplit("the loss is not an average over rows")
    for metric in model.metrics:
        for variable in metric.variables:
            added = sum(part.change_of(variable) for part in parts)
            if not is_close(added, whole.change_of(variable)):
                raise CannotSplit("a metric is not a sum over rows")
