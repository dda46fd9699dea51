"""The share of a `fit` that its checkpoints take, for short epochs of a small and a large model."""

from __future__ import annotations

import sys

from measuring import empty_home, report

import jupyter_mltrain as mlt

# It trains for so many seconds, and times the hooks that save.
FIT = """
import time, keras, numpy as np

class Deadline(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = time.monotonic() > began + seconds

from jupyter_mltrain.runtime.frameworks.keras.resume import Resume
spent = []
for hook in ("on_train_begin", "on_epoch_end"):
    def timed(*args, original=getattr(Resume, hook)):
        before = time.monotonic()
        original(*args)
        spent.append(time.monotonic() - before)
    setattr(Resume, hook, timed)

x, y = np.ones((64, 1000), "float32"), np.ones(64, "float32")
model = keras.Sequential([keras.Input((1000,)), keras.layers.Dense(units), keras.layers.Dense(1)])
model.compile("adam", "mse")
began = time.monotonic()
epochs = len(model.fit(x, y, epochs=10**6, verbose=0, callbacks=[Deadline()]).epoch)
share = sum(spent) / (time.monotonic() - began)
"""


def main(seconds: float) -> None:
    with empty_home():
        for title, units in (("0.1 MB", 8), ("48 MB", 4000)):
            values = {"units": units, "seconds": seconds}
            outputs = mlt.tfjob(FIT, set=values, out="share,epochs").wait().outputs
            heading = f"Checkpoints of {title}, in {outputs['epochs']} epochs and {seconds:g} s"
            report(heading, [outputs["share"]], "%")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 60)
