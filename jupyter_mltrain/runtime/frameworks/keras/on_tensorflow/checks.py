"""Finds out whether the call of a layer can work on parts of a batch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...tensorflow.collectives import Group
from ...tensorflow.row_flow import Flow
from . import probe_gradients, tracing
from .layer_calls import LayerCall, is_built_in, is_tensor
from .probes import PARTS, CannotSplit, Probe, Whole, is_close, mixes_rows
from .tracing import Traced


@dataclass
class Evidence:
    """Holds what the checks of one call have shown."""

    refusal: str = ""  # why it cannot be split, or nothing
    outputs_by_row: list[bool] = field(default_factory=list)
    summed_losses: list[bool] = field(default_factory=list)  # the other added losses are means
    shared_noise: set[tuple[int, ...]] = field(default_factory=set)
    shared_lookups: list[int] = field(default_factory=list)  # places in `trainable_weights`
    keeps_tensors: bool = False

    def tables_shared_by_rows(self, layer: Any) -> list[Any]:
        """Return the weights that are looked up once for all rows, as positions are."""
        return [layer.trainable_weights[place] for place in self.shared_lookups]


def agreed(group: Group, evidence: Evidence) -> Evidence:
    """Return the first refusal of any worker, as rounding may differ, or the chief's evidence."""
    found: list[Evidence] = group.gather_objects(evidence)
    return next((each for each in found if each.refusal), found[0])


def check_call(call: LayerCall) -> tuple[Evidence, Any]:
    """Return the evidence from a call on a few rows, and its outputs. Or raise `CannotSplit`."""
    layer = call.layer
    _check_padding(layer)
    is_plain = is_built_in(layer)
    traced = Traced() if is_plain else tracing.examine(call)
    whole = Whole(() if is_plain else _in_place_of_zeros(layer))
    # Keras's own layers have no surprises in their gradients, if all their inputs are rows.
    has_only_rows = all(map(call.holds_rows, filter(is_tensor, call.values)))
    with_gradients = not (is_plain and has_only_rows)
    gradients = [probe_gradients.run(whole, call, with_gradients)]
    parts = whole.parts()
    for part in parts:
        gradients.append(probe_gradients.run(part, call.changed(part.take), with_gradients))
    for variable in layer.variables + layer.metrics_variables:
        expected = whole.current_value(variable)
        if expected is not None and not all(
            _gives_value(part, variable, expected) for part in parts
        ):
            raise CannotSplit(f"`{variable.path}` is updated from the batch")
    outputs = zip(keras.tree.flatten(whole.result), keras.tree.flatten(parts[0].result))
    evidence = Evidence(
        outputs_by_row=[_is_by_row(layer, *pair) for pair in outputs],
        summed_losses=_summed_losses(layer, whole, parts, traced),
        shared_noise=whole.shared_noise,
        shared_lookups=probe_gradients.compare(layer, *gradients),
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


def _gives_value(part: Probe, variable: Any, expected: Any) -> bool:
    found = part.current_value(variable)
    return found is not None and is_close(found, expected)


def _is_by_row(layer: Any, whole: Any, part: Any) -> bool:
    """Tell whether an output has the rows, as opposed to being the same for any rows."""
    if whole is None or isinstance(whole, (bool, str)):
        return False
    if not isinstance(whole, tf.Tensor) or whole.dtype == tf.string or whole.dtype.is_complex:
        raise CannotSplit(f"`{layer.name}` returns something other than dense, real numbers")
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
