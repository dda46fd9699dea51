"""Searches beside Ray Tune, Optuna and bare processes, and 5,000 trials. `make bench`."""

from __future__ import annotations

import inspect
import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
from measuring import (
    SETUP,
    Kernel,
    Ways,
    alternate,
    compare,
    empty_home,
    kernel,
    peer,
    report,
    timed,
)
from peers.searches import RATES, keras_trial
from playwright.sync_api import expect
from support.lab import Jupyter, Lab, chromium
from support.processes import processes_with
from support.waiting import until

import jupyter_mltrain as mlt
from jupyter_mltrain.records.folder import EventReader, RunFolder
from jupyter_mltrain.runtime import events

ROUNDS, MANY = 3, 5000
EMPTY = "lr = 0\nval_loss = lr"
KERAS_SETUP = f"rates = {RATES}\n{inspect.getsource(keras_trial)}"
# The event with which each part of a trial begins.
PHASES = {
    events.ProcessLaunched: "forking the supervisor",
    events.SupervisorStarted: "forking the worker",
    events.ReplicaChanged: "restoring, running and storing",
    events.Scored: "ending both processes",
    events.RunEnded: "choosing and storing the next trial",
}
FRAMES = """async (frame) => {
  const times = [];
  for (let step = 0; step < 120; step++) {
    const start = performance.now();
    frame.scrollTop += 400;
    await new Promise(requestAnimationFrame);
    times.push((performance.now() - start) / 1000);
  }
  return times;
}"""
UNTIL_PAINTED = """async (button) => {
  const start = performance.now();
  button.click();
  await new Promise(requestAnimationFrame);
  await new Promise(setTimeout);
  return (performance.now() - start) / 1000;
}"""


def keras_cell(run: Kernel, *, warm: bool) -> float:
    if not warm:
        run("%mltrain clean --all")
    options = "--minimize val_loss --param lr={rates} --algorithm grid --parallel 2"
    return timed(run, f"%%experiment {options}\nval_loss = keras_trial(lr)['val_loss']")


def first_search() -> float:
    """In a new kernel with no warm server, straight after the cell that imports Keras."""
    with kernel() as run:
        run(f"{SETUP}\n%mltrain clean --all\n{KERAS_SETUP}")
        run("import keras")
        return keras_cell(run, warm=True)


def empty_cell(run: Kernel, parallel: int, count: int) -> float:
    options = f"--minimize val_loss --param lr=0.0..1.0 --trials {count} --parallel {parallel}"
    return timed(run, f"%%experiment {options}\n{EMPTY}")


def bare_python(count: int = 100) -> float:
    began = time.time()
    for _ in range(count):
        subprocess.run([sys.executable, "-c", "pass"], check=True)
    return (time.time() - began) / count


def each_further(measure: Callable[[int], float], few: int, more: int) -> float:
    """What a trial costs, without what starting costs."""
    return (measure(more) - measure(few)) / (more - few)


def beside_peers(run: Kernel) -> None:
    run(f"{SETUP}\n{KERAS_SETUP}")
    theirs = partial(peer, "searches")
    ways: Ways = {
        "16 Keras trials: Ray Tune, defaults": partial(theirs, "ray", "keras", 0),
        "16 Keras trials: Ray Tune, reuse_actors": partial(theirs, "ray-reused", "keras", 0),
        "16 Keras trials: Optuna, two threads": partial(theirs, "optuna", "keras", 0),
        "16 Keras trials: two reused bare processes": partial(theirs, "bare", "keras", 0),
        "16 Keras trials: ours, a notebook's first": first_search,
        "16 Keras trials: ours, cold": partial(keras_cell, run, warm=False),
        "16 Keras trials: ours, warm": partial(keras_cell, run, warm=True),
    }
    *others, first, cold, warm = alternate(ways, ROUNDS)
    compare("a notebook's first, as a share of those four", first, *others)
    compare("cold, as a share of those four", cold, *others)
    compare("warm, as a share of those four", warm, *others)
    empty_cell(run, 1, 2)
    empties = {
        "Ray Tune": (partial(theirs, "ray", "empty"), 2, 12),
        "Ray Tune, reuse_actors": (partial(theirs, "ray-reused", "empty"), 10, 310),
        "ours": (partial(empty_cell, run, 2), 10, 310),
        "ours, one at a time": (partial(empty_cell, run, 1), 10, 310),
    }
    ways = {f"empty trial: {title}": partial(each_further, *how) for title, how in empties.items()}
    ways["a bare `python -c pass`"] = bare_python
    *_, one_at_a_time, bare = alternate(ways, ROUNDS, "ms")
    compare("one at a time, as a share of a bare Python (target 1.5)", one_at_a_time, bare)


def profile_of_a_trial() -> None:
    """Report where an empty trial's time goes, by the times of its events."""
    params = {"lr": "0.0..1.0"}
    run = mlt.experiment(EMPTY, minimize="val_loss", params=params, trials=200, parallel=1).wait()
    times = []
    for number in range(1, 201):
        folder = RunFolder(run.folder / f"trials/{run.name}-{number}")
        logged = list(EventReader(folder, folder.read_record()).read_new())
        times += [next(each.time for each in logged if isinstance(each, kind)) for kind in PHASES]
    seconds = [later - earlier for earlier, later in itertools.pairwise(times)]
    for position, title in enumerate(PHASES.values()):
        report(f"empty trial: {title}", seconds[position :: len(PHASES)], "ms")


def many_trials() -> str:
    code = "x = y = 0\nfor step in range(1, 6): print('val_loss', '=', x * x + y + 1 / step)"
    params = {"x": "-1.0..1.0", "y": "0.0..1.0"}
    run = mlt.experiment(code, "many", minimize="val_loss", params=params, trials=MANY + 50)
    recorder = until(lambda: processes_with("recorder.process", run.name))[0]

    def processor_time_at(count: int) -> float:
        while not (run.folder / f"trials/{run.name}-{count}").exists():
            time.sleep(0.01)
        return float(sum(psutil.Process(recorder.pid).cpu_times()[:2]))

    for first in (500, MANY - 500):
        before = processor_time_at(first)
        cost = (processor_time_at(first + 500) - before) / 500
        print(f"recorder's processor time a trial, 500 from {first}: {cost * 1000:.1f} ms")
    return str(run.wait().name)


def long_table(name: str) -> None:
    with Jupyter(Path.cwd()) as jupyter, chromium() as browser:
        lab = Lab(browser, jupyter).open()
        lab.command("mltrain:open", name=name)
        table = lab.main.get_by_role("table", name="Trials")
        expect(table).to_have_attribute("aria-rowcount", str(MANY + 51))
        lab.main.locator(".js-plotly-plot").wait_for()
        report("a frame while scrolling", lab.main.locator(".mlt-trials").evaluate(FRAMES), "ms")
        heading = table.get_by_role("button", name="x", exact=True)
        times = []
        for _ in range(9):
            time.sleep(1)
            times.append(heading.evaluate(UNTIL_PAINTED))
        report("sorting, to the painted table", times, "ms")


if __name__ == "__main__":
    with empty_home(), kernel() as notebook:
        beside_peers(notebook)
        profile_of_a_trial()
        long_table(many_trials())
