"""Ways to train that must give the same result on several workers as in one process.

Each returns a trained model, and may return further numbers to compare. Nothing here knows about
workers, except the cases that make them differ on purpose.
"""

import functools
import os
import queue
import random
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
WAYS = {}


def case(function, way="batch"):
    """Register a case. As `@case("call")`, it also names the way in which its steps are split."""
    if isinstance(function, str):
        return functools.partial(case, way=function)
    CASES[function.__name__] = function
    WAYS[function.__name__] = way
    return function


def run_case(name):
    keras.backend.clear_session()
    keras.utils.set_random_seed(1)
    result = random_case(name) if name.startswith("random_") else CASES[name]()
    model, *extra = result if isinstance(result, tuple) else (result,)
    history = model.history.history if getattr(model, "history", None) else {}
    return {
        "weights": model.get_weights(),
        "history": history,
        "extra": extra,
        "way": WAYS.get(name, "batch or call or none"),
    }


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


@case("batch or call")  # older Keras sums an activity regularizer over the rows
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
    heads = {
        "odd": layers.Dense(1, "sigmoid", name="odd")(hidden),
        "size": layers.Dense(1, name="size")(hidden),
    }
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
    before = model.evaluate(X[:64], Y[:64], verbose=0)
    alone = model.evaluate(X[:64], Y[:64], verbose=0) if mlt.replica().is_chief else before
    together = model.evaluate(X[64:128], Y[64:128], verbose=0)
    return fit(model, validation_data=(X, Y)), alone, together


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


@case("call")
def own_train_step():
    model = OwnStep()
    model.compile(keras.optimizers.SGD(0.5))
    return fit(model, rows=103)


@case("call")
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


@case("call")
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


@case("call")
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


class Stepping(keras.Model):
    """A model whose own step follows the gradient of `cost(self, data)`."""

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.cost(self, data)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def stepping(cost, *middle, kind=Stepping, loss=None, **options):
    outputs = inputs = keras.Input((64,))
    for layer in [layers.Dense(8, "tanh", kernel_regularizer="l2"), *middle, layers.Dense(10)]:
        outputs = layer(outputs)
    model = kind(inputs, outputs)
    model.cost = cost
    model.compile(keras.optimizers.SGD(0.1), loss, **options)
    return model


class Applies(layers.Layer):
    """A layer of the user's, whose call is `function(self, inputs)`."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.gate = self.add_weight((), "zeros")
        self.total = self.add_weight((), "zeros", trainable=False)

    def call(self, inputs):
        return self.function(self, inputs)


def with_layer(function, x=X, **options):
    return fit(net(Applies(function), layers.Dense(12, "tanh"), **options), x)


def adds(loss):
    def call(layer, inputs):
        layer.add_loss(loss(layer, inputs * (1 + layer.gate)))
        return inputs

    return call


PADDED = X + 1
PADDED[BATCH : BATCH + 20, 10:] = 0  # the first batch has no padding


@case
def dropout_and_noise():
    middle = [layers.Dense(13), layers.Dropout(0.4), layers.GaussianNoise(0.1)]
    shared = layers.Dropout(0.2, noise_shape=(1, 13))
    return fit(net(*middle, shared, layers.GaussianDropout(0.1)), rows=2 * BATCH + 1)


@case
def attention_with_dropout():
    inputs = keras.Input((12,), dtype="int32")
    words = layers.Embedding(9, 4, mask_zero=True)(inputs)
    attended = layers.MultiHeadAttention(2, 3, dropout=0.3)(words, words)
    model = keras.Model(inputs, layers.Dense(10, "softmax")(layers.GRU(3, dropout=0.2)(attended)))
    model.compile("sgd", LOSS)
    return fit(model, TOKENS, epochs=1)


@case
def own_layer_by_row():
    return with_layer(lambda _, x: tf.nn.silu(x - tf.reduce_mean(x, 1, keepdims=True)))


@case
def noise_on_weights_shaped_like_a_share():
    def noisy(layer, x):
        return tf.pad(x[:, :24] @ keras.random.normal((24, 24), seed=3), [[0, 0], [0, 40]])

    return with_layer(noisy)


@case
def added_mean_loss():
    return with_layer(adds(lambda layer, x: 0.1 * tf.reduce_mean(x**2)))


@case("call")
def added_sum_loss():
    return with_layer(adds(lambda layer, x: 1e-4 * tf.reduce_sum(x**2)))


@case("call")
def added_loss_that_starts_at_zero():
    return with_layer(adds(lambda layer, x: 1e-3 * layer.gate * tf.reduce_sum(x)))


@case("none")
def added_loss_over_padding_that_comes_later():
    def masked_mean(layer, x):
        return tf.reduce_sum(x) / tf.reduce_sum(tf.cast(x != 0, "float32"))

    return with_layer(adds(masked_mean), PADDED)


@case("none")
def layer_centres_the_batch():
    return with_layer(lambda _, x: x - tf.reduce_mean(x, 0))


@case("none")
def layer_mixes_rows_behind_a_closed_gate():
    return with_layer(lambda layer, x: x + layer.gate * tf.roll(x, 1, 0))


@case("none")
def layer_attends_across_rows():
    return with_layer(lambda _, x: tf.nn.softmax(x @ tf.transpose(x)) @ x)


@case("none")
def layer_counts_the_rows():
    return with_layer(lambda _, x: x * 48 / tf.cast(tf.shape(x)[0], "float32"))


@case("none")
def layer_keeps_a_running_total():
    def count(layer, x):
        layer.total.assign_add(tf.reduce_mean(x))
        return x

    return with_layer(count)


@case("none")
def layer_clips_its_gradient():
    @tf.custom_gradient
    def clipped(x):
        return tf.identity(x), lambda gradient: tf.clip_by_norm(gradient, 0.01)

    return with_layer(lambda layer, x: clipped(x + layer.gate))


@case("none")
def stateful_recurrence():
    inputs = keras.Input(batch_shape=(BATCH, 64))
    hidden = layers.SimpleRNN(4, stateful=True)(layers.Reshape((2, 32))(inputs))
    model = keras.Model(inputs, layers.Dense(10, "softmax")(hidden))
    model.compile("sgd", LOSS)
    return fit(model)


@case("call")
def towers_inside_a_model_that_mixes_rows():
    class Towers(keras.Model):
        def __init__(self):
            super().__init__()
            self.tower = keras.Sequential([layers.Dense(6), layers.BatchNormalization()])
            self.head = layers.Dense(10, "softmax")

        def call(self, x):
            left, right = self.tower(x), self.tower(x[:, ::-1])
            return self.head(tf.nn.softmax(left @ tf.transpose(right)) @ right)

    model = Towers()
    model.compile("sgd", LOSS)
    return fit(model)


@case("call")
def dice_loss():
    return fit(net(loss=keras.losses.Dice()), y=np.eye(10, dtype="float32")[Y], rows=103)


@case("call")
def own_masked_loss():
    def unpadded(true, predicted):
        keep = tf.cast(true > 0, "float32")
        return tf.reduce_sum(keep * keras.losses.get(LOSS)(true, predicted)) / (
            1 + tf.reduce_sum(keep)
        )

    return fit(net(layers.Dense(12), layers.Dropout(0.3), loss=unpadded), rows=BATCH + 1)


@case("call")
def own_loss_on_saturated_probabilities():
    model = net(layers.Rescaling(60.0), loss=lambda *pair: keras.losses.get(LOSS)(*pair) / 600)
    return fit(model)


@case("call")
def own_metric_with_a_mask():
    def hits(true, predicted):
        return keras.metrics.sparse_categorical_accuracy(true, predicted)

    middle = [layers.Embedding(9, 4, mask_zero=True), layers.BatchNormalization()]
    model = net(*middle, shape=(12,), dtype="int32", optimizer="adam", metrics=[hits])
    return fit(model, TOKENS, TOKENS[:, ::-1])


@case("call")
def in_batch_negatives():
    def cost(model, data):
        scores = model(data[0]) @ tf.transpose(model(data[0] * 2))
        return tf.reduce_mean(tf.reduce_logsumexp(scores, 1) - tf.linalg.diag_part(scores))

    return fit(stepping(cost), rows=103)


@case("call")
def own_step_with_noise_of_a_named_size():
    def cost(model, data):
        noise = keras.random.normal((BATCH, 64)) + tf.random.normal((BATCH, 64))
        return tf.reduce_mean((model(data[0] + noise, training=True) - noise[:, :10]) ** 2)

    return fit(stepping(cost, layers.BatchNormalization(), layers.Dropout(0.2)))


@case("call")
def gradient_penalty_through_normalization_of_a_middle_axis():
    def cost(model, data):
        with tf.GradientTape() as tape:
            tape.watch(data[0])
            score = model(data[0], training=True) ** 2
        return tf.reduce_mean(tape.gradient(score, data[0]) ** 2) / 10

    middle = [layers.Reshape((2, 4)), layers.BatchNormalization(axis=1), layers.Flatten()]
    return fit(stepping(cost, *middle), rows=103)


@case("call")
def first_axis_is_not_rows():
    pairs = tf.data.Dataset.from_tensor_slices(X.reshape(3, 2, 24, 64))
    model = stepping(lambda model, both: tf.reduce_mean((model(both[0]) - model(both[1])) ** 2))
    return fit(model, pairs, None)


@case("call")
def own_steps_return_nested_metrics():
    class Guide(Stepping):
        def train_step(self, data):
            return super().train_step(data) | self.test_step(data)

        def test_step(self, data):
            self.metrics[-1].update_state(data[1], self(data[0]))
            return {metric.name: metric.result() for metric in self.metrics[1:]}

    def cost(model, data):
        return model.compute_loss(y=data[1], y_pred=model(data[0]))

    model = stepping(cost, kind=Guide, loss="mse", metrics=["mae"])
    return fit(model, y=X[:, :10], validation_data=(X[:50], X[:50, :10]))


@case("call")
def variational_encoder_with_several_outputs():
    class Sample(layers.Layer):
        def call(self, mean):
            return mean + tf.random.normal(tf.shape(mean))

    class Variational(keras.Model):
        train_step = Stepping.train_step

        def __init__(self):
            super().__init__()
            inputs = keras.Input((64,))
            mean = layers.Dense(3)(inputs)
            self.encoder = keras.Model(inputs, [mean, Sample()(mean)])
            self.decoder = layers.Dense(64)
            self.built = True

        @staticmethod
        def cost(self, data):
            mean, code = self.encoder(data[0])
            return tf.reduce_mean((self.decoder(code) - data[0]) ** 2) + tf.reduce_mean(mean**2)

    model = Variational()
    model.decoder.build((None, 3))
    model.compile("sgd")
    return fit(model)


def adversarial_loop(decorate):
    maker = keras.Sequential([layers.Dense(64), layers.BatchNormalization()])
    judge = keras.Sequential([keras.Input((64,)), layers.Dropout(0.2), layers.Dense(1, "tanh")])
    first, second = keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.05, momentum=0.5)

    @decorate
    def step(real):
        with tf.GradientTape() as one, tf.GradientTape() as two:
            fake = maker(tf.random.normal((real.shape[0], 8)), training=True)
            fooled = tf.reduce_mean(judge(fake, training=True))
            loss = fooled - tf.reduce_mean(judge(real))
            missed = -fooled
        first.apply(one.gradient(loss, judge.trainable_weights), judge.trainable_weights)
        second.apply(two.gradient(missed, maker.trainable_weights), maker.trainable_weights)
        return loss

    batches = tf.data.Dataset.from_tensor_slices(X[: 2 * BATCH + 1]).batch(BATCH)
    return maker, [float(step(batch)) for batch in batches], *judge.get_weights()


@case("call")
def own_loop_traced():
    return adversarial_loop(tf.function)


@case("call")
def own_loop_eager():
    return adversarial_loop(lambda step: step)


@case("none")
def own_loop_without_layers():
    model = net()
    weight = tf.Variable(tf.zeros(64))
    for rows in np.split(X, 3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((rows * weight - 1) ** 2)
        weight.assign_sub(tape.gradient(loss, weight))
    return model, weight.numpy()


@case
def the_chief_alone_explains_a_prediction():
    model = fit(net())
    if mlt.replica().is_chief:
        rows = tf.constant(X[:4])
        with tf.GradientTape() as tape:
            tape.watch(rows)
            score = model(rows, training=True)[:, 0]
        assert tape.gradient(score, [rows, model.weights[0]])[0].numpy().any()
    return fit(model)


@case
def rounding_differs_between_workers():
    class Rounds(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            kernel = self.model.weights[0]
            kernel.assign(kernel * (1 + 2e-7 * mlt.replica().rank))

    return fit(net(), callbacks=[Rounds()])


@case
def dataset_read_once_by_row():
    rows = tf.data.Dataset.from_tensor_slices((X[:97], Y[:97])).shuffle(97)
    data = rows.map(lambda x, y: (tf.sqrt(x), y), tf.data.AUTOTUNE).batch(BATCH)
    return fit(convolution(), data, None, validation_data=data)


@case("call")
def dataset_read_once_for_an_own_step():
    rows = tf.data.Dataset.from_tensor_slices(X[:97]).shuffle(97).map(tf.sqrt).batch(BATCH)
    return fit(stepping(lambda model, x: tf.math.reduce_std(model(x))), rows, None)


class Positions(layers.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = layers.Embedding(9, 4), layers.Embedding(12, 4)

    def call(self, tokens):
        return self.words(tokens) + self.places(keras.ops.arange(12))


def with_positions(**options):
    optimizer = keras.optimizers.Adam(0.01)
    middle = [Positions(), layers.Flatten()]
    return fit(net(*middle, shape=(12,), dtype="int32", optimizer=optimizer, **options), TOKENS)


@case
def positions_under_adam():
    return with_positions()


@case("call")
def positions_under_adam_with_an_own_loss():
    return with_positions(loss=lambda *pair: keras.losses.get(LOSS)(*pair))


@case
def call_under_tf_function():
    class Traced(keras.Model):
        def __init__(self):
            super().__init__()
            self.body = keras.Sequential(
                [layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(10, "softmax")]
            )

        @tf.function
        def call(self, x, training=False):
            return self.body(x, training=training)

    model = Traced()
    model(X[:1])
    model.compile("sgd", LOSS)
    return fit(model, rows=103), model(X[:6], training=False).numpy()


@case("call")
def optimizer_clips_in_its_own_method():
    class Clips(keras.optimizers.SGD):
        def apply_gradients(self, pairs):
            return super().apply_gradients([(tf.clip_by_norm(g, 0.05), v) for g, v in pairs])

    return fit(net(optimizer=Clips(0.5)))


@case("none")
def layer_mixes_rows_in_a_later_branch():
    def later(layer, x):
        layer.total.assign_add(1.0)
        return tf.cond(layer.total > 3, lambda: x - tf.reduce_mean(x, 0), lambda: x)

    return with_layer(later)


@case("none")
def layer_has_room_for_ten_rows():
    return with_layer(lambda _, x: x * tf.cast(tf.cumsum(x[:, 20:21], 0) <= 10, "float32"))


@case("batch or call or none")
def layer_takes_a_gradient_and_is_exported():
    class Forces(keras.Model):
        def __init__(self):
            super().__init__()
            self.energy = keras.Sequential([keras.Input((64,)), layers.Dense(4, "tanh")])

        def call(self, x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                energy = self.energy(x)
            return tape.gradient(energy, x)

    model = Forces()
    model(tf.constant(X[:1]))
    model.compile("sgd", "mse")
    fit(model, y=X, epochs=1)
    served = tf.function(model).get_concrete_function(tf.TensorSpec([None, 64])).graph
    return model, sum("PyFunc" in each.type for each in served.get_operations())


@case
def generator_waits_for_a_callback():
    batches = queue.Queue()

    def refill(*_):
        for start in range(3):
            batches.put((X[start::3], Y[start::3]))

    refill()
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=refill)]
    data = (batch for batch in iter(batches.get, None))
    model = fit(net(), data, None, steps_per_epoch=3, callbacks=callbacks)
    batches.put(None)
    return model


@case("call")
def own_loop_with_sparse_and_complex_weights():
    model = keras.Sequential([keras.Input((12,), dtype="int32"), layers.Embedding(9, 4)])
    optimizer = keras.optimizers.SGD(0.1)
    turn = tf.Variable(1 + 0.5j, dtype=tf.complex64)

    @tf.function
    def step(tokens):
        with tf.GradientTape(persistent=True) as tape:
            loss = tf.reduce_mean(model(tokens, training=True) ** 2) + tf.abs(turn) / 10
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)
        turn.assign_sub(tape.gradient(loss, turn))

    step(TOKENS[:7])
    return model, [turn.numpy().real, turn.numpy().imag]


LAYERS = [
    lambda: layers.Dense(7, "tanh", activity_regularizer=keras.regularizers.L2(1e-3)),
    lambda: layers.BatchNormalization(epsilon=0.1),
    lambda: layers.LayerNormalization(),
    lambda: layers.Dropout(0.3),
    lambda: layers.GaussianNoise(0.1),
    lambda: layers.Lambda(lambda x: x - tf.reduce_max(x, 0) / 2),
    lambda: Applies(lambda layer, x: tf.tanh(x + layer.gate)),
    lambda: Applies(adds(lambda _, x: 1e-3 * tf.reduce_sum(tf.cos(x)))),
    lambda: Applies(adds(lambda _, x: tf.reduce_mean(tf.cos(x)))),
]
LOSSES = [
    lambda: "mse",
    lambda: keras.losses.CategoricalCrossentropy(label_smoothing=0.1),
    lambda: keras.losses.Huber(reduction="sum"),
    lambda: keras.losses.KLDivergence(reduction="mean_with_sample_weight"),
    lambda: keras.losses.Tversky(),
    lambda: lambda true, predicted: tf.norm(true - predicted),
]


def random_case(seed):
    """Train a random model, with a random loss and batch size. Any way of splitting will do."""
    choose = random.Random(seed)
    middle = [make() for make in choose.sample(LAYERS, choose.randint(1, 3))]
    metrics = choose.sample(["mae", "categorical_accuracy", keras.metrics.AUC()], 1)
    optimizer = keras.optimizers.SGD(0.02, momentum=choose.choice([0.0, 0.9]))
    model = net(*middle, loss=choose.choice(LOSSES)(), metrics=metrics, optimizer=optimizer)
    size = choose.randint(2, 40)
    rows = size * 2 + choose.randint(1, size)
    options = {"batch_size": size, "shuffle": choose.random() < 0.5}
    if choose.random() < 0.5:
        options["sample_weight"] = np.linspace(0.5, 2, rows)
    return fit(model, y=np.eye(10, dtype="float32")[Y], rows=rows, **options)
