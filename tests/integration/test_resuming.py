"""`--resume` keeps the earlier trials only if they had the same data and functions."""

from pathlib import Path

import pytest
from support.kernels import Notebook

SET_UP = """
import dataclasses, functools, numpy as np, pandas as pd
x = np.arange(12.0).reshape(3, 4)
frame = pd.DataFrame({"name": ["a", "b"], "weight": [1.0, 2.0]})
words = {"one", "two", "three", "four"}
rng = np.random.default_rng()
open("offset.txt", "w").write("1")

@dataclasses.dataclass
class Config:
    depth: int = 1
    def scale(self): return 1

cfg = Config()

@functools.cache
def offset(): return int(open("offset.txt").read())

def error(rate): return rate * x.sum() * cfg.scale() + offset() + cfg.depth
"""
CELL = """
import uuid; stamp = uuid.uuid4().hex
for _ in range(1):
    loss = error(rate) + frame.weight.sum() + len(words) + 0 * rng.random()
open("written.txt", "w").write(str(loss))
"""
SPACE = "--param rate=1..50 --param cfg.depth=2,3"
START = f"%%experiment same --minimize loss {SPACE} --trials 1{CELL}"


def resume(kernel, trials):
    """Return how many trials are taken over, and the messages of the findings."""
    kernel.run("earlier = {trial.outputs['stamp'] for trial in mlt.get('same').trials}")
    kernel.run(f"%%experiment --resume same --trials {trials} --as run{CELL}")
    kept = "sum(trial.outputs['stamp'] in earlier for trial in run.trials)"
    return kernel.value(f"{kept}, [finding.message for finding in run.findings]")


def test_the_same_inputs_in_another_kernel_keep_the_trials(notebook):
    notebook.run(SET_UP)
    notebook.run(START)
    assert resume(notebook, 2) == (1, [])

    with Notebook() as kernel:
        kernel.run("%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt")
        kernel.run(f"# Moved down a line.\n{SET_UP}\nx = np.asfortranarray(x)")
        assert resume(kernel, 3) == (2, [])


def test_scores_from_other_inputs_are_not_ranked(notebook):
    notebook.run(SET_UP)
    notebook.run(START)
    changes = {
        "x[2, 3] += 100": "`x`",
        "frame.loc[0, 'weight'] = 50.0": "`frame`",
        "words.add('five')": "`words`",
        "Config.scale = lambda self: 2": "`cfg`",
        "def error(rate): return rate * x.sum() * cfg.scale() * 2 + offset()": "`error`",
        "open('offset.txt', 'w').write('9')": "`offset.txt`",
    }
    for change, name in changes.items():
        point, score = notebook.value("mlt.get('same').best.params, mlt.get('same').best.value")
        notebook.run(change)
        kept, [message] = resume(notebook, 1)

        assert (kept, f", {name} changed" in message) == (0, True), message
        assert notebook.value("run.best.params") == point
        assert notebook.value("run.best.value") == float(Path("written.txt").read_text()) > score


@pytest.mark.thorough
def test_models_and_datasets_are_compared_by_what_they_hold(notebook):
    making = """
        import keras, numpy as np, tensorflow as tf
        keras.utils.set_random_seed(0)
        base = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2)])
        rows = tf.constant(np.ones((4, 1), "float32"))
        data = tf.data.Dataset.from_tensor_slices(rows).map(lambda row: {}).batch(4)
        stop = keras.callbacks.EarlyStopping(patience=2)
    """
    cell = "\nloss = k + stop.patience + len(rows) + float(base(next(iter(data)))[0, 0])"

    def findings_after(formula, trials):
        notebook.run(making.format(formula))
        notebook.run(f"%%experiment --resume held --trials {trials} --as run{cell}")
        return notebook.value("[finding.message for finding in run.findings]")

    notebook.run(making.format("row * 2 + 3"))
    notebook.run(f"%%experiment held --minimize loss --param k=1..9 --trials 1{cell}")
    assert findings_after("row * 2 + 3", 2) == []
    for formula in ("row * 3 + 2", "row * 3 + 4"):
        [message] = findings_after(formula, 1)
        assert ", `data` changed" in message
