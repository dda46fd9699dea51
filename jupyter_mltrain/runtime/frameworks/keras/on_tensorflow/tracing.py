"""Reads a layer's graph for what a probe on a few rows could miss."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from ...tensorflow import row_flow
from ...tensorflow.row_flow import Flow
from .layer_calls import LayerCall, is_built_in
from .probes import CannotSplit, Probe, mixes_rows


@dataclass(frozen=True)
class Traced:
    """Holds what a graph shows, beyond that it treats each row by itself."""

    added_losses: tuple[Flow, ...] = ()
    keeps_tensors: bool = False  # in attributes, where a step of the user's may read them


class _Tracer(Probe):
    """Notes which operations each layer has made."""

    def __init__(self) -> None:
        super().__init__([1], 0)
        self.operations: list[tuple[Any, range]] = []  # inner layers come first

    def call(self, layer: Any, call: Callable[[], Any]) -> Any:
        graph = tf.compat.v1.get_default_graph()
        before = graph.version
        outputs = super().call(layer, call)
        if not graph.is_control_flow_graph:
            self.operations.append((layer, range(before + 1, graph.version + 1)))
        return outputs


def build(call: LayerCall) -> None:
    """Build the layer for the shapes of a call, as the call itself would."""
    _trace(call, _Tracer(), lambda shape: shape)


def examine(call: LayerCall) -> Traced:
    """Raise `CannotSplit` if the layer's graph combines rows, or changes state by itself."""
    tracer = _Tracer()
    graph, inputs = _trace(call, tracer, lambda shape: [None, *shape[1:]])
    layer = call.layer
    if row_flow.changes_state(graph):
        raise CannotSplit(f"`{layer.name}` changes a variable that Keras does not know of")
    trusted = {number for each, made in tracer.operations if is_built_in(each) for number in made}
    flow = row_flow.RowFlow(graph, tf.nest.flatten(inputs, expand_composites=True), trusted)
    state = [tracer.current_value(each) for each in layer.variables + layer.metrics_variables]
    results = [flow.of(each) for each in (*keras.tree.flatten(tracer.result), *state)]
    losses = [flow.of(each) for each in tracer.losses]
    combined = [each for each in results if each.flow > Flow.BY_ROW]
    combined += [each for each in losses if each.flow is Flow.MIXED]
    if combined:
        makers = (each for each, made in tracer.operations if combined[0].origin in made)
        raise mixes_rows(next(makers, layer))
    return Traced(
        added_losses=tuple(each.flow for each in losses),
        keeps_tensors=any(_holds_tensor_of(graph, each) for each in layer._flatten_layers()),
    )


def _holds_tensor_of(graph: Any, layer: Any) -> bool:
    """Tell whether an attribute of the layer, or an item in one, is a tensor of the graph."""
    values = list(vars(layer).values())
    values += [item for each in values if isinstance(each, Mapping) for item in each.values()]
    values += [item for each in values if isinstance(each, (list, tuple)) for item in each]
    return any(tf.is_symbolic_tensor(each) and each.graph is graph for each in values)


def _trace(
    call: LayerCall, tracer: _Tracer, reshape: Callable[[Any], Any]
) -> tuple[Any, list[Any]]:
    """Trace a call with new inputs, and return the graph and the inputs that hold rows."""
    inputs = []

    def placeholder(tensor: Any, shape: Any) -> Any:
        if isinstance(tensor, tf.SparseTensor):
            return tf.compat.v1.sparse_placeholder(tensor.dtype, shape)
        if isinstance(tensor, tf.RaggedTensor):
            others = shape[tensor.ragged_rank + 1 :]
            return tf.compat.v1.ragged.placeholder(tensor.dtype, tensor.ragged_rank, others)
        return tf.compat.v1.placeholder(tensor.dtype, shape)

    def with_rows(tensor: Any) -> Any:
        inputs.append(placeholder(tensor, reshape(tensor.shape.as_list())))
        return inputs[-1]

    graph = tf.__internal__.FuncGraph("probe")
    with tracer.unchanged(), graph.as_default(), tracer.entered():
        traced = call.changed(with_rows, lambda tensor: placeholder(tensor, tensor.shape))
        tracer.result = traced.run()
    return graph, inputs
