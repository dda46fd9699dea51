"""Ten times the points, log lines, trials and runs; and a flood of output. `make bench`."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from measuring import compare, empty_home, report
from support.lab import Jupyter
from support.processes import processes_with
from support.waiting import until

import jupyter_mltrain as mlt

ROUNDS = 3
POINTS = "import jupyter_mltrain as mlt\nfor n in range({}): mlt.log(loss=n)"
LINES = "for n in range({}): print('This is line', n)"
FLOOD = """import os, time
junk = os.urandom(99_999) + b"\\n"
for _ in range({}): os.write(1, junk); time.sleep(0.05)"""

# Seconds; and the peak megabytes of the recorder and the server.
Figures = tuple[float, float, float]


def peak(pid: int) -> float:
    """Zero once it has ended."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
    return 0


def followed(start: Callable[[], Any]) -> Figures:
    """From the call until a new server, which is asked as often as a page is told, has its end."""
    with Jupyter(Path.cwd()) as jupyter:
        began, run, recorded = time.time(), start(), 0.0
        recorder: psutil.Process = until(lambda: processes_with("recorder.process", run.name))[-1]
        while (status := jupyter.call("GET", f"runs/{run.name}")[1]["status"]) != "Succeeded":
            assert status in ("Pending", "Running"), run.findings
            recorded = max(recorded, peak(recorder.pid))
            time.sleep(0.1)
        figures = time.time() - began, recorded, peak(jupyter.process.pid)
    run.delete()
    return figures


def listed(count: int) -> Figures:
    """By a server that has not read them."""
    source = mlt.tfjob("pass", "one").wait().folder
    copies = [shutil.copytree(source, source.with_name(f"one-{n:04}")) for n in range(count)]
    with Jupyter(Path.cwd()) as jupyter:
        began = time.time()
        assert len(jupyter.call("GET", "runs")[1]["runs"]) > count
        figures = time.time() - began, 0, peak(jupyter.process.pid)
    for folder in copies:
        shutil.rmtree(folder)
    return figures


def job(code: str) -> Callable[[int], Figures]:
    return lambda count: followed(lambda: mlt.tfjob(code.format(count)))


def trials(count: int) -> Figures:
    options = {"minimize": "x", "params": {"x": "0.0..1.0"}, "trials": count, "parallel": 2}
    return followed(lambda: mlt.experiment("print(x)", None, **options))


def tenfold(what: str, measure: Callable[[int], Figures], few: int) -> None:
    rounds = [(measure(few), measure(10 * few)) for _ in range(ROUNDS)]
    medians = []
    for count, results in zip((few, 10 * few), zip(*rounds, strict=True), strict=True):
        seconds, recorder, server = zip(*results, strict=True)
        medians.append(report(f"{count:,} {what}", list(seconds)))
        print(f"  peak memory: recorder {max(recorder):.0f} MB, server {max(server):.0f} MB")
    compare("times as long", medians[1], medians[0])


if __name__ == "__main__":
    with empty_home():
        trials(2)
        mlt.tfjob("pass").wait()
        tenfold("points", job(POINTS), 100_000)
        tenfold("log lines", job(LINES), 200_000)
        tenfold("trials", trials, 200)
        tenfold("runs", listed, 500)
        tenfold("times 100 kB of junk, at 120 MB a minute", job(FLOOD), 60)
