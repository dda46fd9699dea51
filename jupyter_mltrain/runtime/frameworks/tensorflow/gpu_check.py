"""The code of the job that `mltrain doctor --gpu` runs, with Keras on TensorFlow."""

import time

import keras
import numpy as np
import tensorflow as tf


def train(rows: int, width: int) -> dict[str, object]:
    """Train a seeded model, and return its device, its losses and its speed."""
    tf.config.experimental.enable_tensor_float_32_execution(False)  # it would blur the comparison
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(rows * 8, 8, 8, 3)).astype("float32")
    y = x.sum(axis=(1, 2))
    model = keras.Sequential(
        [
            keras.Input(x.shape[1:]),
            keras.layers.Conv2D(width, 3, activation="tanh"),  # this needs cuDNN
            keras.layers.Conv2D(width, 3, activation="tanh"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(3),
        ]
    )
    model.compile(keras.optimizers.SGD(0.01), "mse")
    losses = model.fit(x, y, batch_size=rows, epochs=3, shuffle=False, verbose=0).history["loss"]

    began = time.perf_counter()
    model.fit(x, y, batch_size=rows, epochs=3, shuffle=False, verbose=0)
    rows_per_second = 3 * len(x) / (time.perf_counter() - began)

    gpus = tf.config.list_physical_devices("GPU")
    details = tf.config.experimental.get_device_details(gpus[0]) if gpus else {}
    device = details.get("device_name", "a GPU") if gpus else "the CPU"
    return {"device": device, "losses": losses, "rows_per_second": rows_per_second}
