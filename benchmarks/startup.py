"""Start-up and data figures, each beside its floor in the same run. `make bench` runs this."""

from __future__ import annotations

import ast
import contextlib
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jupyter_client.manager import start_new_kernel

ROUNDS = 5
GIGABYTE = 10**9
FIRST_LINE = """%%tfjob --workers 2
open(f"first-{mlt.replica().index}", "w").write(repr(time.time()))"""
SETUP = "%load_ext jupyter_mltrain\nimport time, jupyter_mltrain as mlt"

Kernel = Callable[[str], Any]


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


def bare_import() -> float:
    code = "import time; t = time.time(); import tensorflow; print(time.time() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.DEVNULL))


def first_line(run: Kernel) -> float:
    """From sending the cell until the later of the two workers runs its first line."""
    start = time.time()
    run(FIRST_LINE)
    return max(float(Path(f"first-{index}").read_text()) for index in (0, 1)) - start


def startup() -> None:
    times: dict[str, list[float]] = {"load": [], "import": [], "cold": [], "warm": []}
    for _ in range(ROUNDS):
        times["import"].append(bare_import())
        with kernel() as run:
            load = "%load_ext jupyter_mltrain"
            times["load"].append(
                run(f"import time\nt = time.time()\n{load}\nresult = time.time() - t")
            )
            run(SETUP)
            times["cold"].append(first_line(run))
            times["warm"].append(first_line(run))
            run("%mltrain clean --all")
    floor = statistics.median(times["import"])
    for key, title in (
        ("load", "%load_ext jupyter_mltrain"),
        ("import", "bare `import tensorflow`"),
        ("warm", "cell to first line, 2 workers, warm"),
        ("cold", "cell to first line, 2 workers, cold"),
    ):
        middle, spread = statistics.median(times[key]), times[key]
        ratio = f"  {middle / floor:.2f} x the import" if key in ("warm", "cold") else ""
        print(f"{title:38} {middle:6.3f} s ({min(spread):.3f} to {max(spread):.3f}){ratio}")


def large_array(home: Path) -> None:
    peak = "import resource; result = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024"
    for title, array in (("contiguous", "whole[: len(whole) // 2]"), ("strided", "whole[::2]")):
        with kernel() as run:
            run(f"{SETUP}\nimport numpy\nwhole = numpy.arange({GIGABYTE // 4}.0)\nbig = {array}")
            first_line(run)
            before = run(peak)
            for attempt in ("first", "again"):
                stored, start = _size(home), time.time()
                run("%%tfjob --workers 2\ntotal = float(big.sum())")
                seconds, copies = time.time() - start, (run(peak) - before) / GIGABYTE
                print(
                    f"1 GB {title} array to 2 workers, {attempt}: {seconds:.1f} s, {copies:.2f} "
                    f"extra copies in the kernel, {(_size(home) - stored) / 1e6:.1f} MB stored"
                )
            run("%mltrain clean --all")


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main() -> None:
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, medians of {ROUNDS}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        home = Path(folder, "home")
        os.environ["MLTRAIN_HOME"] = str(home)
        startup()
        large_array(home)


if __name__ == "__main__":
    main()
