"""Listing, filtering and sorting 5,000 runs. `make bench`."""

from __future__ import annotations

import shutil
import tempfile
import time
import urllib.parse
from collections.abc import Callable

from measuring import empty_home, report
from support.commands import mltrain
from support.lab import Jupyter

import jupyter_mltrain as mlt

RUNS = 5000
ROUNDS = 5
FILTER = "succeeded tag=nightly 0.001<lr<0.1 auc>0.5 age<7d"


def train(lr: float = 0.01, units: int = 64, dropout: float = 0.1, optimizer: str = "adam") -> None:
    for epoch in range(1, 21):
        mlt.log(loss=1 / epoch, val_loss=2 / epoch, auc=1 - lr, recall=1 - dropout)


def timed(what: str, action: Callable[[], object], rounds: int = ROUNDS) -> None:
    seconds = []
    for _ in range(rounds):
        began = time.time()
        action()
        seconds.append(time.time() - began)
    report(what, seconds)


if __name__ == "__main__":
    with empty_home():
        source = mlt.tfjob(train, "one", tag="nightly", framework="none").wait().folder
        timed("`mltrain list` of one run", lambda: mltrain("list"))
        for number in range(RUNS - 1):
            shutil.copytree(source, source.with_name(f"one-{number:04}"))
        chosen = ("list", "--filter", FILTER, "--sort", "auc")
        assert len(mltrain(*chosen).stdout.splitlines()) == 1 + RUNS
        timed(f"`mltrain list` of {RUNS:,} runs", lambda: mltrain("list"))
        timed("  filtered by five terms, which all pass, and sorted", lambda: mltrain(*chosen))
        timed("  the same as JSON", lambda: mltrain(*chosen, "--json"))
        timed("`mlt.runs_dataframe` with that filter", lambda: mlt.runs_dataframe(filter=FILTER))
        with tempfile.TemporaryDirectory() as root, Jupyter(root) as server:
            query = urllib.parse.urlencode({"filter": FILTER, "sort": "auc"})
            assert server.call("GET", f"table?{query}")[1]["count"] == RUNS
            timed("A page of the table of runs", lambda: server.call("GET", "table"))
            timed("  filtered and sorted", lambda: server.call("GET", f"table?{query}"))
        for summary in source.parent.glob("*/summary.json"):
            summary.unlink()
        timed("The first list of runs that 0.1.0 stored", lambda: mltrain("list"), rounds=1)
