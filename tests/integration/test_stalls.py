"""Stalls, stacks, and what a replica uses."""

import functools
import json
import os
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
from support.commands import mltrain
from support.files import write
from support.kernels import Notebook
from support.runs import codes
from support.stalls import FILLS_MEMORY, HANGS, HOLDS_UP_A_FIT, assert_names_both_hangs, finding
from support.waiting import gate, until

import jupyter_mltrain as mlt
from jupyter_mltrain.runtime.supervision import stack_requests


def detached(notebook, line, code, magic="tfjob"):
    notebook.run(f"%%{magic} {line} --detach --as run\n{code}")
    return mlt.get(notebook.value("run.name"))


def logged(run, kind):
    lines = (run.folder / "events.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["type"] == kind]


def test_a_stall_names_its_lines_and_goes_away(notebook):
    notebook.run("pipe, go = 'pipe', 'go'")
    run = detached(notebook, "--framework none --workers 2 --stall-after 1s", HANGS)

    assert_names_both_hangs(run)
    printed = notebook.run(f"%mltrain stack {run.name} -r worker-1").stdout
    assert printed.startswith("── worker-1\n")
    assert "Cell In[" in printed
    assert "worker-0" not in printed
    assert "did you mean" in notebook.fail(f"%mltrain stack {run.name} -r worker1").lower()
    refusal = stack_requests.ask(run.folder / "engine", "worker-0", "another run's token")
    assert refusal == "The request does not have this run's token."

    Path("pipe").write_text("x")
    until(lambda: "stalled" not in codes(run))
    Path("go").touch()
    assert codes(run.wait()) == []
    assert "no-stacks" in notebook.fail("run.stacks()")


def test_stacks_have_every_thread_and_no_secret(notebook):
    notebook.run("""
        import threading
        api_token = "hunter2-hunter2"
        def load(lock):
            lock.acquire(api_token == "hunter2-hunter2")
    """)
    code = "lock = threading.Lock(); lock.acquire()\n"
    code += "loader = threading.Thread(target=load, args=[lock], name='loader')\n"
    code += "loader.start()\nloader.join()"
    run = detached(notebook, "--framework none --stall-after 1s", code)

    message = finding(run, "stalled", "line 5: `loader.join()`", "in another thread").message
    (stacks,) = json.loads(mltrain("stack", run.name, "--json").stdout).values()
    assert "line 4: `lock.acquire(" in message
    assert "Thread loader" in stacks
    assert "hunter2" not in message + stacks

    os.kill(run.replicas[0].pids[0], signal.SIGSTOP)
    assert "stopped by a signal" in until(lambda: run.stacks()["worker-0"].partition("Its ")[2])
    os.kill(run.replicas[0].pids[0], signal.SIGCONT)
    until(lambda: "loader" in run.stacks()["worker-0"])
    run.stop()
    assert "stalled" in codes(run)  # it says why the run was stopped


def test_slow_work_is_no_stall(plain_python):
    os.mkfifo("pipe")
    compiler = "import os\nwhile not os.path.exists('go'): sum(range(10**5))"
    server = socket.create_server(("127.0.0.1", 0))
    slow = {
        "compile": f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {compiler!r}])",
        "pipe": "open('pipe', 'rb').read()",
        "download": f"import socket\nsource = socket.create_connection({server.getsockname()})\n"
        "while source.recv(1): pass\ndel source",
    }

    def trickle(opened):
        with opened() as target:
            while not Path("go").exists():
                target.write(b"x")
                time.sleep(0.1)

    for opened in (
        functools.partial(Path("pipe").open, "wb", 0),
        lambda: server.accept()[0].makefile("wb", 0),
    ):
        threading.Thread(target=trickle, args=[opened], daemon=True).start()
    runs = [mlt.tfjob(code, name, stall_after=2) for name, code in slow.items()]
    until(lambda: all(run.status == "Running" for run in runs))
    idle = mlt.tfjob(gate(), stall_after=3)  # it starts last, and is given longer

    finding(idle, "stalled")
    Path("go").touch()
    server.close()
    assert [logged(run.wait(), "stall") for run in runs] == [[], [], []]
    assert len(logged(idle.wait(), "usage")) <= 3


def test_the_worker_that_holds_up_a_fit_is_blamed_and_nan_is_seen_at_once(notebook):
    run = detached(notebook, "--workers 2 --stall-after 3s --out model", HOLDS_UP_A_FIT)

    stall = finding(run, "stalled", "line 6: `while not")
    assert "worker-1 waits at" in stall.message
    assert stall.message.endswith("worker-0 waits only for it.")
    assert finding(run, "loss-not-finite").message == "`loss` became NaN in epoch 1."
    assert run.history == {}
    Path("go").touch()
    assert codes(run.wait()) == ["loss-not-finite"]


def test_trials_and_steps_report_their_stalls_and_stacks(notebook):
    notebook.run("k = 0")
    notebook.run(f"%%step prepare --framework none --stall-after 1s\n{gate()}done = 1")
    notebook.run("%pipeline --detach --as flow")
    pipeline = mlt.get(notebook.value("flow.name"))
    line = "--framework none --stall-after 1s --param k=1,2 --parallel 2 --minimize loss"
    search = detached(notebook, line, f"{gate()}loss = k", magic="experiment")

    finding(pipeline, "stalled", "In `prepare`", "line 2: `while not")
    finding(search, "stalled", "Trial ", "line 2: `while not")
    assert "line 2" in pipeline.stacks()[f"{pipeline.name}-prepare worker-0"]
    until(lambda: list(search.stacks()) == [f"{search.name}-{n} worker-0" for n in (1, 2)])
    Path("go").touch()
    assert "stalled" not in codes(search.wait()) + codes(pipeline.wait())


def test_memory_is_shown_against_its_limit_and_warned_of(notebook):
    notebook.run("megabytes, go = 430, 'go'")
    run = detached(notebook, "--framework none --memory 500Mi --cpu 1 --out go", FILLS_MEMORY)

    assert "of its 500 MiB" in finding(run, "memory-near-limit").message
    usage = until(lambda: (now := run.replicas[0].usage) and now.memory >= 430 << 20 and now)
    assert (usage.memory_limit, usage.core_limit) == (500 << 20, 1)
    assert "of 1 core · Memory 4" in run._repr_html_()
    shown = json.loads(mltrain("show", run.name, "--json").stdout)
    assert shown["replicas"][0]["usage"]["memory_limit"] == 500 << 20
    Path("go").touch()
    assert sorted(codes(run.wait())) == ["loss-not-finite", "memory-near-limit"]
    assert finding(run, "loss-not-finite").message == "`loss` became NaN at step 2."
    assert "Peak memory 4" in run._repr_html_()


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    """A stand-in for the driver, with two GPUs. Gives a function that sets their load."""
    script = f"""\
        #!/bin/sh
        case "$*" in
            *--loop*) while cat {tmp_path}/load; do sleep 0.2; done;;
            *) printf 'GPU 0\\nGPU 1\\n';;
        esac
    """
    write("bin/nvidia-smi", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def set_load(*percents):
        rows = [f"{n}, GPU-{n}, Stand-in, {each}, 1, 2\n" for n, each in enumerate(percents)]
        write("load.new", "".join(rows)).replace("load")

    return set_load


def test_an_idle_gpu_is_a_finding_until_it_is_used(gpus, plain_python):
    gpus(90, 0)
    with Notebook() as notebook:
        notebook.run("%load_ext jupyter_mltrain")
        run = detached(notebook, "--gpus 2 --stall-after 1s", gate())

    assert "1 of its 2 GPUs idle" in finding(run, "gpu-idle").message
    gpus(90, 90)
    until(lambda: "gpu-idle" not in codes(run))
    assert logged(run, "stall") == []  # a GPU was at work all along
    Path("go").touch()

    # The kernel has gone by now.
    assert f"%mltrain attach {run.name}" in finding(run.wait(), "not-attached").hint


@pytest.mark.thorough
def test_a_worker_whose_gpu_spins_counts_as_waiting_for_an_idle_one(gpus, plain_python):
    gpus(100, 100)
    run = mlt.tfjob(gate(), workers=2, gpus=1, stall_after=1)
    until(lambda: all(replica.usage for replica in run.replicas))
    gpus(100, 0)

    assert "worker-1 waits at" in finding(run, "stalled", "worker-0 waits only for it").message
    gpus(100, 100)
    until(lambda: "stalled" not in codes(run))
    run.stop()


def test_a_run_that_outlives_its_kernel_says_how_to_attach(notebook):
    with Notebook() as doomed:
        doomed.run("%load_ext jupyter_mltrain")
        doomed.start(
            f"%%tfjob orphan --framework none\nopen('up', 'w').close()\n{gate()}answer = 42"
        )
        until(lambda: Path("up").exists() and list(mlt.get("orphan").folder.glob("kernel.lock")))
    run = mlt.get("orphan")
    assert codes(run) == []
    Path("go").touch()

    assert codes(run.wait()) == ["not-attached"]
    assert f"%mltrain attach {run.name}" in mltrain("show", "orphan").stdout
    attached = notebook.run("%mltrain attach orphan")
    assert notebook.value("answer") == 42
    assert "not-attached" not in str(attached.displays)
    assert codes(run) == []
