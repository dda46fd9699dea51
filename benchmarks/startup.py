"""Start-up and data figures, each beside its floor in the same run. `make bench` runs this."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from measuring import SETUP, Kernel, Ways, alternate, compare, empty_home, kernel, peer

ROUNDS = 3
GIGABYTE = 10**9
FIRST_LINE = """%%tfjob --workers 2
open(f"first-{mlt.replica().index}", "w").write(repr(time.time()))"""


def bare_import() -> float:
    code = "import time; t = time.time(); import tensorflow; print(time.time() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.DEVNULL))


def first_line(run: Kernel) -> float:
    """From sending the cell until the later of the two workers runs its first line."""
    start = time.time()
    run(FIRST_LINE)
    return max(float(Path(f"first-{index}").read_text()) for index in (0, 1)) - start


def loading() -> float:
    with kernel() as run:
        load = "%load_ext jupyter_mltrain"
        return float(run(f"import time\nt = time.time()\n{load}\nresult = time.time() - t"))


def startup(run: Kernel) -> None:
    def cold() -> float:
        run("%mltrain clean --all")
        return first_line(run)

    run(SETUP)
    alternate({"%load_ext jupyter_mltrain": loading}, ROUNDS, "ms")
    ways: Ways = {
        "bare `import tensorflow`": bare_import,
        "to the first line: Ray Train, 2 workers": partial(peer, "starts", "ray"),
        "to the first line: Kubeflow SDK, 1 process": partial(
            peer, "starts", "kubeflow", packages="kubeflow-peers"
        ),
        "to the first line: ours, 2 workers, cold": cold,
        "to the first line: ours, 2 workers, warm": partial(first_line, run),
    }
    *others, when_cold, when_warm = alternate(ways, ROUNDS)
    compare("cold, as a share of those three", when_cold, *others)
    compare("warm, as a share of those three", when_warm, *others)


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


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}")
    with empty_home() as folder:
        with kernel() as notebook:
            startup(notebook)
        large_array(folder)
