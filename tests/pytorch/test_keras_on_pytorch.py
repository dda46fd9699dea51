"""Keras on PyTorch trains one model on several workers."""

import pytest
from support.kernels import Notebook

SETUP = """
    import os
    os.environ["KERAS_BACKEND"] = "torch"
    import keras, numpy as np, jupyter_mltrain as mlt
    from keras import layers
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(36, 6, 6, 2)).astype("float32"), generator.integers(3, size=36)

    def build():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([
            keras.Input((6, 6, 2)), layers.RandomFlip(), layers.Conv2D(4, 3),
            layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.2),
            layers.Reshape((4, 16)), layers.LSTM(4),
            layers.Dense(3, "softmax", activity_regularizer="l2"),
        ])
        optimizer = keras.optimizers.SGD(0.05, momentum=0.9, global_clipnorm=0.5)
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    def fit(model, *callbacks):
        options = {"validation_split": 0.25, "class_weight": {0: 1, 1: 2, 2: 3}, "verbose": 0}
        return model.fit(x, y, 12, 3, callbacks=list(callbacks), **options).history

    def weights(model):
        return np.concatenate([each.ravel() for each in model.get_weights()]).tolist()

    alone = build()
    expected = fit(alone)
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Notebook() as kernel:
        kernel.run(f"%cd -q {tmp_path_factory.mktemp('keras')}\n%load_ext jupyter_mltrain")
        kernel.run(SETUP)
        yield kernel


def assert_equals_one_process(kernel, model):
    actual, expected = kernel.value(f"weights({model}), weights(alone)")
    assert actual == pytest.approx(expected, abs=1e-5)


def test_fit_equals_one_process(kernel):
    kernel.run("model = build()")
    kernel.run("""
        %%pytorchjob --workers 2 --as run
        from keras.callbacks import CSVLogger, ModelCheckpoint
        fit(model, ModelCheckpoint("last.keras"), CSVLogger("log.csv"))
        loaded = keras.saving.load_model("last.keras")
    """)
    assert_equals_one_process(kernel, "model")
    assert_equals_one_process(kernel, "loaded")
    history, expected = kernel.value("run.history, expected")
    for name, values in expected.items():
        assert history[name] == pytest.approx(values, abs=1e-5)
    assert kernel.value("run.plan['split'], run.findings") == ("call", [])
    assert kernel.value("len(open('log.csv').readlines())") == 4


def test_a_retry_goes_on_from_the_last_epoch(kernel):
    kernel.run("""
        %%pytorchjob --workers 2 --retries 1
        def crash_once(epoch, logs):
            begun.append(epoch)
            if epoch == 2 and mlt.replica().is_chief and not os.path.exists("crashed"):
                os.mkdir("crashed"); os._exit(1)
        begun, retried = [], build()
        fit(retried, keras.callbacks.LambdaCallback(crash_once));
    """)
    assert kernel.value("begun") == [2]
    assert_equals_one_process(kernel, "retried")


def test_workers_with_rows_of_their_own_are_refused(kernel):
    cell = (
        "%%pytorchjob --workers 2\nrank = mlt.replica().rank\nbuild().fit(x[rank::2], y[rank::2])"
    )
    assert "different inputs or losses" in kernel.fail(cell)
