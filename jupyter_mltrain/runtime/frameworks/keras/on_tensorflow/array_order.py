"""Gives arrays a new order in each epoch, and the same one on every worker."""

from __future__ import annotations

import weakref
from typing import Any

import tensorflow as tf
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter

from ...patching import replaces
from ...tensorflow.input import unseeded


def install() -> None:
    """Where Keras would shuffle arrays without a seed, have it shuffle by the epoch's number."""
    epochs: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    @replaces(ArrayDataAdapter, "get_tf_dataset")
    def get_tf_dataset(original: Any, adapter: Any) -> Any:
        if not (adapter._shuffle and unseeded.is_in_force()):
            return original(adapter)
        _, seed = tf.compat.v1.get_seed(None)
        with tf.device("CPU"):
            epoch = epochs[adapter] = tf.Variable(0, dtype=tf.int64, trainable=False)

        def shuffle(indices: Any) -> Any:
            # The first index tells batches apart, under `shuffle="batch"`.
            key = tf.stack([seed + indices[0], epoch])
            return tf.random.experimental.stateless_shuffle(indices, key)

        usual, tf.random.shuffle = tf.random.shuffle, shuffle
        try:
            return original(adapter)
        finally:
            tf.random.shuffle = usual

    @replaces(ArrayDataAdapter, "on_epoch_end")
    def on_epoch_end(original: Any, adapter: Any) -> None:
        original(adapter)
        if adapter in epochs:
            epochs[adapter].assign_add(1)
