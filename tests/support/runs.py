"""A small model to train, and what a run has found."""

import pytest

import jupyter_mltrain as mlt

DIGITS = """
import keras, numpy as np, tensorflow as tf
from sklearn.datasets import load_digits
x, y = load_digits(return_X_y=True)
x, y = (x[:240] / 16).astype("float32"), y[:240]

def build(lr=0.01):
    model = keras.Sequential(
        [keras.Input((64,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(10, "softmax")]
    )
    model.compile(keras.optimizers.Adam(lr), "sparse_categorical_crossentropy")
    return model

def gap(a, b):
    return max(float(np.abs(u - v).max()) for u, v in zip(a.get_weights(), b.get_weights()))
"""


def failure_of(run):
    with pytest.raises(mlt.RunFailed) as caught:
        run.wait()
    return caught.value


def codes(run):
    return [finding.code for finding in run.findings]
