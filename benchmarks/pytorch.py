"""An unchanged PyTorch loop beside DistributedDataParallel, and its start beside Ray Train's.

`make bench` runs it in `.venv/backends`. `pytorch.py [step] [start] [--rounds N]` measures only
one part. Each worker has a core of its own.
"""

from __future__ import annotations

import inspect
import time
from functools import partial
from pathlib import Path
from typing import Any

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
from peers import loops, steps

STEP = """%%pytorchjob --cpu 1 --out result {options}
use_one_core(mlt.replica().index)
result = seconds_a_step(residual_network())"""
# What two cores can do at best: each worker trains on half of the rows, and they exchange nothing.
NO_EXCHANGE = """%%pytorchjob --cpu 1 --out result --workers 2 --strategy none
use_one_core(mlt.replica().index)
result = seconds_a_step(residual_network(), mlt.replica().index, 2)"""
FIRST_LINE = """%%pytorchjob --workers 2
open(f"first-{mlt.replica().index}", "w").write(repr(time.time()))"""


def step(run: Kernel, rounds: int) -> None:
    parts: list[Any] = [steps.use_one_core, loops.Block, loops.residual_network]
    run("import os, torch\nfrom torch import nn\nfrom typing import Any")
    run("\n".join(inspect.getsource(each) for each in [*parts, loops.seconds_a_step]))

    def ours(options: str) -> float:
        return float(run(STEP.format(options=options)))

    ways: Ways = {
        "ours, one worker": partial(ours, "--workers 1"),
        "ours, two workers": partial(ours, "--workers 2"),
        "DistributedDataParallel, normalizing the whole batch": partial(peer, "loops", "sync"),
        "ours, --batch-norm per-worker": partial(ours, "--workers 2 --batch-norm per-worker"),
        "DistributedDataParallel, normalizing per worker": partial(peer, "loops", "per-worker"),
        "two workers that exchange nothing": lambda: float(run(NO_EXCHANGE)),
    }
    alone, synced, their_synced, apart, their_apart, floor = alternate(ways, rounds, "ms")
    compare("two workers, as a share of DistributedDataParallel (target 1.1)", synced, their_synced)
    compare("the same, normalizing per worker (target 1.1)", apart, their_apart)
    compare("two workers, as a share of one (target 0.7)", synced, alone)
    compare("two workers that exchange nothing, as a share of one", floor, alone)


def first_line(run: Kernel) -> float:
    """From sending the cell until the later of the two workers runs its first line."""
    began = time.time()
    run(FIRST_LINE)
    return max(float(Path(f"first-{index}").read_text()) for index in (0, 1)) - began


def start(run: Kernel, rounds: int) -> None:
    first_line(run)  # which starts the warm server
    ways: Ways = {
        "to the first line: Ray Train's TorchTrainer, 2 workers": partial(
            peer, "starts", "ray-torch", packages="../peers"
        ),
        "to the first line: ours, 2 workers, warm": partial(first_line, run),
    }
    theirs, ours = alternate(ways, rounds)
    compare("ours, as a share of Ray's (target 0.1)", ours, theirs)


def main() -> None:
    parts = {"step": step, "start": start}
    names, rounds = chosen_parts(list(parts))
    with empty_home(), kernel() as run:
        run(SETUP)
        for name in names:
            parts[name](run, rounds)


if __name__ == "__main__":
    main()
