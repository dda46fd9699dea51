"""A training step beside hand-written TensorFlow, and on one core and two. `make bench`."""

from __future__ import annotations

import inspect
import os
from functools import partial

from measuring import SETUP, Kernel, Ways, alternate, compare, empty_home, kernel, peer
from peers import steps

ROUNDS = 5
# Threads alone would let one worker's reading and bookkeeping use the idle core.
OWN_CORE = """
for thread in os.listdir("/proc/self/task"):
    os.sched_setaffinity(int(thread), [cores[mlt.replica().index]])"""

# Two processes differ by more than reporting costs, so one takes turns with Keras's own `fit`.
IN_TURNS = """%%tfjob --out result
import statistics, keras, numpy as np
model, shape, batch, _ = build(keras, "small")
rows, labels = np.ones((batch * 200, *shape), "float32"), np.zeros(batch * 200)
def seconds(fit):
    start = time.perf_counter()
    fit(model, rows, labels, batch, verbose=0, shuffle=False)
    return time.perf_counter() - start
ours, own = keras.Model.fit, keras.Model.fit.__wrapped__
turns = [[seconds(fit) for fit in (ours, own, own, ours)] for _ in range(25)]
result = statistics.median((a + d) / (b + c) for a, b, c, d in turns)"""
# The recorder, the supervisor and the waiting kernel.
BESIDE = """%%tfjob --out result
import keras, psutil
name = os.path.basename(os.environ[RUN_VARIABLE])
everyone = psutil.process_iter(["cmdline"])
others = [each for each in everyone if name in " ".join(each.info["cmdline"] or [])]
others += [psutil.Process(kernel_id), psutil.Process().parent()]
def used():
    return sum(sum(process.cpu_times()[:2]) for process in others)
before, start = used(), time.time()
seconds_a_step(keras, "small")
result = (used() - before) / (time.time() - start)"""


def ours(run: Kernel, model: str, options: str, first: str = "") -> float:
    cell = f"%%tfjob {options}{first}\nimport keras\nresult = seconds_a_step(keras, {model!r})"
    return float(run(cell))


def reporting(run: Kernel) -> None:
    run(
        "from jupyter_mltrain.runtime.execution.worker import RUN_VARIABLE\nkernel_id = os.getpid()"
    )
    ways: Ways = {
        "our `fit` against Keras's own, in turns in one worker": partial(run, IN_TURNS),
        "cores that our other processes use meanwhile": partial(run, BESIDE),
    }
    alternate(ways, 3, "%")


def main(run: Kernel) -> None:
    functions = map(inspect.getsource, (steps.build, steps.seconds_a_step))
    run(f"{SETUP}, os\nfrom typing import Any\ncores = {sorted(os.sched_getaffinity(0))}")
    run("\n".join(functions))
    pairs: list[Ways] = [
        {
            "a step of 1.1 M weights, 2 workers: MultiWorkerMirrored": partial(
                peer, "steps", "mirrored", "wide"
            ),
            "a step of 1.1 M weights, 2 workers: ours": partial(ours, run, "wide", "--workers 2"),
        },
        {
            "a step of 1,200 weights: bare `fit`": partial(peer, "steps", "bare", "small"),
            "a step of 1,200 weights: ours, 1 worker": partial(ours, run, "small", ""),
        },
        {
            f"a step of 4 convolutions: --workers {count}, a core each": partial(
                ours, run, "heavy", f"--workers {count} --cpu 1", OWN_CORE
            )
            for count in (2, 1)
        },
    ]
    for ways in pairs:
        first, second = alternate(ways, ROUNDS, "ms")
        compare("the second, as a share of the first", second, first)
    reporting(run)


if __name__ == "__main__":
    with empty_home(), kernel() as notebook:
        main(notebook)
