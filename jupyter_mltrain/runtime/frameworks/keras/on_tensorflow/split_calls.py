"""Splits the calls of models: the code around them sees the whole batch, and whole outputs.

So any loss, metric or step means what it does in one process. The outermost call of a layer with
weights is split if the checks allow it. Otherwise it runs whole, and the models in it are tried.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common.stateless_scope import in_stateless_scope

from ...patching import replaces
from ...tensorflow import agreement, differentiable, rows
from ...tensorflow.collectives import Group, Point
from ...tensorflow.divergence import OTHER_LENGTHS
from ...tensorflow.gradients import Gradients, is_in_backward_pass, is_in_xla, recordings
from . import checks, lockstep, probes, statistics, tracing
from .checks import Evidence
from .layer_calls import LayerCall, is_dense, with_attached
from .probes import CannotSplit


@dataclass
class Step:
    """Holds what is known of a Keras step while it is traced, or run eagerly."""

    graph: Any
    examples: dict[int, Any]  # the first batch's tensors, by the `id` of those that stand for them
    is_split: bool = False  # whether any call in it is


class _Thread(threading.local):
    def __init__(self) -> None:
        self.step: Step | None = None
        self.whole_calls: list[bool] = []  # for each call that is running whole, whether it trains
        self.began_in_training = False  # whether the outermost one was in a step or under a tape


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
                    example = call.changed(*probes.stand_ins(examples))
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
        thread = self._thread
        can_exchange = self._can_exchange()
        if not thread.whole_calls:
            thread.began_in_training = can_exchange
        # A tape inside a layer is no sign of training: `predict` and `export` enter it too.
        if can_exchange and thread.began_in_training and self._is_worth_an_exchange(layer):
            for recording in recordings():
                recording.layers.append(layer)
            if self._trains(layer, kwargs.get("training")):
                function = functools.partial(self._call, original, layer)
                call = LayerCall(layer, function, args, kwargs)
                with self._group.exclusively():
                    evidence = self._evidence_for(call) if self._all_make(call) else None
                    if evidence and self._allows(evidence, call):
                        return self._split(call, evidence)
        thread.whole_calls.append(kwargs.get("training") is True)
        try:
            return original(layer, *args, **kwargs)
        finally:
            thread.whole_calls.pop()

    def _can_exchange(self) -> bool:
        """Tell whether the code is in a Keras step or under a tape, and free to exchange."""
        step = self._thread.step
        # A nested `tf.function` keeps its trace, and one worker may call it alone later.
        is_in_step = step is not None and step.graph is rows.default_graph()
        if not (is_in_step or recordings()):
            return False
        is_busy = rows.is_splitting() or is_in_backward_pass()
        return not (is_busy or self._group.alone or in_stateless_scope() or is_in_xla())

    def _is_worth_an_exchange(self, layer: Any) -> bool:
        is_outermost = not self._thread.whole_calls
        return isinstance(layer, keras.Model) or (is_outermost and bool(layer.weights))

    def _trains(self, layer: Any, training: Any) -> bool:
        """Tell a call that trains from one that explains a prediction, which needs it whole."""
        is_asked = training is True or any(self._thread.whole_calls)
        return is_asked or self.is_in_step or layer in self._trained

    def _all_make(self, call: LayerCall) -> bool:
        """Tell whether all workers are making this call, with the same rows."""
        inputs = call.rows if tf.executing_eagerly() else []  # a graph compares them as it runs
        with tf.init_scope():
            summaries = agreement.meet(self._group, Point.CALL, inputs) if call.rows else None
            return summaries is not None and not agreement.differ(summaries)

    def _evidence_for(self, call: LayerCall) -> Evidence | None:
        """Return what is known of such a call, having checked it if that is possible yet."""
        known = self._evidence.get(call.layer, {}).get(self._key(call))
        if known:
            return known
        with tf.init_scope():
            # Variables that this trace has made get their values once it has ended.
            if not all(each.value.is_initialized() for each in call.layer.variables):
                return None
        return self.check(call, self._thread.step.examples if self._thread.step else {})[0]

    def _allows(self, evidence: Evidence, call: LayerCall) -> bool:
        """Tell whether the call can be split while the code around it has the whole batch."""
        name = call.layer.name
        refusal = evidence.refusal
        if evidence.keeps_tensors:
            refusal = f"`{name}` keeps a tensor in an attribute, which other code may read"
        if not all(map(_carries_its_gradient, call.rows)):
            refusal = f"`{name}` takes ragged, sparse or complex numbers"
        self.last_refusal = refusal or self.last_refusal
        return not refusal

    def _key(self, call: LayerCall) -> Hashable:
        return call.key(), any(self._thread.whole_calls)

    def _split(self, call: LayerCall, evidence: Evidence) -> Any:
        """Run a call on this worker's rows, and return the outputs of the whole batch."""
        group = self._group
        count, *other_counts = map(rows.count_of, call.rows)
        if not tf.executing_eagerly():
            tf.Assert(tf.reduce_all(tf.equal([count, *other_counts], count)), [OTHER_LENGTHS])
            agreement.require_in_graph(group, Point.CALL, call.rows)
        part = _CallRows(group, count, evidence)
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
        shared_tables = evidence.tables_shared_by_rows(call.layer)
        self._gradients.note_split_call(call.layer.weights, shared_tables, gathered)
        if self._thread.step:
            self._thread.step.is_split = True
        return keras.tree.pack_sequence_as(outputs, wholes)


def _carries_its_gradient(tensor: Any) -> bool:
    """Tell whether taking rows of a tensor keeps its gradient right, if it can have one."""
    return not tensor.dtype.is_complex and (is_dense(tensor) or not tensor.dtype.is_floating)
