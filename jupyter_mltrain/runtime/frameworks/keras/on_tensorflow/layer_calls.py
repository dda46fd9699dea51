"""One call of a layer, with the tensors among its arguments that hold the rows of the batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import keras
import tensorflow as tf

_TENSORS = (tf.Tensor, tf.Variable, tf.RaggedTensor, tf.SparseTensor)
# Keras hangs these on a tensor: its mask, and its values before a softmax or a sigmoid.
_ATTACHED = ("_keras_mask", "_keras_logits")
_ACTIVATIONS = {"Softmax": tf.nn.softmax, "Sigmoid": tf.sigmoid}
_LIBRARIES = ("keras", "tensorflow", "builtins", "jupyter_mltrain")


def is_tensor(value: Any) -> bool:
    return isinstance(value, _TENSORS)


def is_dense(value: Any) -> bool:
    return isinstance(value, (tf.Tensor, tf.Variable))


class LayerCall:
    """Holds a layer, the function that calls it, and the arguments."""

    def __init__(
        self, layer: Any, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]
    ) -> None:
        self.layer = layer
        self._function = function
        self._structure = (tuple(args), dict(kwargs))
        self.values = [_as_tensor(each) for each in keras.tree.flatten(self._structure)]
        batched = [each for each in self.values if is_tensor(each) and each.shape.rank]
        self.rows = [each for each in batched if each.shape[0] in (batched[0].shape[0], None)]

    def holds_rows(self, value: Any) -> bool:
        return any(value is each for each in self.rows)

    def changed(
        self, of_rows: Callable[[Any], Any], of_others: Callable[[Any], Any] = lambda value: value
    ) -> LayerCall:
        """Return the call with each tensor changed by one of these functions."""
        change_rows = with_attached(of_rows)
        values = []
        for value in self.values:
            if self.holds_rows(value):
                values.append(change_rows(value))
            else:
                values.append(of_others(value) if is_tensor(value) else value)
        call = self.with_values(values)
        call.rows = [new for new, old in zip(values, self.values) if self.holds_rows(old)]
        return call

    def with_values(self, values: list[Any]) -> LayerCall:
        args, kwargs = keras.tree.pack_sequence_as(self._structure, values)
        return LayerCall(self.layer, self._function, args, kwargs)

    def run(self) -> Any:
        args, kwargs = keras.tree.pack_sequence_as(self._structure, self.values)
        return self._function(*args, **kwargs)

    def key(self) -> Hashable:
        """Return what may change the way in which the layer treats rows."""
        arguments = tuple(map(self._key_of_argument, self.values))
        return arguments, tuple(map(_switches, self.layer._flatten_layers()))

    def _key_of_argument(self, value: Any) -> Hashable:
        if not is_tensor(value):
            return value if isinstance(value, (bool, str)) else None
        return self.holds_rows(value), value.dtype, value.shape.rank, hasattr(value, "_keras_mask")


def _switches(layer: Any) -> tuple[bool, ...]:
    """Return the layer's boolean attributes, apart from those that Keras changes by itself."""
    names = [name for name in vars(layer) if not name.startswith(("_", "stop_", "built"))]
    values = [layer.trainable, *(vars(layer)[name] for name in names)]
    return tuple(value for value in values if isinstance(value, bool))


def _as_tensor(value: Any) -> Any:
    """Return an array as a tensor, as Keras would, and anything else as it is."""
    if isinstance(value, keras.Variable) or is_tensor(value) or not getattr(value, "ndim", 0):
        return value
    return tf.convert_to_tensor(value) if hasattr(value, "__array__") else value


def with_attached(change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a function that changes a tensor's rows, and those of what Keras finds from it."""
    changed: dict[int, Any] = {}

    def apply(tensor: Any) -> Any:
        if id(tensor) in changed:
            return changed[id(tensor)]
        # Cross-entropies look behind these operations, as probabilities near 0 and 1 lose digits.
        activation = tf.is_symbolic_tensor(tensor) and _ACTIVATIONS.get(tensor.op.type)
        result = activation(apply(tensor.op.inputs[0])) if activation else change(tensor)
        changed[id(tensor)] = result
        for name in _ATTACHED:
            if getattr(tensor, name, None) is not None:
                setattr(result, name, apply(getattr(tensor, name)))
        return result

    return apply


def is_built_in(layer: Any) -> bool:
    """Tell whether a layer consists of Keras's own layers alone, with none of the user's code."""
    return all(map(_is_plain, layer._flatten_layers()))


def _is_plain(layer: Any) -> bool:
    if isinstance(layer, keras.layers.Lambda) or getattr(layer, "_remat_mode", None):
        return False
    if not all(isinstance(each, keras.Layer) for each in getattr(layer, "operations", ())):
        return False
    functions = [getattr(layer, name, None) for name in ("activation", "activity_regularizer")]
    return all(map(is_from_keras, [layer, *functions]))


def is_from_keras(value: Any) -> bool:
    """Tell whether a function, or the class of an object, is a library's and not the user's."""
    if isinstance(value, functools.partial):
        return False
    module = getattr(value, "__module__", None) or type(value).__module__
    return bool(module.partition(".")[0] in _LIBRARIES)
