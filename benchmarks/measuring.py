"""What the benchmarks share: a real kernel, peers in a network of their own, rounds and reports."""

from __future__ import annotations

import argparse
import ast
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jupyter_client.manager import start_new_kernel
from support.commands import mltrain

SETUP = "%load_ext jupyter_mltrain\nimport time, jupyter_mltrain as mlt"

_ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up; exec "$@"']

Kernel = Callable[[str], Any]
Ways = dict[str, Callable[[], float]]


@contextlib.contextmanager
def empty_home() -> Iterator[Path]:
    """In an empty working folder."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        home = Path(folder, "home")
        os.environ["MLTRAIN_HOME"] = str(home)
        try:
            yield home
        finally:
            mltrain("clean")


@contextlib.contextmanager
def kernel() -> Iterator[Kernel]:
    """Runs a cell in a real kernel, and returns the notebook's `result` variable."""
    manager, client = start_new_kernel(stderr=subprocess.DEVNULL)

    def run(code: str) -> Any:
        reply = client.execute_interactive(
            code,
            user_expressions={"result": "globals().get('result')"},
            output_hook=lambda _: None,
        )["content"]
        if reply["status"] != "ok":
            raise RuntimeError("\n".join(reply["traceback"]))
        return ast.literal_eval(reply["user_expressions"]["result"]["data"]["text/plain"])

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def chosen_parts(names: list[str]) -> tuple[list[str], int]:
    """The parts that the command line names, or else all of them, and the number of rounds."""
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(names))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(names):
        parser.error(f"there is no part {', '.join(unknown)}; choose from {', '.join(names)}")
    return arguments.parts or names, arguments.rounds


def timed(run: Kernel, cell: str) -> float:
    start = time.time()
    run(cell)
    return time.time() - start


def peer(module: str, *arguments: object, packages: str = "peers") -> float:
    """The last number that a module of `peers` prints."""
    program = [sys.executable, "-m", f"peers.{module}", *arguments]
    found_in = f"{sys.prefix}/{packages}:{Path(__file__).parent}"
    variables = {"PYTHONPATH": found_in, "RAY_USAGE_STATS_ENABLED": "0"}
    variables["PATH"] = f"{sys.prefix}/bin:{os.environ['PATH']}"
    command = [*_ONLY_LOOPBACK, "-", *map(str, program)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return float(done.stdout.split()[-1])


def report(title: str, seconds: list[float], unit: str = "s") -> float:
    """Return the median."""
    scale = {"s": 1, "ms": 1000, "%": 100}[unit]
    middle, low, high = (scale * pick(seconds) for pick in (statistics.median, min, max))
    print(f"{title:62} {middle:8.2f} {unit} ({low:.2f} to {high:.2f})", flush=True)
    return middle


def alternate(ways: Ways, rounds: int, unit: str = "s") -> list[float]:
    """The median of each way."""
    results = [{title: measure() for title, measure in ways.items()} for _ in range(rounds)]
    return [report(title, [each[title] for each in results], unit) for title in ways]


def compare(title: str, ours: float, *others: float) -> None:
    print(f"  {title}:", *(f"{ours / other:.3f}" for other in others), flush=True)
