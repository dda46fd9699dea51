"""Workers whose batches differ, by chance or by `--input own`, and `--batch-norm per-worker`."""

import numpy as np
from support.runs import codes, failure_of

import jupyter_mltrain as mlt

# Row n is the n-th unit vector, and the loss is the sum of the outputs. So each time that a row is
# trained on, its weight falls by 1.
COUNTING = """
import keras, numpy as np, tensorflow as tf, jupyter_mltrain as mlt
rows = np.eye(50, dtype="float32")
far = np.full((50, 1), -1e3, "float32")

class Unlabelled(keras.Model):
    def train_step(self, batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self(batch))
        self.optimizer.apply(tape.gradient(loss, self.weights), self.weights)
        return {"loss": loss}

def times_trained(*data, kind=keras.Model, **options):
    inputs = keras.Input((50,))
    model = kind(inputs, keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")(inputs))
    model.compile(keras.optimizers.SGD(1.0), keras.losses.MeanAbsoluteError(reduction="sum"))
    model.fit(*data, epochs=2, **options)
    return set((-model.get_weights()[0]).ravel().round(3).tolist()), int(model.optimizer.iterations)

def records():
    for file in range(5):
        with tf.io.TFRecordWriter(f"{mlt.replica().name}-{file}") as writer:
            for row in rows[file::5]:
                writer.write(row.tobytes())
    names = [f"worker-0-{file}" for file in range(5)]
    times_trained(rows, far)  # so that the chief has written them
    return tf.data.TFRecordDataset(names, num_parallel_reads=4)

def decode(record):
    return tf.reshape(tf.io.decode_raw(record, tf.float32), [50])
"""


def test_every_row_is_trained_once_whatever_order_each_worker_reads():
    code = """
class Shuffled(keras.utils.PyDataset):
    order = np.arange(50)
    def __len__(self): return 5
    def __getitem__(self, index): return rows[self.order[index::5]], far[:10]
    def on_epoch_end(self): self.order = np.random.default_rng().permutation(50)

hurried = tf.data.Options()
hurried.deterministic = False
unordered = records().with_options(hurried).map(decode, tf.data.AUTOTUNE).shuffle(50).batch(8)
found = [times_trained(unordered, kind=Unlabelled), times_trained(Shuffled())]
"""
    run = mlt.tfjob(COUNTING + code, workers=2, out="found").wait()

    assert run.outputs["found"] == [({2.0}, 14), ({2.0}, 10)]
    assert codes(run) == ["batches-differ"]
    assert "all of them use those of worker-0" in run.findings[0].message


def test_own_input_trains_every_row_once_in_batches_that_are_the_workers_together():
    code = """
mine = slice(0, 13) if mlt.replica().rank else slice(13, None)
by_hand = tf.data.Dataset.from_tensor_slices(rows[mine]).batch(5)
files = records().map(lambda record: (decode(record), far[0])).batch(5)
found = [
    times_trained(rows[mine], far[mine], batch_size=5, validation_data=(rows, far)),
    times_trained(by_hand, kind=Unlabelled),
    times_trained(rows, far, batch_size=5),
    times_trained(files),
]
"""
    run = mlt.tfjob(COUNTING + code, workers=2, input="own", out="found").wait()

    assert run.outputs["found"] == [({2.0}, 16), ({2.0}, 16), ({2.0}, 10), ({2.0}, 12)]
    assert codes(run) == []


def test_own_input_that_is_the_same_on_every_worker_is_refused():
    code = "times_trained(((rows, far) for _ in range(4)), steps_per_epoch=2)"
    failure = failure_of(mlt.tfjob(COUNTING + code, workers=2, input="own"))
    assert "all read the same" in str(failure)


def test_per_worker_batch_normalization_normalizes_each_half_and_averages_its_statistics():
    code = """
import keras, numpy as np
x = np.array([[0], [2], [10], [16]], "float32")
found = []
for loss in ("mae", lambda true, predicted: abs(true - predicted)):
    model = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization(momentum=0.0)])
    model.compile(keras.optimizers.SGD(0.0), loss)
    history = model.fit(x, 0 * x, shuffle=False).history
    found.append([*history["loss"], *(weight.item() for weight in model.get_weights()[2:])])
"""
    run = mlt.tfjob(code, workers=2, batch_norm="per-worker", out="found").wait()
    np.testing.assert_allclose(run.outputs["found"], [[1, 7, (1 + 9) / 2]] * 2, atol=1e-3)


def test_a_seeded_model_is_told_that_it_draws_other_numbers_without_xla():
    code = """
import keras, numpy as np
keras.utils.set_random_seed(1)
model = keras.Sequential([keras.layers.Dropout(0.5), keras.layers.Dense(1)])
model.compile("sgd", "mse", jit_compile=True)
model.fit(np.ones((4, 2)), np.ones(4))
"""
    assert codes(mlt.tfjob(code, workers=2, out="np").wait()) == ["other-random-numbers"]
