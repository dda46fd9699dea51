"""Stores a home folder with the installed release. See README.md."""

import json
import os
import re
import shutil
import site
import sys
import tarfile
from pathlib import Path

from support.commands import mltrain
from support.files import ROOT, write
from support.kernels import Notebook

WORKDIR = Path("/tmp/stored")
HOME = WORKDIR / "home"
KEY = "This key is public. It seals only the runs that the tests open.\n"

LOCAL_MODULE = """
def adder(amount):
    return lambda value: value + amount
"""

PYTHON_VALUES = """
%load_ext jupyter_mltrain
import collections, dataclasses, enum, functools, logging, random, sys
import jupyter_mltrain as mlt
import adders

rate = 0.5

def scaled(value):
    return value * rate

@functools.lru_cache(maxsize=8)
def factorial(number):
    return number * factorial(number - 1) if number else 1

def counter(count):
    def advance():
        nonlocal count
        count += 1
        return count
    return advance

@dataclasses.dataclass(frozen=True, order=True)
class Box:
    width: int
    height: int = 3
    def area(self):
        return self.width * self.height

class Colour(enum.Enum):
    RED = 1

Point = collections.namedtuple("Point", "x y", defaults=[7])
advance, add_two, box, point = counter(10), adders.adder(2), Box(2), Point(1)
"""

SEARCH = """
%%experiment stored-search --minimize loss --param size=1..6 --algorithm grid --early-stop median \
--as search
import time
assert size != 2, "Two is not a size."
for epoch in range(1, 4):
    mlt.log(loss=scaled(size) / epoch)
if size == 6:
    time.sleep(60)  # until it is pruned
mlt.log_markdown(f"Size {size}", name="note")
best_box = Box(size)
"""

SCHEDULE = [
    "%%step area\narea = scaled(box.area())",
    "%%step total\ntotal = adders.adder(2)(area) + factorial(3) + point.y",
    '%pipeline stored-schedule --schedule "0 0 1 1 *" --timezone Asia/Tokyo',
    "%pipeline --forget area --forget total",
]

# The step cache is kept by working folder, and every machine has the root folder.
PIPELINE = [
    "%cd -q /",
    "from stored.steps import declare\nmlt.pipeline(declare(), 'stored-pipeline').wait()",
    "mlt.pipeline(declare(), 'stored-reused').wait()",
    f"%cd -q {WORKDIR}",
]

TENSORFLOW_VALUES = """
import keras, numpy as np, tensorflow as tf

@keras.saving.register_keras_serializable("stored")
class Twice(keras.layers.Layer):
    def call(self, rows):
        return 2 * rows

def build():
    inputs = keras.Input((1,))
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = keras.Model(inputs, dense(Twice()(inputs)))
    model.compile(keras.optimizers.SGD(0.0625), "mse")
    return model

x, y = np.ones((4, 1), "float32"), np.zeros((4, 1), "float32")
"""

TRAINING = """
%%tfjob stored-training --workers 2 --retries 1 --image python --description "Halves a weight." \
--out trained,history,stopper,me,sourceless --as training
import matplotlib.figure, plotly.graph_objects
from IPython.display import Markdown

me, marker = mlt.replica(), mlt.checkpoint_dir() / "attempted.txt"
if me.is_chief and not marker.exists():
    marker.write_text("once")
    raise RuntimeError("The first attempt fails.")
trained, stopper = build(), keras.callbacks.EarlyStopping("loss")
history = trained.fit(x, y, batch_size=4, epochs=2, callbacks=[stopper])
sourceless = eval("lambda value: value + 1")
print("hello")
display(Markdown("**Trained**"))
if me.is_chief:
    mlt.log_table({"size": [1, 2]}, name="table")
    mlt.log_confusion_matrix([[1, 0], [0, 1]], name="confusion")
    mlt.log_roc([0, 1], [0, 1], name="roc")
    mlt.log_html("<b>bold</b>", name="page")
    mlt.log_markdown("*note*", name="note")
    mlt.log_figure(matplotlib.figure.Figure((0.1, 0.1)), name="picture")
    mlt.log_figure(plotly.graph_objects.Figure(layout={"template": {}}), name="chart")
    mlt.log_file(marker)
    mlt.log_tensorboard("board")
"""

JOB_INPUTS = """
import tf_keras

def raised(call):
    try:
        call()
    except mlt.Error as error:
        return error.with_traceback(None)

waiting = mlt.pipeline([mlt.step("import time; time.sleep(60)", "sleep")], "waiting")
timeout = raised(lambda: waiting.wait(0.01))
waiting.delete()

legacy_model = tf_keras.Sequential(
    [tf_keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", input_shape=(1,))]
)
legacy_model.compile(tf_keras.optimizers.SGD(0.25), "mse")
legacy_model.fit(x, y, verbose=0)
variable = tf.Variable(3.0)

@tf.function
def times_variable(value):
    return value * variable

values = {
    "scaled": scaled, "factorial": factorial, "advance": advance,
    "box": box, "point": point, "colour": Colour.RED,
    "public": {name: getattr(mlt, name) for name in mlt.__all__},
    "search": search, "trial": search.best, "status": training.status,
    "finding": training.findings[0], "artifact": training.artifacts[0],
    "replica": dataclasses.replace(training.replicas[0], node="host"),
    "errors": [
        raised(lambda: mlt.get("absent")), raised(search.trials[1].wait),
        timeout, raised(lambda: search.outputs["absent"]),
    ],
    "large": np.zeros(2**15),
    "tensor": tf.constant([1, 2]), "variable": variable, "times_variable": times_variable,
    "dataset": tf.data.Dataset.range(4).map(lambda row: row * 2).batch(2),
    "table": tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), -1),
    "strategy": tf.distribute.OneDeviceStrategy("/cpu:0"),
    "model": build(), "legacy_model": legacy_model,
}
from jupyter_mltrain import log, log_table, replica

logging.getLogger("stored").addHandler(logging.StreamHandler(sys.stdout))
logging.getLogger("stored").setLevel(logging.INFO)
keras.utils.set_random_seed(0)
"""

JOB = """
%%tfjob stored-job --out values,results
results = {
    "drawn": [random.random(), np.random.rand()],
    "seed": tf.compat.v1.get_seed(0)[0],
    "scaled": values["scaled"](4),
    "added": [add_two(1), adders.adder(3)(1)],
    "replica": replica().name,
    "predicted": float(values["model"](x)[0, 0]),
}
log(score=scaled(2))
log_table({"rate": [rate]}, name="rates")
logging.getLogger("stored").info("logged")
"""

PYTORCH_VALUES = """
%load_ext jupyter_mltrain
import torch, torch.distributed as dist
import jupyter_mltrain as mlt

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    def forward(self, rows):
        return rows * self.weight

rate, model, rows = 0.25, Net(), torch.ones(4, dtype=torch.bfloat16)
torch.manual_seed(0)
"""

PYTORCH_JOB = """
%%pytorchjob stored-pytorch --workers 2 --out wrapped,rows,drawn
dist.init_process_group("gloo")
wrapped, drawn = torch.nn.parallel.DistributedDataParallel(model), torch.rand(2)
loss = wrapped(rows).square().mean()
loss.backward()
with torch.no_grad():
    model.weight -= rate * model.weight.grad
mlt.log(loss=loss.item())
"""


def run_cells(kernel, cells):
    with Notebook(kernel) as notebook:
        for cell in cells:
            notebook.run(cell)


def add_pytorch_kernel():
    """Adds a kernel of PyTorch's Python, with the release's packages behind its own."""
    customize = f"import site\nsite.addsitedir({site.getsitepackages()[0]!r})"
    write("site/sitecustomize.py", customize)
    argv = [os.environ["TEST_TORCH_PYTHON"], "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "torch", "env": {"PYTHONPATH": str(WORKDIR / "site")}}
    write("jupyter/kernels/torch/kernel.json", json.dumps(spec))
    os.environ["JUPYTER_PATH"] = str(WORKDIR / "jupyter")


def remove_traces_of_this_machine():
    """Replaces its name and the paths of its Python. Pickles stay exactly as they were stored."""
    for path in [*HOME.rglob("*.json"), *HOME.rglob("*.jsonl")]:
        text = re.sub(r'("(?:node|boot)": ?)"[^"]+"', r'\1"host"', path.read_text())
        text = re.sub(r'("python": ?)"[^"]+"', r'\1"python"', text)
        path.write_text(re.sub(r'("import_path": ?)\[[^]]*\]', r"\1[]", text))


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(destination):
    WORKDIR.mkdir()
    os.chdir(WORKDIR)
    os.environ.update(MLTRAIN_HOME=str(HOME), PYTHONPATH=str(ROOT / "tests"))
    write(HOME / "key", KEY)
    write("adders.py", LOCAL_MODULE)
    add_pytorch_kernel()
    try:
        without_framework = [PYTHON_VALUES, SEARCH, *SCHEDULE, *PIPELINE]
        run_cells("python3", [*without_framework, TENSORFLOW_VALUES, TRAINING, JOB_INPUTS, JOB])
        run_cells("torch", [PYTORCH_VALUES, PYTORCH_JOB])
    finally:
        mltrain("clean")
    remove_traces_of_this_machine()
    with tarfile.open(destination, "w:xz") as archive:
        archive.add(HOME, ".", filter=without_owner)
    shutil.rmtree(WORKDIR)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
