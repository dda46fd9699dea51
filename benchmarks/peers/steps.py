"""A training step in hand-written TensorFlow: `steps bare|mirrored MODEL`.

It prints the seconds for each step. The same functions are what our workers run.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from typing import Any


def use_one_core(index: int) -> None:
    """Threads alone would let one worker's reading and bookkeeping use an idle core."""
    import psutil

    core = sorted(os.sched_getaffinity(0))[index]
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, [core])


def build(keras: Any, name: str) -> Any:
    """A compiled model."""
    layers = keras.layers
    if name == "mobilenet":
        model = keras.applications.MobileNetV2((32, 32, 3), 0.35, weights=None, classes=10)
    else:
        shape, hidden = {
            "small": ((64,), [layers.Dense(16, "relu")]),
            "wide": ((64,), [layers.Dense(1024, "relu") for _ in range(2)]),
            "jpegs": ((32, 32, 3), [layers.Rescaling(1 / 255), layers.Flatten()]),
            "heavy": (
                (20, 20, 3),
                [*(layers.Conv2D(64, 3, activation="relu") for _ in range(4)), layers.Flatten()],
            ),
        }[name]
        model = keras.Sequential([keras.Input(shape), *hidden, layers.Dense(10, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


def data_for(keras: Any, name: str, model: Any) -> tuple[dict[str, Any], int]:
    """The arguments of `fit` that give it data, and the steps of an epoch.

    The data repeats, because on one core TensorFlow can take a second to end an iterator.
    """
    import numpy as np
    import tensorflow as tf

    if name == "jpegs":
        data = keras.utils.image_dataset_from_directory("jpegs", image_size=(32, 32))
    else:
        sizes = {"small": (48, 500), "wide": (48, 60), "heavy": (256, 4), "mobilenet": (128, 8)}
        batch, steps = sizes[name]
        rows = np.random.default_rng(0).random((steps, batch, *model.input_shape[1:]), "float32")
        labels = np.arange(steps * batch).reshape(steps, batch) % 10
        data = tf.data.Dataset.from_tensor_slices((rows, labels))
    return {"x": data.repeat(), "steps_per_epoch": len(data)}, len(data)


def seconds_a_step(keras: Any, name: str) -> float:
    """In the median epoch, after the first. The clock is in the schedule, which sees no batch."""
    import itertools
    import statistics
    import time

    model = build(keras, name)
    data, steps = data_for(keras, name, model)
    marks = []

    def mark(epoch: int, rate: float) -> float:
        marks.append(time.perf_counter())
        return rate

    clock = keras.callbacks.LearningRateScheduler(mark)
    model.fit(**data, epochs=7, verbose=0, shuffle=False, callbacks=[clock])
    return statistics.median(b - a for a, b in itertools.pairwise(marks[1:])) / steps


def main(way: str, name: str) -> None:
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1")  # as ours have
    if way == "bare":
        import keras

        use_one_core(0)
        print(seconds_a_step(keras, name))
    elif "TF_CONFIG" in os.environ:
        import tensorflow as tf
        import tf_keras

        with tf.distribute.MultiWorkerMirroredStrategy().scope():
            use_one_core(json.loads(os.environ["TF_CONFIG"])["task"]["index"])
            print(seconds_a_step(tf_keras, name))
    else:
        cluster = {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}
        configs = ({"cluster": cluster, "task": {"type": "worker", "index": n}} for n in (0, 1))
        variables = ({**os.environ, "TF_CONFIG": json.dumps(config)} for config in configs)
        workers = [subprocess.Popen([sys.executable, *sys.argv], env=env) for env in variables]
        sys.exit(max(abs(worker.wait()) for worker in workers))


if __name__ == "__main__":
    main(*sys.argv[1:])
