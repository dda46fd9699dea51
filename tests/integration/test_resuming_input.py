"""After a retry, `fit` reads what it would have read, and ends with the same weights."""

import pytest

import jupyter_mltrain as mlt

# Each `fit` is cut off once, in its third epoch. A retry thus passes over those that have ended,
# and resumes the next.
FITS = """
import os, signal, keras, numpy as np, tensorflow as tf, jupyter_mltrain as mlt

x = np.random.default_rng(0).normal(size=(22, 3)).astype("float32")
y = x.sum(axis=1)

def rows():
    return tf.data.Dataset.from_tensor_slices((x, y)).shuffle(22).map(lambda x, y: (x * 2, y))

class Batches(keras.utils.PyDataset):
    def __init__(self, noise):
        super().__init__()
        self.order, self.noise = np.arange(22), noise
    def __len__(self):
        return 5
    def __getitem__(self, index):
        chosen = self.order[4 * index : 4 * index + 4]
        return x[chosen] + (np.random.rand() if self.noise else 0), y[chosen]
    def on_epoch_end(self):
        np.random.shuffle(self.order)

def generate():
    generator = np.random.default_rng(1)
    while True:
        chosen = generator.choice(22, 4)
        yield x[chosen], y[chosen]

class Noise(keras.layers.Layer):
    def call(self, x):
        return x + keras.random.normal((3,))

class Die(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        print("began", name, epoch)
        self.is_due = epoch == 2 and dies and mlt.replica().is_chief
    def on_train_batch_end(self, batch, logs=None):
        if self.is_due and not os.path.exists(name):
            open(name, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

inputs = {
    "arrays": lambda: dict(x=x, y=y, batch_size=4),
    "dataset": lambda: dict(x=rows().batch(4)),
    "unknown-length": lambda: dict(x=rows().filter(lambda x, y: y < 2).shuffle(9).batch(4)),
    "endless": lambda: dict(x=rows().batch(4).repeat(), steps_per_epoch=4),
    "long": lambda: dict(x=rows().repeat(2).batch(4), steps_per_epoch=3),
    "batches": lambda: dict(x=Batches(noise=False)),
    "noisy-batches": lambda: dict(x=Batches(noise=True)),
    "generator": lambda: dict(x=generate(), steps_per_epoch=4),
}
keras.utils.set_random_seed(0)
layers = [keras.Input((3,)), Noise(), keras.layers.Dropout(0.3), keras.layers.Dense(1)]
model = keras.Sequential(layers)
model.compile("adam", "mse")
weights = {}
for name in names:
    model.fit(**inputs[name](), epochs=4, callbacks=[Die()])
    weights[name] = [w.tolist() for w in model.get_weights()]
"""


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("workers", "names"),
    [
        (1, ["arrays", "dataset", "unknown-length", "endless"]),
        (1, ["long", "batches", "noisy-batches", "generator"]),
        (2, ["dataset", "endless", "batches"]),
    ],
)
def test_a_fit_that_is_killed_ends_with_the_weights_of_an_undisturbed_one(workers, names):
    options = {"workers": workers, "out": "weights"}
    undisturbed = mlt.tfjob(FITS, set={"names": names, "dies": False}, **options).wait()
    run = mlt.tfjob(FITS, set={"names": names, "dies": True}, retries=len(names), **options).wait()

    assert run.replicas[0].restarts == len(names)
    assert [run.logs("worker-0").count(f"began {name} 1\n") for name in names] == [1] * len(names)
    assert run.outputs["weights"] == undisturbed.outputs["weights"]
