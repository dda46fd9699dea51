"""Pickles TensorFlow's tensors, variables, datasets, lookup tables, functions and strategies."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from ...values import loading
from ...values.functions import Reduced
from ...values.pickler import CannotTravel
from ...values.support import Pickling
from . import datasets

_TF_FUNCTION = type(tf.function(len))


def reduce(dump: Pickling, value: Any) -> Any:
    """Return how to rebuild a value of TensorFlow, or `NotImplemented` for any other."""
    kind = type(value)
    if issubclass(kind, tf.distribute.Strategy):
        return _strategy, (kind,)
    if kind is _TF_FUNCTION:
        return _reduce_function(value)
    if dump.for_comparison and is_constant(value):
        return int, (id(value),)
    reduced = _reduce_data(value)
    if reduced is not NotImplemented:
        dump.starts_framework = True
    return reduced


def is_constant(value: Any) -> bool:
    return issubclass(type(value), (tf.Tensor, tf.data.Dataset))


def is_variable(value: Any) -> bool:
    return issubclass(type(value), tf.Variable)


def local_value(variable: Any) -> Any:
    """Return this process's copy. Reading across replicas would wait for finished peers."""
    if isinstance(variable, tf.distribute.DistributedValues):
        variable = variable.values[0]
    return np.asarray(tf.convert_to_tensor(variable))


def _reduce_data(value: Any) -> Any:
    """Reduce the values whose rebuilding runs an operation."""
    kind = type(value)
    if issubclass(kind, tf.Variable):
        options = {
            "name": value.name.rpartition(":")[0],
            "dtype": value.dtype,
            "trainable": value.trainable,
            "aggregation": value.aggregation,
            "synchronization": value.synchronization,
        }
        return _variable, (local_value(value), options, getattr(value, "_unique_id", None))
    if issubclass(kind, tf.Tensor):
        if tf.is_symbolic_tensor(value):  # left over from tracing, and dead since
            return type(None), ()
        if value.dtype in (tf.resource, tf.variant):
            raise CannotTravel("a handle to a TensorFlow resource")
        return _tensor, (np.asarray(value), value.dtype)
    if issubclass(kind, tf.data.Dataset):
        return datasets.reduce(value)
    if issubclass(kind, (tf.lookup.StaticHashTable, tf.lookup.experimental.MutableHashTable)):
        is_static = issubclass(kind, tf.lookup.StaticHashTable)
        keys, values = value.export()
        return _table, (is_static, keys, values, value._default_value)
    return NotImplemented


def _tensor(array: Any, dtype: Any) -> Any:
    return tf.constant(array, dtype)


def _variable(array: Any, options: dict[str, Any], key: str | None) -> Any:
    """Rebuild a variable, and note which of the sender's keys it stands for."""
    variable = tf.Variable(array, **options)
    if key:
        loading.current.get().variable_keys[key] = variable._unique_id
    return variable


def _table(is_static: bool, keys: Any, values: Any, default: Any) -> Any:
    if is_static:
        initializer = tf.lookup.KeyValueTensorInitializer(keys, values)
        return tf.lookup.StaticHashTable(initializer, default)
    table = tf.lookup.experimental.MutableHashTable(keys.dtype, values.dtype, default)
    table.insert(keys, values)
    return table


def _reduce_function(function: Any) -> Reduced:
    """Reduce a `tf.function` to its Python function and options, without its traces."""
    options = {
        "input_signature": function.input_signature,
        "autograph": function._autograph,
        "jit_compile": function._jit_compile,
        "reduce_retracing": function._reduce_retracing,
    }
    return _function, (function.python_function, options)


def _function(python_function: Any, options: dict[str, Any]) -> Any:
    return tf.function(python_function, **options)


def _strategy(kind: Any) -> Any:
    """Return a strategy of this process: a job makes its own, and a notebook needs none."""
    mirrored = (tf.distribute.MultiWorkerMirroredStrategy, tf.distribute.MirroredStrategy)
    if loading.current.get().in_job and issubclass(kind, mirrored):
        return kind()
    return tf.distribute.get_strategy()
