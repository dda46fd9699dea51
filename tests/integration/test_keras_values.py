"""Keras models and TensorFlow values on their way to the workers and back."""

import pytest
from support.runs import DIGITS


@pytest.fixture
def notebook(notebook):
    notebook.run(DIGITS)
    return notebook


def test_two_workers_equal_the_same_cell_run_in_the_kernel(notebook):
    cell = "model = build()\nhistory = model.fit(x, y, 32, epochs=3, validation_split=0.2)"
    notebook.run(
        f"keras.utils.set_random_seed(0)\n{cell}\nalone, expected = model, history.history"
    )
    notebook.run("keras.utils.set_random_seed(0)")
    notebook.run(f"%%tfjob --workers 2 --as run\n{cell}")

    assert notebook.value("model is not alone, history.model is model") == (True, True)
    assert notebook.value("gap(model, alone)") < 1e-5
    history = notebook.value("history.history")
    assert history["val_loss"] == pytest.approx(notebook.value("expected['val_loss']"), abs=1e-5)
    assert notebook.value("run.history") == history
    notebook.run("for each in (model, alone): each.fit(x, y, 32)")
    assert notebook.value("gap(model, alone)") < 1e-5


def test_a_trained_model_goes_on_training_and_its_parts_see_it(notebook):
    notebook.run("""
        def autoencoder():
            keras.utils.set_random_seed(0)
            inputs = keras.Input((64,))
            code = keras.layers.Dense(6, "tanh")(inputs)
            model = keras.Model(inputs, keras.layers.Dense(64)(code))
            model.compile(keras.optimizers.AdamW(0.01), "mse")
            model.fit(x, x, verbose=0)
            return model, keras.Model(inputs, code)
        (model, encoder), (alone, encoder_alone) = autoencoder(), autoencoder()
        alone.fit(x, x, epochs=2, verbose=0)
        before, original = encoder.predict(x, verbose=0), model
    """)
    notebook.run("%%tfjob --workers 2\nmodel.fit(x, x, epochs=2);")

    assert notebook.value("model is original, len(model.history.epoch)") == (True, 2)
    assert notebook.value("gap(model, alone)") < 1e-5
    notebook.run("after = encoder.predict(x, verbose=0)")
    assert notebook.value("float(abs(after - encoder_alone(x).numpy()).max())") < 1e-5
    assert notebook.value("float(abs(after - before).max())") > 0.01
    notebook.run("""
        for each in (model, alone): each.fit(x, x, verbose=0)
        model.save("model.keras"); model.export("exported", verbose=False)
        loaded, served = keras.saving.load_model("model.keras"), tf.saved_model.load("exported")
    """)
    assert notebook.value("max(gap(model, alone), gap(loaded, alone))") < 1e-5
    assert notebook.value("float(abs(served.serve(x) - alone(x)).numpy().max())") < 1e-5


def test_notebook_layers_losses_and_subclasses_survive(notebook):
    notebook.run("""
        class Scale(keras.layers.Layer):
            @tf.function
            def call(self, v): return v * 2 if tf.reduce_sum(v) > -1e9 else v
        class Net(keras.Model):
            def __init__(self, width, k=1.0):
                super().__init__()
                self.k = k
                self.parts = {"scale": Scale(), "head": keras.layers.Dense(width)}
                self.squash = keras.layers.Lambda(lambda v: tf.tanh(v))
            def call(self, v):
                self.add_loss(1e-3 * tf.reduce_mean(v))
                return self.k * self.squash(self.parts["head"](self.parts["scale"](v)))
        def own_loss(true, predicted): return tf.reduce_mean((predicted - 1) ** 2, axis=-1)
        earlier = Net(3, k=5.0)
        earlier.compile("sgd", own_loss)
    """)
    notebook.run("""
        %%tfjob --workers 2
        later = Net(2, k=3.0)
        later.compile("adam", own_loss)
        for each in (earlier, later): each.fit(x, y, epochs=1)
        there = [each.predict(x[:4], verbose=0).tolist() for each in (earlier, later)]
    """)
    assert notebook.value(
        "[e.predict(x[:4], verbose=0).tolist() for e in (earlier, later)] == there"
    )
    assert notebook.value("type(later) is Net, later.k, len(later.fit(x, y, verbose=0).epoch)") == (
        True,
        3.0,
        1,
    )


def test_a_deep_model_text_layers_and_tensors_travel(notebook):
    notebook.run("""
        inputs = hidden = keras.Input((2,))
        for _ in range(300): hidden = keras.layers.Rescaling(1.0, 1.0)(hidden)
        deep = keras.Model(inputs, hidden)
        words = keras.layers.TextVectorization()
        words.adapt(["b a a", "c a b"])
        texts = tf.data.Dataset.from_tensor_slices(["a b"]).map(words)
        constant, variable = tf.constant(["a b"]), tf.Variable(1.0)
        alias = variable
        @tf.function
        def bump(): variable.assign_add(2.0)
        keras.config.set_dtype_policy("float64")
    """)
    try:
        notebook.run("""
            %%tfjob --workers 2
            got = deep(np.zeros((1, 2))).numpy().tolist(), words(constant).numpy().tolist()
            mapped, policy = next(iter(texts)).numpy().tolist(), keras.layers.Dense(1).dtype
            bump()
        """)
    finally:
        notebook.run("keras.config.set_dtype_policy('float32')")
    assert notebook.value("got, mapped, policy") == (([[300, 300]], [[2, 3]]), [2, 3], "float64")
    assert notebook.value("float(alias)") == 3


def test_an_unseeded_shuffle_gives_each_row_to_exactly_one_worker(notebook):
    notebook.run("""
        tf.random.set_seed(None)
        rows = np.eye(60, dtype="float32")
        data = tf.data.Dataset.from_tensor_slices((rows, np.arange(60))).shuffle(60).batch(20)
    """)
    notebook.run("""
        %%tfjob --workers 2
        inside = tf.data.Dataset.from_tensor_slices((rows, np.arange(60))).shuffle(60).batch(20)
        seen = []
        for dataset in (data, inside):
            model = keras.Sequential([keras.layers.Dense(1, None, False, "zeros")])
            model.compile(keras.optimizers.SGD(20.0), lambda true, predicted: -predicted)
            model.fit(dataset, epochs=2)
            seen.append(model.get_weights()[0].ravel().round(3).tolist())
        orders = [[int(labels[0]) for _, labels in data] for _ in range(4)]
    """)
    assert notebook.value("seen") == [[2.0] * 60] * 2
    assert notebook.value("len(set(map(tuple, orders)))") > 1


def test_a_dataset_that_calls_python_is_refused(notebook):
    notebook.run("""
        spec = tf.TensorSpec((), tf.int32)
        data = tf.data.Dataset.from_generator(lambda: iter([1]), output_signature=spec)
    """)
    error = notebook.fail("%%tfjob\nlist(data)")
    assert "`data` cannot be sent" in error
    assert "from_generator" in error


@pytest.mark.parametrize("fixed", ["shuffle(9, {}, False)", "shuffle(9, {}).cache()"])
def test_a_split_is_the_notebooks_split_or_is_refused(notebook, fixed):
    make = f"tf.random.set_seed(None); train = tf.data.Dataset.range(9).{fixed}.take(5)"
    cell = "%%tfjob --workers 2\nrows = [int(row) for row in train]"
    notebook.run(make.format(None))
    assert "give its `shuffle` a `seed`" in notebook.fail(cell)
    notebook.run(make.format(7))
    notebook.run(cell)
    assert notebook.value("rows == [int(row) for row in train]")


def test_tensorflows_random_stream_goes_on(notebook):
    draw = "float(tf.random.normal([]))"
    notebook.run("tf.random.set_seed(1)")
    expected = [notebook.value(draw) for _ in range(3)]
    notebook.run(f"tf.random.set_seed(1); first = {draw}")
    notebook.run(f"%%tfjob --workers 2\nsecond = {draw}")
    assert notebook.value(f"[first, second, {draw}]") == expected


def test_what_earlier_cells_set_up_for_fit_works_in_the_job(notebook):
    notebook.run("""
        @keras.saving.register_keras_serializable("notebook")
        class Twice(keras.layers.Layer):
            def call(self, v): return 2 * v
        with tf.distribute.MirroredStrategy().scope():
            model = keras.Sequential([keras.Input((64,)), Twice(), keras.layers.Dense(1)])
            model.compile("sgd", "mse")
        callbacks = [
            keras.callbacks.EarlyStopping("loss"), keras.callbacks.CSVLogger("log.csv"),
            keras.callbacks.TensorBoard("board"), keras.callbacks.ModelCheckpoint("model.keras"),
        ]
        data = tf.data.Dataset.from_tensor_slices((x, y / 9)).batch(48).cache("cache")
        build().fit(x, y, callbacks=callbacks[1:3], verbose=0)
    """)
    notebook.run("""
        %%tfjob --workers 2 --as run
        tf.config.threading.set_intra_op_parallelism_threads(3)
        model.fit(data, callbacks=callbacks)
        alone = mlt.replica().is_chief and model.test_on_batch(x, y)
    """)
    assert notebook.value("[finding.code for finding in run.findings]") == ["configured-too-late"]
    assert notebook.value("callbacks[0].best == model.history.history['loss'][0]")
    notebook.run("%%tfjob\nloaded = keras.saving.load_model('model.keras')")
    assert notebook.value("gap(model, loaded), type(loaded.layers[0]) is Twice") == (0, True)


def test_every_kind_of_layer_travels(notebook):
    notebook.run("""
        L, images, series = keras.layers, np.ones((2, 8, 8, 3), "f"), np.ones((2, 4, 3), "f")
        normalize = L.Normalization()
        normalize.adapt(np.random.rand(9, 4, 3))
        pairs = [(layer, images) for layer in (
            L.RandomFlip(), L.RandomRotation(0.1), L.Resizing(4, 4), L.SeparableConv2D(2, 3),
            L.Conv2DTranspose(2, 3), L.GroupNormalization(1), L.SpatialDropout2D(0.1), L.PReLU(),
        )] + [(layer, series) for layer in (
            normalize, L.Bidirectional(L.GRU(2)), L.TimeDistributed(L.Dense(2)),
            L.Discretization([0.5]), L.EinsumDense("abc,cd->abd", (None, 2)), L.Masking(),
        )] + [(L.IntegerLookup(vocabulary=[3]), np.array([3])), (L.Hashing(4), np.array([3]))]
        def results():
            return [layer(v, training=False).numpy().tolist() for layer, v in pairs]
        expected = results()
    """)
    notebook.run("%%tfjob\ngot = results()")
    assert notebook.value("got == expected == results()")
