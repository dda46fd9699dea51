"""Pipelines beside `kfp.local`, a rerun that is all reuse, and a large graph. `make bench`."""

from __future__ import annotations

import time
from pathlib import Path

from measuring import SETUP, Kernel, alternate, empty_home, kernel, peer, report, timed
from support.lab import Jupyter, Lab, chromium

import jupyter_mltrain as mlt

ROUNDS, NODES = 7, 500
CHAIN = ["%%step s0\nx0 = 0", *(f"%%step s{n}\nx{n} = x{n - 1}" for n in range(1, 5))]
UNTIL_DRAWN = """async ([name, count]) => {
  const start = performance.now();
  void jupyterapp.commands.execute("mltrain:open", { name });
  while (document.querySelectorAll(".mlt-node").length < count) {
    await new Promise(requestAnimationFrame);
  }
  await new Promise(requestAnimationFrame);
  await new Promise(setTimeout);
  return (performance.now() - start) / 1000;
}"""


def bytes_read(run: Kernel) -> int:
    """By the kernel, which is the only process of a rerun."""
    return int(run("result = __import__('psutil').Process().io_counters().read_chars"))


def chains(run: Kernel) -> None:
    for cell in (SETUP, *CHAIN, "%pipeline"):
        run(cell)
    ways = {
        "5 empty steps: kfp.local": lambda: peer("chain", packages="kubeflow-peers"),
        "5 empty steps: ours, warm": lambda: timed(run, "%pipeline --no-cache"),
    }
    alternate(ways, ROUNDS, "ms")
    run("%%step s0\nimport numpy\nx0 = numpy.ones(10**9, 'uint8')")
    run("%pipeline")
    before = bytes_read(run)
    report("the same with 1 GB, all reused", [timed(run, "%pipeline") for _ in range(ROUNDS)], "ms")
    print(f"  read by each: {(bytes_read(run) - before) / ROUNDS / 1e6:.2f} MB")


def large_graph() -> None:
    """Rows of 20, in which each step reads from two of the row above."""
    reads = [f"x{n - 20} + x{n - 20 + (n * 7) % 20 - n % 20}" for n in range(20, NODES)]
    sources = [f"x{n} = {value}" for n, value in enumerate(["0"] * 20 + reads)]
    start = time.time()
    run = mlt.pipeline([mlt.step(code, f"step {n}") for n, code in enumerate(sources)], "large")
    submitted = time.time()
    report(f"{NODES} steps: submitting", [submitted - start])
    run.wait()
    report(f"{NODES} steps: running", [time.time() - submitted])
    times = []
    with chromium() as browser:
        for _ in range(3):
            with Jupyter(Path.cwd()) as jupyter:  # a server that has not read it
                lab = Lab(browser, jupyter).open()
                time.sleep(3)  # it loads plotly.js
                times.append(lab.page.evaluate(UNTIL_DRAWN, [run.name, NODES]))
                lab.context.close()
    report(f"opening a graph of {NODES} steps", times, "ms")


if __name__ == "__main__":
    with empty_home(), kernel() as notebook:
        chains(notebook)
        large_graph()
