"""Faults at random moments, and what must hold after them. See docs/faults.md.

SOAK_SEED chooses the workloads, the faults and the pauses; the machine's timing does the rest.
"""

import collections
import contextlib
import itertools
import json
import os
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import websocket

import jupyter_mltrain as mlt
from support.kernels import Notebook
from support.lab import Jupyter
from support.processes import is_alive, processes_with
from support.waiting import PATIENCE, until

MOST_IN_A_ROUND = 5
# Each process marks its lines, so that a line that is lost or doubled shows.
COUNT = """
life = os.urandom(4).hex()
for step in range({steps}):
    print(life, step)
    mlt.log(count=step, step=step + 1)
    time.sleep(0.01)
"""


def faults_wanted(default):
    """`make soak` asks for more."""
    return int(os.environ.get("SOAK_FAULTS", default))


@dataclass
class Workload:
    cells: list  # the last starts the run
    steps: int
    parts: object  # from the run to its jobs
    outputs: dict
    may_fail = False

    def check(self, run, kills):
        parts, restarts = self.parts(run), 0
        for part in parts:
            assert part.status == "Succeeded", part.findings
            assert part.history["count"] == list(range(self.steps))
            restarts += max(self._lives(part.logs(replica.name)) for replica in part.replicas) - 1
        assert restarts <= kills, "Something has run twice."
        assert {name: run.outputs[name] for name in self.outputs} == self.outputs

    def _lives(self, log):
        """A process that is killed stops short. Otherwise, every line is there once."""
        lines = [line.split() for line in log.splitlines()]
        ours = [words for words in lines if len(words) == 2 and words[1].isdigit()]
        lives = [[int(n) for _, n in own] for _, own in itertools.groupby(ours, lambda w: w[0])]
        assert all(life == list(range(len(life))) for life in lives), log
        assert len(lives[-1]) == self.steps
        return len(lives)


class CutShort(Workload):
    """It has no retries, and is stopped if no fault has failed it. Then it is resumed."""

    may_fail = True

    def kept_epochs(self, run):
        saved = run.folder / "checkpoints/epochs"
        return int(saved.read_text()) if saved.exists() else 0

    def check(self, run, kills):
        assert run.status in ("Failed", "Stopped"), run.findings
        assert kills or run.status == "Stopped", run.findings
        # A process can be killed between reporting an epoch and saving it.
        assert len(run.history.get("count", [])) - self.kept_epochs(run) in (0, 1)

    def check_resumed(self, run):
        assert run.history["count"] == list(range(self.steps))
        assert {name: run.outputs[name] for name in self.outputs} == self.outputs


def loop_without_retries(epochs, options=""):
    cell = f"""%%tfjob NAME --workers 2 {options}
pause = 0.5
saved = mlt.checkpoint_dir() / "epochs"
done = int(saved.read_text()) if saved.exists() else 0
while done < {epochs} and mlt.replica().is_chief:
    time.sleep(pause)
    mlt.log(count=done, step=done + 1)
    done += 1
    saved.with_suffix(".new").write_text(str(done))
    saved.with_suffix(".new").replace(saved)
time.sleep(1000 * pause)
"""
    return CutShort([cell], epochs, None, {"done": epochs})


def job(steps, options=""):
    cell = f"%%tfjob NAME --workers 2 --retries 9 {options}{COUNT.format(steps=steps)}last = step"
    return Workload([cell], steps, lambda run: [run], {"last": steps - 1})


def search(steps, trials, options=""):
    def each_point_once(run):
        found = sorted((trial.params["n"], trial.value) for trial in run.trials)
        assert found == [(n, n * n) for n in range(1, trials + 1)]
        return run.trials

    line = f"--maximize square --param n=1..{trials} --algorithm grid --parallel 2 --retries 9"
    cell = f"%%experiment NAME {line} {options}{COUNT.format(steps=steps)}square = n * n"
    return Workload([cell], steps, each_point_once, {"n": trials, "square": trials**2})


def pipeline(steps, options=""):
    def step(name, code):
        count = COUNT.format(steps=steps).replace("\n", "\n    ")
        return f"%%step {name} --retries 9\ndef count_{name}():{count}\ncount_{name}()\n{code}"

    cells = [step("a", "x = 2"), step("b", "y = x * 3"), step("c", "z = x * 5")]
    start = f"%pipeline NAME --no-cache {options}"
    outputs = {"x": 2, "y": 6, "z": 10}
    return Workload([*cells, start], steps, lambda run: [run.steps[n] for n in "abc"], outputs)


@contextlib.contextmanager
def small_disk(path):
    """Whether the folder could be given one, which takes root."""
    path.mkdir(exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=128m,mode=700", "tmpfs", path]
    is_mounted = subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", path], check=True)


@contextlib.contextmanager
def full(folder):
    with (folder / "filler").open("wb", buffering=0) as filler:
        (folder / "filler").unlink()
        with contextlib.suppress(OSError):
            while True:
                filler.write(bytes(1 << 20))
        yield


class Soak:
    """Two kernels and a panel follow each run. A fault says whether it has found its target."""

    def __init__(self, stack):
        self.home, self.seed = Path(os.environ["MLTRAIN_HOME"]), os.environ.get("SOAK_SEED", "0")
        self.random, self.struck = random.Random(self.seed), collections.Counter()
        self.faults = [self.kill_a_kernel, self.kill_the_recorder, self.kill_the_jupyter_server]
        self.faults += [self.kill_a_worker, self.kill_the_chief, self.truncate_the_events]
        self.faults += [self.fill_the_disk] * stack.enter_context(small_disk(self.home))
        self._stack, self._server = stack, stack.enter_context(Jupyter(Path.cwd()))
        self._kernels = [self._new_kernel(), self._new_kernel()]

    def go(self, workloads, faults, pause):
        """Each workload has a round, and more until there have been that many faults."""
        slowest = 0
        deck = self._shuffled()
        for number, workload in enumerate(itertools.cycle(workloads)):
            if number >= len(workloads) and self.struck.total() >= faults:
                break
            self._start(workload, f"round{number}")
            for _ in range(MOST_IN_A_ROUND):
                time.sleep(self.random.uniform(0, pause))
                if not self.run.status.is_final and (fault := next(deck))():
                    print(self.run.name, fault.__name__, flush=True)
                    self.struck[fault.__name__] += 1
            last_fault = time.monotonic()
            if workload.may_fail:
                until(lambda: self.run.history or self.run.status.is_final)
                with contextlib.suppress(mlt.Error):  # the cluster may still seem out of reach
                    self.run.stop()
                until(lambda: self.run.status.is_final)
            else:
                self.run.wait(PATIENCE)
            slowest = max(slowest, time.monotonic() - last_fault)
            self._check(workload)
        print(f"Seed {self.seed}: {self.struck.total()} faults in {number} runs, {self.struck}.")
        print(f"The slowest ended {slowest:.0f} s after its last fault.")

    def kill(self, replica, part):
        raise NotImplementedError

    def leftovers(self):
        raise NotImplementedError

    def kill_a_kernel(self):
        which = self.random.randrange(2)
        self._kernels[which].manager.provisioner.process.kill()
        self._kernels[which] = self._new_kernel()
        self._requests[which] = self._kernels[which].start(f"%mltrain attach {self.run.name}")
        return True

    def kill_the_jupyter_server(self):
        self._server.process.kill()
        self._server.process.wait()
        self._server.__enter__()
        self._open_the_panel()
        return True

    def kill_the_recorder(self):
        return end(self._recorders())

    def kill_a_worker(self):
        return self.strike_a_replica(self.kill, -1)

    def kill_the_chief(self):
        return self.strike_a_replica(self.kill, 0)

    def strike_a_replica(self, strike, index):
        run = self.run
        parts = getattr(run, "trials", None) or [*getattr(run, "steps", {}).values()] or [run]
        running = [part for part in parts if part.status == "Running"]
        part = running and self.random.choice(running)
        is_struck = bool(part and part.replicas[index].pids and strike(part.replicas[index], part))
        self.kills += is_struck
        return is_struck

    def truncate_the_events(self):
        """Under the recorder's hands, or as it dies."""
        events, is_cut = self.run.folder / "events.jsonl", False
        for recorder in self._recorders()[:1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                recorder.suspend()
                if is_cut := b'"verdict"' not in (content := events.read_bytes()):
                    os.truncate(events, int(len(content) * self.random.random() ** 0.5))
                self.random.choice([recorder.resume, recorder.kill])()
        return is_cut

    def fill_the_disk(self):
        with full(self.home):
            time.sleep(self.random.uniform(0.2, 2))
        return True

    def _shuffled(self):
        while True:
            yield from self.random.sample(self.faults, len(self.faults))

    def _recorders(self):
        return processes_with("recorder.process", str(self.home), self.run.name)

    def _new_kernel(self):
        kernel = self._stack.enter_context(Notebook())
        kernel.run("%load_ext jupyter_mltrain")
        return kernel

    def _start(self, workload, name):
        *declarations, start = workload.cells
        for kernel in self._kernels:
            kernel.run("%reset -f\nimport os, time, jupyter_mltrain as mlt")
        first, second = self._kernels
        for cell in declarations:
            first.run(cell)
        self._requests, self.kills = [first.start(start.replace("NAME", name))], 0
        [submitted] = until(lambda: list(self.home.glob(f"runs/{name}-*/submitted")))
        self.run = mlt.get(submitted.parent.name)
        self._requests.append(second.start(f"%mltrain attach {self.run.name}"))
        self._open_the_panel()

    def _open_the_panel(self):
        url = f"ws{self._server.url.removeprefix('http')}mltrain/api/v1/watch"
        panel = websocket.create_connection(url, header=self._server.login)
        self._stack.callback(panel.shutdown)
        panel.send(json.dumps({"runs": [self.run.name], "list": True}))
        self._panel = panel

    def _check(self, workload):
        name = self.run.name
        for run in (self.run, mlt.get(name)):  # as it was followed, and as it is stored
            workload.check(run, self.kills)
        for kernel, request in zip(self._kernels, self._requests, strict=True):
            assert bool(kernel.finish(request).error) == workload.may_fail
            if not workload.may_fail:
                variables = ", ".join([*workload.outputs, ""])
                assert kernel.value(variables) == (*workload.outputs.values(),)
        assert self._server.call("GET", f"runs/{name}")[1]["status"] == self.run.status
        self._panel.shutdown()
        if workload.may_fail:
            workload.check_resumed(self.run.resume(pause=0).wait(PATIENCE))
        until(lambda: not self._recorders())
        until(lambda: not self.leftovers())


def end(processes):
    """Whether there was one."""
    living = [process for process in processes if is_alive(process.pid)]
    for process in living:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return bool(living)
