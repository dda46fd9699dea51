"""Real training in pods whose image lacks this project, IPython and the notebook's Python."""

import pytest
from support import kube
from support.processes import close_the_laptop
from support.runs import DIGITS, codes
from support.waiting import until

import jupyter_mltrain as mlt

FIT = """
model = build()
model.set_weights(first)
history = model.fit(x, y, batch_size=32, epochs=3, validation_split=0.2, shuffle=False)
"""


@kube.takes_turns
def test_the_demo_cell_trains_on_two_pods_as_it_does_here(tensorflow_image, kernel, namespace):
    kernel.run(DIGITS + "first = build().get_weights()")
    kernel.run(FIT + "here, losses = model, history.history['val_loss']\ndel model, history")
    probe = """
import importlib.metadata, socket
print(socket.gethostname(), any("mltrain" in d.name for d in importlib.metadata.distributions()))
"""
    options = "--on cluster --workers 2 --gpus 1 --allow no-gpu"
    cell = kernel.run(f"%%tfjob digits {options} --as run\n{FIT}{probe}")

    assert kernel.value("gap(model, here)") < 1e-5
    losses = pytest.approx(kernel.value("losses"), abs=1e-5)
    assert kernel.value("history.history['val_loss']") == losses
    assert kernel.value("run.history['val_loss']") == losses
    assert kernel.value("model.fit(x, y, verbose=0).history['loss'][0]") < 2.3
    run = mlt.get("digits")
    for replica in ("worker-0", "worker-1"):
        assert f"{run.name}-{replica} False" in run.logs(replica)
    assert "Succeeded" in cell.displays[0]["text/plain"]
    if kube.given("HOST_ADDRESS"):  # the test cluster's GPUs have no devices behind them
        assert {"gpu-not-seen", "nccl-unavailable"} <= set(codes(run))


@pytest.mark.thorough
def test_fit_resumes_after_the_chief_is_evicted_with_nobody_watching(
    tensorflow_image, kernel, namespace
):
    kernel.run(DIGITS + "first = build().get_weights()")
    kernel.run(FIT + "here = model\ndel model, history")
    stall = """
import os, time
class Stall(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.is_first = False
    def on_epoch_begin(self, epoch, logs=None):
        print("epoch", epoch)
        self.is_first |= epoch == 0
        if epoch == 2 and self.is_first:
            time.sleep(1000)
"""
    code = FIT.replace("shuffle=False", "shuffle=False, callbacks=[Stall()]")
    kernel.run(stall)
    kernel.run(f"run = mlt.tfjob({code!r}, 'resumed', workers=2, retries=1)")
    run = mlt.get("resumed")
    until(lambda: "epoch 2" in run.logs("worker-0"))
    close_the_laptop(run)
    namespace.evict(namespace.pod_of("worker-0"))
    until(lambda: [pod["status"]["phase"] for pod in namespace.pods()].count("Succeeded") == 2)
    kernel.run("%mltrain attach resumed")

    assert kernel.value("gap(model, here)") < 1e-5
    assert kernel.value("history.epoch") == [0, 1, 2]
    epochs = [line for line in run.logs("worker-0").splitlines() if line.startswith("epoch")]
    assert epochs == ["epoch 0", "epoch 1", "epoch 2", "epoch 2"]


@pytest.mark.thorough
def test_keras_objects_from_the_notebook_work_under_another_python(tensorflow_image, kernel):
    kernel.run(
        DIGITS
        + """
class Scale(keras.layers.Layer):
    def call(self, inputs):
        return inputs * 2

inputs = keras.Input((64,))
hidden = keras.layers.Lambda(lambda t: t + 1)(Scale()(keras.layers.Dense(8)(inputs)))
model = keras.Model(inputs, keras.layers.Dense(10, "softmax")(hidden))
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, verbose=0)
data = tf.data.Dataset.from_tensor_slices((x, y)).map(lambda a, b: (a * 0.5, b)).batch(32)
stopping = keras.callbacks.EarlyStopping("loss")
before = model.evaluate(data, verbose=0)[0]
"""
    )
    kernel.run(
        "%%tfjob --as run\n"
        "model.fit(data, epochs=3, callbacks=[stopping, keras.callbacks.TensorBoard('tb')])\n"
        "model.save('model.keras')"
    )

    kernel.run("assert model.evaluate(data, verbose=0)[0] < before")
    assert kernel.value("[f.code for f in run.findings if f.code != 'results-in-pod']") == []
    board, saved = mlt.get("tfjob").artifacts
    assert (board.kind, saved.name) == ("tensorboard", "model.keras")
    assert kernel.value(f"len(tf.io.gfile.glob({board.path + '/train/events*'!r}))") == 1


@pytest.mark.thorough
def test_a_cell_under_ipython_shows_only_what_it_printed(kernel):
    cell = kernel.run(f"%%tfjob --workers 2 --image {kube.given('IMAGE_NOTEBOOK')}\nprint('hi')")
    assert cell.stdout == "hi\n"


@pytest.mark.thorough
def test_parameter_servers_serve_across_pods_and_are_freed(tensorflow_image, namespace):
    code = """
import tensorflow as tf
strategy = tf.distribute.ParameterServerStrategy(
    tf.distribute.cluster_resolver.TFConfigClusterResolver()
)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    count = tf.Variable(0)
step = tf.function(lambda: count.assign_add(1))
for _ in range(5):
    coordinator.schedule(step)
coordinator.join()
result = int(count.numpy()), count.device
"""
    run = mlt.tfjob(code, ps=1, out="result").wait()

    assert run.outputs["result"] == (5, "/job:ps/replica:0/task:0/device:CPU:0")
    assert {replica.status for replica in run.replicas} == {"Succeeded"}
    until(lambda: not namespace.leftovers())
