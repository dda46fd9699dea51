"""Ways to train that must give the same result on several workers as in one process.

Each returns a trained model, and may return further numbers to compare. Nothing here knows about
workers, except the cases that make them differ on purpose.
"""

import os
import tempfile

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_digits

import jupyter_mltrain as mlt

BATCH = 48
X, Y = load_digits(return_X_y=True)
X, Y = (X[:144] / 16).astype("float32"), Y[:144]
TOKENS = (X[:, 16:28] * 8).astype("int32")
LOSS = "sparse_categorical_crossentropy"
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def run_case(name):
    keras.backend.clear_session()
    keras.utils.set_random_seed(1)
    result = CASES[name]()
    model, *extra = result if isinstance(result, tuple) else (result,)
    history = model.history.history if getattr(model, "history", None) else {}
    return {"weights": model.get_weights(), "history": history, "extra": extra}


def net(*middle, optimizer=None, shape=(64,), dtype=None, loss=LOSS, **options):
    middle = middle or [layers.Dense(12, "tanh")]
    model = keras.Sequential(
        [keras.Input(shape, dtype=dtype), *middle, layers.Dense(10, "softmax", dtype="float32")]
    )
    model.compile(optimizer or keras.optimizers.SGD(0.1), loss, **options)
    return model


def fit(model, x=X, y=Y, rows=None, **options):
    batch = {"batch_size": BATCH, "y": y[:rows]} if y is not None else {}
    model.fit(x[:rows] if rows else x, **{"epochs": 2, "shuffle": False, **batch, **options})
    return model


def convolution(**options):
    normalize = layers.BatchNormalization(**options)
    return net(layers.Reshape((8, 8, 1)), layers.Conv2D(3, 3), normalize, layers.Flatten())


def embedding(*middle, **options):
    return net(layers.Embedding(9, 4, **options), *middle, shape=(12,), dtype="int32")


@case
def dense():
    return fit(net(metrics=["accuracy"]))


@case
def several_buckets():
    return fit(
        net(layers.Dense(2600, "tanh"), layers.Dense(2600, "tanh"), layers.Dense(8)), rows=96
    )


def wide(**options):
    """Its gradients are large enough to go through shared memory."""
    return net(layers.Dense(2000, "tanh"), **options)


@case
def wide_last_batch_in_one_execution():
    return fit(wide(steps_per_execution=3), rows=2 * BATCH + 2)


@case
def wide_eager():
    return fit(wide(run_eagerly=True))


@case
def adam_shuffled():
    return fit(net(optimizer="adam"), shuffle=True)


@case
def eager():
    return fit(net(run_eagerly=True))


@case
def sparse_gradients():
    return fit(embedding(layers.Flatten()), TOKENS)


@case
def regularisers():
    options = {"kernel_regularizer": "l2", "activity_regularizer": keras.regularizers.L1(1e-3)}
    return fit(net(layers.Dense(12, "tanh", **options)))


@case
def sample_and_class_weights():
    model = fit(net(weighted_metrics=["accuracy"]), sample_weight=np.linspace(0.1, 2, len(X)))
    return fit(model, class_weight={digit: 1 + digit / 5 for digit in range(10)})


@case
def batch_normalization():
    return fit(convolution())


@case
def synchronized_batch_normalization():
    return fit(convolution(synchronized=True))


@case
def clipnorm():
    return fit(net(optimizer=keras.optimizers.SGD(0.5, clipnorm=0.05)))


@case
def global_clipnorm():
    return fit(net(optimizer=keras.optimizers.SGD(0.5, global_clipnorm=0.05)))


@case
def last_batch_of_seven():
    return fit(net(metrics=["accuracy"]), rows=BATCH + 7)


@case
def last_batch_of_one_sparse():
    return fit(embedding(layers.Flatten()), TOKENS, rows=BATCH + 1)


@case
def last_batch_of_one_normalized():
    return fit(convolution(), rows=BATCH + 1)


@case
def masked_sequence_loss():
    return fit(embedding(layers.BatchNormalization(), mask_zero=True), TOKENS, TOKENS[:, ::-1])


@case
def masked_lstm():
    return fit(embedding(layers.LSTM(4), mask_zero=True), TOKENS, epochs=1)


@case
def summed_loss():
    loss = keras.losses.SparseCategoricalCrossentropy(reduction="sum")
    return fit(net(loss=loss, optimizer=keras.optimizers.SGD(0.002)), rows=103)


@case
def loss_divided_by_weights():
    loss = keras.losses.SparseCategoricalCrossentropy(reduction="mean_with_sample_weight")
    return fit(net(loss=loss), sample_weight=np.linspace(0.1, 2, len(X)))


@case
def seeded_dataset():
    data = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(144, seed=3).batch(BATCH)
    return fit(net(), data, None)


@case
def generator():
    batches = ((X[i % 3 :: 3], Y[i % 3 :: 3]) for i in range(20))
    return fit(net(), batches, None, steps_per_epoch=3)


@case
def threaded_py_dataset():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return X[index::3], Y[index::3]

    return fit(net(), Batches(workers=2), None)


@case
def string_inputs():
    words = tf.constant([["abcdefghij"[digit]] for digit in Y])
    lookup = layers.StringLookup(vocabulary=list("abcdefghij"), output_mode="multi_hot")
    model = net(lookup, shape=(1,), dtype="string")
    return fit(model, tf.data.Dataset.from_tensor_slices((words, Y)).batch(BATCH), None)


@case
def validation_evaluate_predict():
    model = fit(net(metrics=["accuracy"]), validation_split=0.3)
    fit(model, validation_data=(X[:55], Y[:55]))
    return model, model.evaluate(X[:77], Y[:77], verbose=0), model.predict(X[:50], verbose=0)


@case
def two_outputs_with_uneven_shards():
    inputs = keras.Input((64,))
    hidden = layers.Dense(8, "tanh")(inputs)
    heads = {"odd": layers.Dense(1, "sigmoid")(hidden), "size": layers.Dense(1)(hidden)}
    model = keras.Model(inputs, heads)
    metrics = {"odd": [keras.metrics.AUC(), keras.metrics.Precision()], "size": ["r2_score"]}
    model.compile("sgd", {"odd": "binary_crossentropy", "size": "mse"}, metrics=metrics)
    targets = {"odd": (Y % 2)[:, None] * 1.0, "size": Y[:, None] / 9}
    model.fit(X, targets, batch_size=35, epochs=2, shuffle=False)
    return model


@case
def early_stopping_and_plateau():
    callbacks = [
        keras.callbacks.EarlyStopping(min_delta=9, patience=2, restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau(min_delta=9, patience=1),
    ]
    return fit(net(), epochs=9, validation_split=0.25, callbacks=callbacks)


@case
def checkpoint_and_backup():
    folder = mlt.checkpoint_dir()
    callbacks = [
        keras.callbacks.ModelCheckpoint(folder / "best.keras", "loss", save_best_only=True),
        keras.callbacks.BackupAndRestore(folder / "backup"),
        keras.callbacks.CSVLogger(folder / "log.csv"),
    ]
    model = fit(net(), callbacks=callbacks)
    return model, *keras.saving.load_model(folder / "best.keras").get_weights()


@case
def one_worker_stops():
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 1

    last = mlt.replica().rank == mlt.replica().world_size - 1
    return fit(net(), callbacks=[Stop()] if last else [])


@case
def evaluate_on_the_chief_alone():
    model = fit(net())
    alone = model.evaluate(X, Y, verbose=0) if mlt.replica().is_chief else None
    together = model.evaluate(X, Y, verbose=0)
    return fit(model), alone or together, together


class OwnStep(keras.Model):
    """Not built until its first batch, and clips by hand."""

    def __init__(self):
        super().__init__()
        self.head, self.tracker = layers.Dense(10), keras.metrics.Mean(name="own")

    def call(self, x):
        return self.head(x)

    def train_step(self, data):
        with tf.GradientTape() as tape:
            losses = keras.losses.sparse_categorical_crossentropy(data[1], self(data[0]), True)
            loss = tf.reduce_mean(losses)
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, self.trainable_weights), 0.1)
        self.optimizer.apply(gradients, self.trainable_weights)
        self.tracker.update_state(loss)
        return {"own": self.tracker.result(), "loose": loss}


@case
def own_train_step():
    model = OwnStep()
    model.compile(keras.optimizers.SGD(0.5))
    return fit(model, rows=103)


@case
def adversarial_with_gradient_penalty():
    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.maker = keras.Sequential([keras.Input((8,)), layers.Dense(64, "sigmoid")])
            self.judge = keras.Sequential([keras.Input((64,)), layers.Dense(1, "tanh")])
            self.first, self.second = keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.05)
            self.built = True

        def train_step(self, data):
            real = data[0]
            with tf.GradientTape() as tape:
                with tf.GradientTape() as inner:
                    inner.watch(real)
                    score = self.judge(real)
                penalty = tf.reduce_sum(inner.gradient(score, real) ** 2, axis=1)
                fake = self.judge(self.maker(real[:, 20:28]))
                loss = tf.reduce_mean(fake - score) + tf.reduce_mean(penalty)
            self.first.apply(tape.gradient(loss, self.judge.weights), self.judge.weights)
            with tf.GradientTape() as tape:
                fooled = -tf.reduce_mean(self.judge(self.maker(real[:, 20:28])))
            self.second.apply(tape.gradient(fooled, self.maker.weights), self.maker.weights)
            return {"judge": loss, "maker": fooled}

    model = Pair()
    model.compile()
    return fit(model)


@case
def accumulation_ema_and_decay():
    options = {"gradient_accumulation_steps": 2, "use_ema": True, "weight_decay": 0.01}
    return fit(net(optimizer=keras.optimizers.SGD(0.1, **options)))


@case
def several_steps_with_xla():
    return fit(net(steps_per_execution=2, jit_compile=True))


@case
def mixed_float16():
    hidden = layers.Dense(12, "tanh", dtype="mixed_float16")
    return fit(net(hidden, optimizer=keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())))


@case
def train_on_batch_and_recompile():
    model = net()
    losses = [model.train_on_batch(X[:31], Y[:31]) for _ in range(2)]
    model.compile("rmsprop", LOSS)
    return fit(model, epochs=1), losses


@case
def workers_seeded_differently():
    keras.utils.set_random_seed(5 + mlt.replica().rank)
    return fit(net(optimizer=keras.optimizers.SGD(0.1, momentum=0.9)))


@case
def saved_and_loaded():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}{os.sep}model.keras"
        fit(net(optimizer="adam")).save(path)
        return fit(keras.saving.load_model(path))


@case
def own_metrics_that_are_not_sums():
    class Worst(keras.metrics.Metric):
        def __init__(self):
            super().__init__(name="worst")
            self.value = self.add_variable((), "zeros")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.value.assign(tf.maximum(self.value, tf.reduce_max(y_pred)))

        def result(self):
            return self.value

    def spread(y_true, y_pred):
        return tf.math.reduce_std(y_pred[:, 0]) + tf.reduce_max(tf.cast(y_true, "float32"))

    model = net(metrics=[Worst(), spread, "accuracy"])
    return fit(model, rows=BATCH + 1, validation_data=(X[:50], Y[:50]))


@case
def file_cache():
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(BATCH)
    return fit(net(), data.cache(str(mlt.checkpoint_dir() / "cache")), None)


@case
def sparse_inputs():
    inputs = keras.Input((64,), sparse=True)
    model = keras.Model(inputs, layers.Dense(10, "softmax")(inputs))
    model.compile(keras.optimizers.SGD(0.1), LOSS)
    data = tf.data.Dataset.from_tensor_slices((tf.sparse.from_dense(X), Y)).batch(BATCH)
    return fit(model, data, None)


@case
def own_step_under_tf_function():
    class Traced(OwnStep):
        @tf.function
        def train_step(self, data):
            return super().train_step(data)

    model = Traced()
    model(X[:1])
    model.compile(keras.optimizers.SGD(0.5))
    model.optimizer.build(model.trainable_weights)
    return fit(model)
