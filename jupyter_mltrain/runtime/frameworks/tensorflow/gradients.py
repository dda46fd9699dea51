"""Makes the gradients of weights those of one model that all workers train together."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from ....errors import Error
from ..patching import replaces
from . import agreement, divergence, rows
from .collectives import Group, Point

_ById = MutableMapping[int, Any]


@dataclass
class Recording:
    """Holds what has happened while one `GradientTape` recorded."""

    graph: Any = None
    layers: list[Any] = field(default_factory=list)  # that were called
    is_split: bool = False  # whether any of those calls was


class _Thread(threading.local):
    def __init__(self) -> None:
        self.recordings: list[Recording] = []
        self.is_in_backward_pass = False


_thread = _Thread()


def recordings() -> list[Recording]:
    """Return those of the tapes that were entered in the graph that is being traced."""
    graph = rows.default_graph()
    return [each for each in _thread.recordings if each.graph is graph]


def is_in_backward_pass() -> bool:
    return _thread.is_in_backward_pass


def own_gradient(tape: Any, target: Any, sources: Any) -> Any:
    """Return this worker's gradient, with no exchange."""
    return _in_backward_pass(lambda: tape.gradient(target, sources))


def _in_backward_pass(compute: Callable[[], Any]) -> Any:
    before = _thread.is_in_backward_pass
    _thread.is_in_backward_pass = True
    try:
        return compute()
    finally:
        _thread.is_in_backward_pass = before


class Gradients:
    """Averages the gradients of weights at the tape.

    That is before the optimizer, so clipping by hand, loss scaling and accumulation all see the
    gradient of the whole batch.
    """

    def __init__(self, group: Group, has_weights: Callable[[Any], bool]) -> None:
        self.on_weight_gradients: Callable[[Recording], None] = lambda recording: None
        self._group = group
        self._has_weights = has_weights
        self._trained_in_order: list[weakref.ref[Any]] = []
        # By `id`, as tensors and variables cannot be members of a set.
        self._trained: _ById = weakref.WeakValueDictionary()
        self._split_weights: _ById = weakref.WeakValueDictionary()
        self._shared_tables: _ById = weakref.WeakValueDictionary()
        self._joint_outputs: _ById = weakref.WeakValueDictionary()
        self._install()

    def note_split_call(
        self, weights: Sequence[Any], shared_tables: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        """Note that these weights have been used on this worker's rows, to give these outputs."""
        for recording in _thread.recordings:
            recording.is_split = True
        self._split_weights.update({id(each): each for each in map(_variable, weights)})
        self._shared_tables.update({id(each): each for each in map(_variable, shared_tables)})
        if len(outputs) > 1:
            self._joint_outputs.update({id(output): output for output in outputs})

    def check_one_model(self) -> None:
        """Raise unless all workers have ended with the same trained weights."""
        weights = [reference() for reference in self._trained_in_order]
        if not self._group.barrier(Point.END, len(weights)).any():
            return
        own = [None if each is None else agreement.summary([each]).numpy() for each in weights]
        for weight, *summaries in zip(weights, *self._group.gather_objects(own)):
            is_alive = all(each is not None for each in summaries)
            if is_alive and agreement.differ(tf.stack(summaries)):
                raise Error(
                    "separate-copies",
                    f"The workers have ended with different values of `{weight.name}`.",
                    "Take the same steps of training on every worker, and seed any noise that "
                    "is added to weights. `--strategy none` asks for separate copies.",
                )

    def _install(self) -> None:
        @replaces(tf.GradientTape, "__enter__")
        def enter(original: Any, tape: Any) -> Any:
            recording = vars(tape).setdefault("_mltrain_recording", Recording())
            recording.graph = rows.default_graph()
            _thread.recordings.append(recording)
            return original(tape)

        @replaces(tf.GradientTape, "__exit__")
        def leave(original: Any, tape: Any, *args: Any) -> Any:
            own = _recording_of(tape)
            _thread.recordings = [each for each in _thread.recordings if each is not own]
            return original(tape, *args)

        @replaces(tf.GradientTape, "gradient")
        def gradient(
            original: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
        ) -> Any:
            def compute() -> Any:
                return original(tape, target, sources, *args, **kwargs)

            return self._gradients(compute, target, sources, _recording_of(tape))

        @replaces(tf, "gradients")
        def gradients(original: Any, ys: Any, xs: Any, *args: Any, **kwargs: Any) -> Any:
            sources = xs if isinstance(xs, (list, tuple)) else [xs]
            return self._gradients(lambda: original(ys, xs, *args, **kwargs), ys, sources, None)

        def jacobian(original: Any, tape: Any, *args: Any, **kwargs: Any) -> Any:
            if _recording_of(tape).is_split:
                raise _cannot_differentiate(f"`tape.{original.__name__}` of a model's output")
            return _in_backward_pass(lambda: original(tape, *args, **kwargs))

        for name in ("jacobian", "batch_jacobian"):
            replaces(tf.GradientTape, name)(jacobian)

    def _gradients(
        self, compute: Callable[[], Any], target: Any, sources: Any, recording: Recording | None
    ) -> Any:
        """Return the gradients, with those of weights averaged over the workers."""
        if rows.is_splitting() or is_in_backward_pass() or self._group.alone:
            return compute()
        flat_sources = tf.nest.flatten(sources)
        if any(id(source) in self._joint_outputs for source in flat_sources):
            # Each output is gathered by itself, so one no longer leads to the other.
            raise _cannot_differentiate("A gradient with respect to one of a model's outputs")
        if not self._has_weights(sources):
            return _in_backward_pass(compute)
        recording = recording or Recording()
        with self._group.exclusively():
            if not self._meet(tf.nest.flatten(target), recording):
                return _in_backward_pass(compute)
            weights = [
                _variable(each) if self._has_weights(each) else None for each in flat_sources
            ]
            self._note_trained([weight for weight in weights if weight is not None])
            self.on_weight_gradients(recording)
            result = _in_backward_pass(compute)
            if is_in_xla():
                return result
            return tf.nest.pack_sequence_as(result, self._means(tf.nest.flatten(result), weights))

    def _meet(self, losses: list[Any], recording: Recording) -> bool:
        """Tell whether all workers are computing this gradient. Fail if their losses differ."""
        if is_in_xla():  # it has no collectives, so nothing was split
            return True
        if not tf.executing_eagerly():
            agreement.require_in_graph(self._group, Point.GRADIENT, losses)
            return True
        summaries = agreement.meet(self._group, Point.GRADIENT, losses)
        if summaries is None and recording.is_split:
            raise divergence.diverged("one computed gradients that another did not")
        if summaries is not None and agreement.differ(summaries):
            raise divergence.values_differ()
        return summaries is not None

    def _note_trained(self, weights: list[Any]) -> None:
        for weight in weights:
            if id(weight) not in self._trained:
                self._trained[id(weight)] = weight
                self._trained_in_order.append(weakref.ref(weight))

    def _means(self, gradients: list[Any], weights: list[Any]) -> list[Any]:
        """Return the gradients, averaged where the source is a weight."""
        size = self._group.size
        dense = []
        for position, (gradient, weight) in enumerate(zip(gradients, weights)):
            if gradient is None or weight is None:
                continue
            if not isinstance(gradient, tf.IndexedSlices):
                gradient.set_shape(weight.shape)
                dense.append(position)
            elif id(weight) in self._split_weights:
                is_shared = id(weight) in self._shared_tables
                gradients[position] = sum_sparse(self._group, gradient, is_shared, 1 / size)
        if not dense:
            return gradients

        # The result is whole, and each worker's gradient is a part: see `differentiable`.
        @tf.custom_gradient
        def mean(*parts: Any) -> Any:
            return [total / size for total in self._group.sum(parts)], lambda *wholes: wholes

        for position, result in zip(dense, mean(*(gradients[each] for each in dense))):
            gradients[position] = result
        return gradients


def sum_sparse(group: Group, gradient: Any, is_shared: bool, factor: float = 1) -> Any:
    """Return the `IndexedSlices` that one process would have, from every worker's.

    Those of rows are joined in rank order. Those of a lookup that all rows share are added up.
    """
    counts = group.counts(gradient.indices)
    values = group.concat(gradient.values * factor, counts)
    indices = group.concat(gradient.indices, counts)
    if is_shared:
        places = tf.concat([tf.range(count) for count in counts], 0)
        values = tf.math.unsorted_segment_sum(values, places, tf.reduce_max(counts))
        indices = tf.math.unsorted_segment_max(indices, places, tf.reduce_max(counts))
    return tf.IndexedSlices(values, indices, gradient.dense_shape)


def is_in_xla() -> bool:
    """Tell whether a function with `jit_compile=True` is being traced."""
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def _recording_of(tape: Any) -> Recording:
    recording: Recording = vars(tape).get("_mltrain_recording") or Recording()
    return recording


def _variable(weight: Any) -> Any:
    """Return TensorFlow's variable, which Keras wraps."""
    return weight if isinstance(weight, tf.Variable) else weight.value


def _cannot_differentiate(what: str) -> Error:
    return Error(
        "cannot-distribute",
        f"{what} cannot be computed while the workers share the model's call.",
        "Train with `--workers 1`, or do this in another cell.",
    )
