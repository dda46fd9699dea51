"""Runs code on a few rows, whole and then in two parts, in one process and changing nothing."""

from __future__ import annotations

import collections
import contextlib
import functools
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe

from ...tensorflow import agreement, noise, seeds
from ...tensorflow.rows import Rows
from .layer_calls import is_dense, is_from_keras, is_tensor

PARTS = (2, 4)  # unequal, so that a mean of means is not the mean
_UNKNOWN_LENGTH = 32


class CannotSplit(Exception):
    """Says why computing on parts of a batch is not known to equal computing on all of it."""


def mixes_rows(layer: Any) -> CannotSplit:
    return CannotSplit(f"the rows of a batch affect one another at the layer `{layer.name}`")


@contextlib.contextmanager
def probing(layer: Any) -> Iterator[None]:
    """Leave the layer's attributes and the seeds as they are. Any error means it is not split."""
    own_layers = [each for each in layer._flatten_layers() if not is_from_keras(each)]
    attributes = [(each, dict(vars(each))) for each in own_layers if each.built]
    generators = (random.getstate(), np.random.get_state())
    with tf.init_scope(), seeds.kept(), _tapes_recording(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the real call warns too
        try:
            yield
        except Exception as error:
            why = f"`{layer.name}` fails on a part of a batch, with {type(error).__name__}"
            raise _first_refusal(error) or CannotSplit(why) from error
        finally:
            random.setstate(generators[0])
            np.random.set_state(generators[1])
            for each, before in attributes:
                vars(each).update(before)


@contextlib.contextmanager
def _tapes_recording() -> Iterator[None]:
    """Let a probe use a `GradientTape` inside `tf.init_scope`, which stops all of them."""
    pywrap_tfe.TFE_Py_TapeSetRestartOnThread()
    try:
        yield
    finally:
        pywrap_tfe.TFE_Py_TapeSetStopOnThread()


def _first_refusal(error: BaseException | None) -> CannotSplit | None:
    """Return the refusal behind an error, if any. Keras raises it anew with a longer text."""
    if error is None:
        return None
    return _first_refusal(error.__context__) or (error if isinstance(error, CannotSplit) else None)


def stand_ins(examples: dict[int, Any]) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """Return functions that give tensors values: those that hold rows, and the others."""
    generator = np.random.default_rng(0)

    def stand_in(unknown_rows: int, tensor: Any) -> Any:
        tensor = examples.get(id(tensor), tensor)
        if not any(map(tf.is_symbolic_tensor, tf.nest.flatten(tensor, expand_composites=True))):
            return tensor
        if not is_dense(tensor) or tensor.dtype == tf.string:
            raise CannotSplit("its inputs are text, or ragged or sparse, and not known in advance")
        unknown = [unknown_rows] + [_UNKNOWN_LENGTH] * tensor.shape.rank
        shape = [known or guess for known, guess in zip(tensor.shape, unknown)]
        # As an index, such a number is 0 or 1, which every table has. As a mask, it is true.
        return tf.cast(generator.uniform(0, 2, shape), tensor.dtype)

    of_rows = functools.partial(stand_in, sum(PARTS))
    return of_rows, functools.partial(stand_in, _UNKNOWN_LENGTH)


def some_rows(tensor: Any) -> Any:
    """Return as many rows of a tensor as a probe takes, from all over the batch."""
    count = int(tensor.dense_shape[0]) if isinstance(tensor, tf.SparseTensor) else tensor.shape[0]
    places = np.linspace(0, count - 1, sum(PARTS)).round().astype(int)
    if isinstance(tensor, tf.SparseTensor):
        return tf.sparse.concat(0, [Rows([each, 1], 1).take(tensor) for each in places.tolist()])
    return tf.gather(tensor, places)


def is_close(found: Any, expected: Any) -> bool:
    """Tell whether two tensors are equal within rounding."""
    if found.shape != expected.shape:
        return False
    if not isinstance(found, tf.Tensor):
        return is_close(found.values, expected.values)
    if not found.dtype.is_floating:
        return bool(np.array_equal(found, expected))
    tolerance = agreement.tolerance(found.dtype)
    found, expected = (tf.cast(each, tf.float64).numpy() for each in (found, expected))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(found, expected, 0, tolerance * scale + 1e-9, equal_nan=True))


class Probe(Rows):
    """Stands for the rows of one pass, and holds what that pass has given."""

    def __init__(self, counts: Sequence[int], rank: int, values: Sequence[Any] = ()) -> None:
        super().__init__(counts, rank)
        self.values = values  # pairs of a variable and the value that it has in this pass
        self.losses: list[Any] = []
        self.result: Any = None
        self._scope = keras.StatelessScope(values)

    def unchanged(self) -> Any:
        """Return the context in which updates of Keras's variables are noted and not made."""
        return self._scope

    def run(self, function: Callable[[], Any]) -> None:
        with self.unchanged(), self.entered():
            self.result = function()

    def current_value(self, variable: Any) -> Any:
        """Return the value that the pass would have given a variable, or None."""
        return self._scope.get_current_value(variable)

    def initial_value(self, variable: Any) -> Any:
        """Return the tensor or the variable that the pass will read for one of Keras's."""
        value = self.current_value(variable)
        return variable.value if value is None else value

    def change_of(self, variable: Any) -> Any:
        """Return what the pass would have added to a variable."""
        value = self.current_value(variable)
        return tf.zeros_like(variable.value) if value is None else value - variable.value

    def added_loss(self, loss: Any) -> Any:
        self.losses.append(loss)
        return loss

    def note_loss_values(self, values: Any, reduction: str | None) -> None:
        if reduction in (None, "none") or values.shape[:1] != [self.length]:
            raise CannotSplit("the loss is not an average over rows")


class Whole(Probe):
    """Stands for all the rows of a probe, and records what the parts will need."""

    def __init__(self, values: Sequence[Any] = ()) -> None:
        super().__init__([sum(PARTS)], 0, values)
        self.record: list[tuple[str, Any]] = []

    def parts(self) -> list[Part]:
        return [Part(self, rank) for rank in range(len(PARTS))]

    def statistic(self, own: Any, combine: Any) -> Any:
        return self._recorded("statistic", tf.nest.map_structure(tf.stop_gradient, own))

    def draw(self, draw: noise.Draw) -> Any:
        return self._recorded("noise", draw.privately())

    def call(self, layer: Any, call: Callable[[], Any]) -> Any:
        return self._recorded("call", super().call(layer, call))

    def _recorded(self, kind: str, value: Any) -> Any:
        self.record.append((kind, value))
        return value


class Part(Probe):
    """Stands for some rows of a probe, and compares each layer's output with that of the whole."""

    def __init__(self, whole: Whole, rank: int) -> None:
        super().__init__(PARTS, rank, whole.values)
        self.shared_noise = whole.shared_noise
        self._record = collections.deque(whole.record)

    def statistic(self, own: Any, combine: Any) -> Any:
        return self._replayed("statistic")

    def draw(self, draw: noise.Draw) -> Any:
        whole = self._replayed("noise")
        if draw.static_shape == tuple(whole.shape):
            self.shared_noise.add(tuple(whole.shape))
            return whole
        return tf.ensure_shape(self._own(whole), draw.static_shape)

    def call(self, layer: Any, call: Callable[[], Any]) -> Any:
        try:
            outputs = super().call(layer, call)
            wholes = keras.tree.flatten(self._replayed("call"))
        except IndexError:
            raise mixes_rows(layer) from None
        found = keras.tree.flatten(outputs)
        if len(found) != len(wholes):
            raise mixes_rows(layer)
        checked = [self._checked(layer, *pair) for pair in zip(found, wholes)]
        return keras.tree.pack_sequence_as(outputs, checked)

    def _checked(self, layer: Any, output: Any, whole: Any) -> Any:
        """Return an output with the whole's digits, so that rounding does not grow by layer."""
        if not is_tensor(output) or isinstance(output, tf.Variable):
            return output
        expected = whole if output.shape == whole.shape else self._own(whole)
        if not is_close(output, expected):
            raise mixes_rows(layer)
        if not (isinstance(output, tf.Tensor) and output.dtype.is_floating):
            return output
        gap = tf.where(tf.math.is_finite(output), expected - output, 0)
        exact = output + tf.stop_gradient(gap)
        vars(exact).update({k: v for k, v in vars(output).items() if k.startswith("_keras")})
        return exact

    def _own(self, whole: Any) -> Any:
        """Return this part of a tensor in which a row may have several places on the first axis."""
        places = whole.shape[0] // self.count if whole.shape.rank else 0
        if not places:
            return whole
        return Rows([self.start * places, self.own * places], 1).take(whole)

    def _replayed(self, kind: str) -> Any:
        recorded, value = self._record.popleft()
        if recorded != kind:
            raise IndexError(
                "The model behaves differently on a part of a batch than on all of it."
            )
        return value
