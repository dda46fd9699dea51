"""A training step beside hand-written TensorFlow, and on one worker and two. `make bench`.

`training.py [ROW ...] [--rounds N]` measures only some rows. Each worker has a core of its own.
"""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measuring import (
    SETUP,
    Kernel,
    Ways,
    alternate,
    chosen_parts,
    compare,
    empty_home,
    kernel,
    peer,
)
from peers import steps
from PIL import Image


@dataclass(frozen=True)
class Row:
    """A job of ours, and what its step is compared with."""

    model: str
    options: str
    peer: str | None  # a way of `peers.steps`; None compares it with ours on one worker
    target: float


ROWS = {
    "mobilenet": Row("mobilenet", "--workers 2", None, 0.85),
    "batch-norm": Row("mobilenet", "--workers 2 --batch-norm per-worker", "mirrored", 1.0),
    "jpegs": Row("jpegs", "--workers 2", None, 0.65),
    "network": Row("wide", "--workers 2 --env MLTRAIN_SHARED_MEMORY=0", "mirrored", 0.6),
    "shared-memory": Row("wide", "--workers 2", "mirrored", 0.6),
    "convolutions": Row("heavy", "--workers 2", None, 0.625),
    "reporting": Row("small", "--workers 1", "bare", 1.03),
}
PEER_TITLES = {"mirrored": "tf-keras under MultiWorkerMirrored", "bare": "a bare `fit`"}

STEP = """%%tfjob --cpu 1 {options}
import keras
use_one_core(mlt.replica().index)
result = seconds_a_step(keras, {model!r})"""
# Two processes differ by more than reporting costs, so one takes turns with Keras's own `fit`.
IN_TURNS = """%%tfjob --cpu 1 --out result
import statistics, keras, numpy as np
use_one_core(0)
model = build(keras, "small")
rows, labels = np.ones((48 * 100, 64), "float32"), np.zeros(48 * 100)
def seconds(fit):
    start = time.perf_counter()
    fit(model, rows, labels, 48, verbose=0, shuffle=False)
    return time.perf_counter() - start
ours, own = keras.Model.fit, keras.Model.fit.__wrapped__
turns = [[seconds(fit) for fit in (ours, own, own, ours)] for _ in range(25)]
result = statistics.median((a + d) / (b + c) for a, b, c, d in turns)"""
# The recorder, the supervisor and the waiting kernel.
BESIDE = """%%tfjob --cpu 1 --out result
import keras, psutil
use_one_core(0)
name = os.path.basename(os.environ[RUN_VARIABLE])
everyone = psutil.process_iter(["cmdline"])
others = {each for each in everyone if name in " ".join(each.info["cmdline"] or [])}
others |= {psutil.Process(kernel_id), psutil.Process().parent()}
def used():
    return sum(sum(process.cpu_times()[:2]) for process in others - {psutil.Process()})
before, start = used(), time.time()
seconds_a_step(keras, "small")
result = (used() - before) / (time.time() - start)"""


def ours(run: Kernel, model: str, options: str) -> float:
    return float(run(STEP.format(model=model, options=options)))


def write_jpegs() -> None:
    """512 images of 640 x 640, in two classes."""
    generator = np.random.default_rng(0)
    for number in range(512):
        path = Path("jpegs", str(number % 2), f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(0, 256, (80, 80, 3), "uint8")
        Image.fromarray(pixels).resize((640, 640)).save(path)


def measure(run: Kernel, row: Row, rounds: int) -> None:
    if row.model == "jpegs":
        write_jpegs()
    ways: Ways = {}
    if row.peer:
        ways[f"{row.model}: {PEER_TITLES[row.peer]}"] = partial(peer, "steps", row.peer, row.model)
    else:
        ways[f"{row.model}: --workers 1"] = partial(ours, run, row.model, "--workers 1")
    ways[f"{row.model}: {row.options}"] = partial(ours, run, row.model, row.options)
    first, second = alternate(ways, rounds, "ms")
    compare(f"the second, as a share of the first (target {row.target})", second, first)


def measure_parts_of_reporting(run: Kernel, rounds: int) -> None:
    run("from jupyter_mltrain.runtime.launch import RUN_VARIABLE\nkernel_id = os.getpid()")
    ways: Ways = {
        "our `fit` against Keras's own, in turns in one worker": partial(run, IN_TURNS),
        "cores that our other processes use meanwhile": partial(run, BESIDE),
    }
    alternate(ways, rounds, "%")


def main() -> None:
    names, rounds = chosen_parts([*ROWS, "reporting-parts"])
    functions: list[Any] = [steps.use_one_core, steps.build, steps.data_for, steps.seconds_a_step]
    with empty_home(), kernel() as run:
        run(f"{SETUP}, os\nfrom typing import Any")
        run("\n".join(inspect.getsource(function) for function in functions))
        for name in names:
            if name in ROWS:
                measure(run, ROWS[name], rounds)
            else:
                measure_parts_of_reporting(run, rounds)


if __name__ == "__main__":
    main()
