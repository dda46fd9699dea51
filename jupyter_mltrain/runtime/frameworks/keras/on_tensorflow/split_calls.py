"""Splits the calls of models: the code around them sees the whole batch, and whole outputs.

So any loss, metric or step means what it does in one process. The outermost call of a layer with
weights is split if the checks allow it. Otherwise it runs whole, and the models in it are tried.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common.stateless_scope import in_stateless_scope

from ...patching import replaces
from ...tensorflow import agreement, differentiable, rows
from ...tensorflow.collectives import Group, Point
from ...tensorflow.gradients import Gradients, is_in_backward_pass, is_in_xla, recordings
from . import checks, lockstep, probes, statistics, tracing
from .checks import Evidence
from .layer_calls import LayerCall, with_attached
from .probes import CannotSplit

_UNKNOWN_LENGTH = 32


@dataclass
class Step:
    """Holds what is known of a Keras step while it is traced, or run eagerly."""

    graph: Any
    examples: dict[int, Any]  # the first batch's tensors, by the `id` of those that stand for them
    is_split: bool = False  # whether any call in it is


class _Thread(threading.local):
    def __init__(self) -> None:
        self.step: Step | None = None
        self.whole_calls: list[bool] = []  # for each call that runs whole, whether it trains


class _CallRows(rows.WorkerRows):
    """Stands for this worker's rows in one call, whose added losses are those of the batch."""

    def __init__(self, group: Group, count: Any, evidence: Evidence) -> None:
        super().__init__(group, rows.even_counts(count, group.size))
        self.shared_noise = evidence.shared_noise
        self._summed_losses = iter(evidence.summed_losses)

    def added_loss(self, loss: Any) -> Any:
        weight = self.share(loss.dtype)
        if next(self._summed_losses, False):
            weight = tf.sign(weight)
        return differentiable.total(self.group, loss * weight)


class SplitCalls:
    """Decides for each call of a layer whether it is split, and splits it."""

    def __init__(self, group: Group, gradients: Gradients, syncs_batch_norm: bool) -> None:
        self.last_refusal = ""
        self._group = group
        self._gradients = gradients
        self._syncs_batch_norm = syncs_batch_norm
        self._thread = _Thread()
        self._evidence: weakref.WeakKeyDictionary[Any, dict[Hashable, Evidence]]
        self._evidence = weakref.WeakKeyDictionary()
        self._trained: weakref.WeakSet[Any] = weakref.WeakSet()
        replaces(keras.layers.Layer, "__call__")(self._call)

    @contextlib.contextmanager
    def in_step(self, data: Any, example: Any) -> Iterator[Step]:
        """Enter a Keras step, in which calls are split even if no tape records them."""
        pairs = zip(tf.nest.flatten(data), tf.nest.flatten(example))
        step = Step(rows.default_graph(), {id(tensor): real for tensor, real in pairs})
        before = self._thread.step
        self._thread.step = step
        try:
            yield step
        finally:
            self._thread.step = before

    @property
    def is_in_step(self) -> bool:
        return self._thread.step is not None

    def note_trained(self, layers: Sequence[Any]) -> bool:
        """Note that these layers were called for gradients of weights. Tell whether any is new."""
        is_new = not self._trained.issuperset(layers)
        self._trained.update(layers)
        return is_new

    def check(self, call: LayerCall, examples: dict[int, Any]) -> tuple[Evidence, Any]:
        """Return what all workers agree on about a call, and its outputs on a few rows."""
        layer = call.layer
        outputs = None
        with tf.init_scope():
            if not layer.built:
                with contextlib.suppress(Exception):  # the real call reports it
                    tracing.build(call)
            lockstep.take_chiefs_state(self._group, layer)
            try:
                with probes.probing(layer):
                    example = call.changed(*_stand_ins(examples))
                    evidence, outputs = checks.check_call(example.changed(probes.some_rows))
            except CannotSplit as refusal:
                evidence = Evidence(str(refusal))
            evidence = checks.agreed(self._group, evidence)
        self._evidence.setdefault(layer, {})[self._key(call)] = evidence
        return evidence, outputs

    def _call(self, original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        part = rows.current()
        if part:
            return part.call(layer, lambda: original(layer, *args, **kwargs))
        if not self._may_split():
            return original(layer, *args, **kwargs)
        if self._is_candidate(layer, kwargs.get("training")):
            call = LayerCall(layer, functools.partial(self._call, original, layer), args, kwargs)
            with self._group.exclusively():
                evidence = self._evidence_for(call)
                if evidence:
                    return self._split(call, evidence)
        self._thread.whole_calls.append(kwargs.get("training") is True)
        try:
            return original(layer, *args, **kwargs)
        finally:
            self._thread.whole_calls.pop()

    def _may_split(self) -> bool:
        """Tell whether the code is in a Keras step or under a tape, where it can exchange."""
        step = self._thread.step
        # A nested `tf.function` keeps its trace, and one worker may call it alone later.
        is_in_step = step is not None and step.graph is rows.default_graph()
        if not (is_in_step or recordings()):
            return False
        is_busy = rows.is_splitting() or is_in_backward_pass()
        return not (is_busy or self._group.alone or in_stateless_scope() or is_in_xla())

    def _is_candidate(self, layer: Any, training: Any) -> bool:
        """Tell whether a call is part of training, and worth an exchange."""
        outer_calls = self._thread.whole_calls
        if not isinstance(layer, keras.Model) and (outer_calls or not layer.weights):
            return False
        for recording in recordings():
            recording.layers.append(layer)
        # An eager tape may only be explaining a prediction, which needs the model whole.
        is_training = training is True or any(outer_calls) or layer in self._trained
        return is_training or self.is_in_step or not tf.executing_eagerly()

    def _evidence_for(self, call: LayerCall) -> Evidence | None:
        """Return the evidence that the call can be split, or None if it is to run whole."""
        inputs = call.rows if tf.executing_eagerly() else []  # a graph compares them as it runs
        with tf.init_scope():
            if not (call.rows and agreement.all_have(self._group, Point.CALL, inputs)):
                return None
            evidence = self._evidence.get(call.layer, {}).get(self._key(call))
            # Variables that this trace has made get their values once it has ended.
            if not (evidence or all(each.value.is_initialized() for each in call.layer.variables)):
                return None
        if not evidence:
            evidence, _ = self.check(call, self._thread.step.examples if self._thread.step else {})
        name = call.layer.name
        refusal = evidence.refusal
        if evidence.keeps_tensors:
            refusal = f"`{name}` keeps a tensor in an attribute, which other code may read"
        if any(each.dtype.is_floating and not _is_dense(each) for each in call.rows):
            refusal = f"`{name}` takes ragged or sparse numbers"
        self.last_refusal = refusal or self.last_refusal
        return None if refusal else evidence

    def _key(self, call: LayerCall) -> Hashable:
        return call.key(), any(self._thread.whole_calls)

    def _split(self, call: LayerCall, evidence: Evidence) -> Any:
        """Run a call on this worker's rows, and return the outputs of the whole batch."""
        group = self._group
        if not tf.executing_eagerly():
            agreement.require(group, Point.CALL, call.rows)
        part = _CallRows(group, rows.count_of(call.rows[0]), evidence)
        own_call = call.changed(
            functools.partial(differentiable.take, part),
            functools.partial(differentiable.copy, group),
        )
        with part.entered():
            outputs = own_call.run()
        if not self._syncs_batch_norm:
            variables = statistics.moving_statistics(call.layer)
            means = group.sum([each.value * part.share(each.dtype) for each in variables])
            for variable, mean in zip(variables, means):
                variable.assign(mean)
        gather = with_attached(functools.partial(differentiable.gather, part))
        pairs = list(zip(keras.tree.flatten(outputs), evidence.outputs_by_row))
        wholes = [gather(output) if is_by_row else output for output, is_by_row in pairs]
        gathered = [whole for whole, (_, is_by_row) in zip(wholes, pairs) if is_by_row]
        self._gradients.note_split_call(call.layer.weights, gathered)
        if self._thread.step:
            self._thread.step.is_split = True
        return keras.tree.pack_sequence_as(outputs, wholes)


def _is_dense(tensor: Any) -> bool:
    return isinstance(tensor, (tf.Tensor, tf.Variable))


def _stand_ins(examples: dict[int, Any]) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """Return functions that give tensors values: those that hold rows, and the others."""
    generator = np.random.default_rng(0)

    def stand_in(unknown_rows: int, tensor: Any) -> Any:
        tensor = examples.get(id(tensor), tensor)
        if not any(map(tf.is_symbolic_tensor, tf.nest.flatten(tensor, expand_composites=True))):
            return tensor
        if not _is_dense(tensor) or tensor.dtype == tf.string:
            raise CannotSplit("its inputs are text, or ragged or sparse, and not known in advance")
        unknown = [unknown_rows] + [_UNKNOWN_LENGTH] * tensor.shape.rank
        shape = [known or guess for known, guess in zip(tensor.shape, unknown)]
        # As an index, such a number is 0 or 1, which every table has. As a mask, it is true.
        return tf.cast(generator.uniform(0, 2, shape), tensor.dtype)

    of_rows = functools.partial(stand_in, sum(probes.PARTS))
    return of_rows, functools.partial(stand_in, _UNKNOWN_LENGTH)
