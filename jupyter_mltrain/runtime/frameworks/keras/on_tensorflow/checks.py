"""Finds out whether a model, and its losses and metrics, can work on parts of a batch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...tensorflow.collectives import Group
from ...tensorflow.gradients import own_gradient
from ...tensorflow.row_flow import Flow
from . import tracing
from .layer_calls import LayerCall, is_built_in, is_from_keras, is_tensor, with_attached
from .probes import PARTS, CannotSplit, Probe, Whole, is_close, mixes_rows
from .tracing import Traced

_OWN_METHODS = ("compute_loss", "compute_metrics", "get_metrics_result")
_LOSSES_OF_PAIRS = ("circle",)  # a few rows may well hold no pair that counts
_GRADIENT_TOLERANCE = 2e-2


@dataclass
class Evidence:
    """Holds what the checks of one call have shown."""

    refusal: str = ""  # why it cannot be split, or nothing
    outputs_by_row: list[bool] = field(default_factory=list)
    summed_losses: list[bool] = field(default_factory=list)  # the other added losses are means
    shared_noise: set[tuple[int, ...]] = field(default_factory=set)
    keeps_tensors: bool = False


def agreed(group: Group, evidence: Evidence) -> Evidence:
    """Return the first refusal of any worker, as rounding may differ, or the chief's evidence."""
    found: list[Evidence] = group.gather_objects(evidence)
    return next((each for each in found if each.refusal), found[0])


def check_call(call: LayerCall) -> tuple[Evidence, Any]:
    """Return the evidence from a call on a few rows, and its outputs. Or raise `CannotSplit`."""
    layer = call.layer
    _check_padding(layer)
    if is_built_in(layer):
        traced, whole = Traced(), Whole()
    else:
        traced, whole = tracing.examine(call), Whole(_in_place_of_zeros(layer))
    gradient = _run(whole, call, traced)
    parts = whole.parts()
    gradients = [_run(part, call.changed(part.take), traced) for part in parts]
    for expected, *own in zip(gradient, *gradients):
        if (
            np.linalg.norm(sum(own) - expected)
            > _GRADIENT_TOLERANCE * np.linalg.norm(expected) + 1e-4
        ):
            raise CannotSplit(f"a custom gradient in `{layer.name}` depends on the whole batch")
    for variable in layer.variables + layer.metrics_variables:
        expected = whole.current_value(variable)
        if expected is not None and not all(_sets(part, variable, expected) for part in parts):
            raise CannotSplit(f"`{variable.path}` is updated from the batch")
    outputs = zip(keras.tree.flatten(whole.result), keras.tree.flatten(parts[0].result))
    evidence = Evidence(
        outputs_by_row=[_is_by_row(layer, *pair) for pair in outputs],
        summed_losses=_summed_losses(layer, whole, parts, traced),
        shared_noise=whole.shared_noise,
        keeps_tensors=traced.keeps_tensors,
    )
    return evidence, whole.result


def _in_place_of_zeros(layer: Any) -> list[tuple[Any, Any]]:
    """Return other values for the weights that are 0 so far, which could hide anything."""
    generator = np.random.default_rng(0)
    floats = [each for each in layer.weights if "float" in each.dtype]
    return [
        (each, tf.cast(generator.uniform(0.05, 0.1, each.shape), each.dtype))
        for each in floats
        if not np.any(each.numpy())
    ]


def _check_padding(layer: Any) -> None:
    for each in layer._flatten_layers():
        makes_tokens = (
            isinstance(each, keras.layers.TextVectorization) and each._output_mode == "int"
        )
        if makes_tokens and not (each._output_sequence_length or each._ragged):
            raise CannotSplit(f"`{each.name}` pads to the longest text in the batch")


def _run(probe: Probe, call: LayerCall, traced: Traced) -> list[Any]:
    """Run one pass. Return the gradients of a function of the outputs, if they need checking."""
    if not traced.has_own_gradient:
        probe.run(call.run)
        return []
    weights = [each.value for each in call.layer.trainable_weights]
    replaced = [probe.current_value(each) for each, _ in probe.values]
    with tf.GradientTape() as tape:
        tape.watch(replaced)
        probe.run(call.run)
        outputs = [each for each in keras.tree.flatten(probe.result) if _is_dense_float(each)]
        by_row = [each for each in outputs if each.shape[:1] == [probe.length]]
        target = [each * probe.take(_large_factors(each)) for each in by_row]
    # A part of the graph may be computed again here, which must not change anything either.
    with keras.StatelessScope(probe.values):
        gradients = own_gradient(tape, target, weights + replaced)
    return [np.float32(tf.convert_to_tensor(each)) for each in gradients if each is not None]


def _large_factors(output: Any) -> Any:
    """Return a factor for each value of all the rows, large enough to set off any clipping."""
    shape = (sum(PARTS), *output.shape[1:])
    return tf.cast(np.random.default_rng(0).normal(0, 100, shape), output.dtype)


def _is_dense_float(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype.is_floating


def _sets(part: Probe, variable: Any, expected: Any) -> bool:
    found = part.current_value(variable)
    return found is not None and is_close(found, expected)


def _is_by_row(layer: Any, whole: Any, part: Any) -> bool:
    """Tell whether an output has the rows, as opposed to being the same for any rows."""
    if whole is None or isinstance(whole, (bool, str)):
        return False
    if not isinstance(whole, tf.Tensor) or whole.dtype == tf.string:
        raise CannotSplit(f"`{layer.name}` returns something other than dense numbers")
    if whole.shape == part.shape:
        return False
    if whole.shape[0] != sum(PARTS):
        raise mixes_rows(layer)
    return True


def _summed_losses(layer: Any, whole: Probe, parts: list[Any], traced: Traced) -> list[bool]:
    """Tell for each added loss whether it is a sum over the rows, as opposed to a mean."""
    refusal = CannotSplit(f"`{layer.name}` adds a loss that is no plain mean or sum over rows")
    if any(len(part.losses) != len(whole.losses) for part in parts):
        raise refusal
    flows = dict(enumerate(traced.added_losses))
    summed = []
    for position, loss in enumerate(whole.losses):
        own = [part.losses[position] for part in parts]
        is_sum = is_close(sum(own), loss)
        is_mean = is_close(sum(each * p.share(loss.dtype) for each, p in zip(own, parts)), loss)
        if is_sum and is_mean:  # it is 0 so far, so only the graph can tell
            is_sum = False
            is_mean = flows.get(position) in (Flow.NONE, Flow.MEAN)
        if not (is_sum or is_mean):
            raise refusal
        summed.append(is_sum)
    return summed


def check_own_code(model: Any, step_name: str) -> None:
    """Raise `CannotSplit` unless Keras's own step, losses and metrics are all that is used."""
    for name in (step_name, *_OWN_METHODS):
        if not is_from_keras(getattr(model, name)):
            raise CannotSplit(f"the model has its own `{name}`")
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
