"""A `fit` and a loop that can be cut short in their third epoch, in a first run only."""

from support.runs import DIGITS

SET_UP = f"""{DIGITS}
import os, signal, time

class Trouble(keras.callbacks.Callback):
    def __init__(self, what):
        self.what, self.losses = what, []
    def on_epoch_begin(self, epoch, logs=None):
        print("began", epoch)
        self.is_due = epoch == 2 and mlt.replica().is_chief
    def on_train_batch_end(self, batch, logs=None):
        if self.is_due and self.what == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.is_due and self.what == "wait" and batch == 1:
            print("waiting")
            time.sleep(1000)
    def on_epoch_end(self, epoch, logs=None):
        self.losses.append(logs["loss"])

trouble = "none"
"""
FIT = """
keras.utils.set_random_seed(0)
layers = [keras.layers.Dense(8, "tanh"), keras.layers.Dropout(0.2), keras.layers.Dense(10)]
model = keras.Sequential([keras.Input((64,)), *layers])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), jit_compile=False)
callback = Trouble(trouble)
history = model.fit(x, y, batch_size=60, epochs=4, callbacks=[callback], verbose=0)
"""

LOOP = """
import json, time, jupyter_mltrain as mlt
epochs, waits_at = 4, 2
saved = mlt.checkpoint_dir() / "state.json"
state = {"epoch": 0, "total": 0}
if mlt.replica().is_chief and saved.exists():
    state = json.loads(saved.read_text())
while state["epoch"] < epochs:
    if state["epoch"] == waits_at:
        print("waiting")
        try:
            time.sleep(1000)
        finally:
            print("the code went on")
    print("began", state["epoch"])
    state = {"epoch": state["epoch"] + 1, "total": state["total"] + 10}
    mlt.log(total=state["total"])
    if mlt.replica().is_chief:
        saved.write_text(json.dumps(state))
"""


def epochs_begun(run):
    lines = run.logs("worker-0").splitlines()
    return [int(line.split()[1]) for line in lines if line.startswith("began ")]
