"""Runs outlive what started them, survive losses when asked to, and leave nothing behind."""

import os
import signal
import stat
from pathlib import Path

import psutil
import pytest
from support.commands import mltrain
from support.kernels import Notebook
from support.processes import is_alive, processes_with
from support.runs import DIGITS, codes
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

# Two fits, so that a restart has one to skip and one to resume. It dies at most once.
TRAIN_AND_DIE = """
import os, signal, jupyter_mltrain as mlt
class Die(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        print("epoch", epoch)
        if epoch == 3 and mlt.replica().name == victim and not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getppid() if whole_replica else os.getpid(), signal.SIGKILL)
    def on_epoch_end(self, epoch, logs=None):
        mlt.log(own=epoch)
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(10, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
first = model.fit(x, y, epochs=2).history
plateau = keras.callbacks.ReduceLROnPlateau("loss", min_delta=9, patience=3)
second = model.fit(x, y, epochs=5, callbacks=[Die(), plateau]).history
weights = [w.tolist() for w in model.get_weights()]
"""


def running(code="", **options):
    run = mlt.tfjob(f"{code}\nprint('waiting')\n{gate()}print('done'); answer = 42", **options)
    until(lambda: run.logs().count("waiting") == len(run.replicas) or run.status.is_final)
    return run


def recorder_of(run):
    return until(lambda: processes_with("recorder.process", run.name))[0]


def test_a_run_outlives_its_kernel_and_a_new_one_attaches():
    with Notebook() as first:
        first.run("%load_ext jupyter_mltrain\nimport math\nunit = 2")
        first.run("class Circle:\n    def area(self): return round(math.pi * unit**2)")
        first.start(f"%%tfjob survivor --workers 2\nprint('waiting')\n{gate()}shape = Circle()")
        until(lambda: "survivor" in mltrain("list").stdout)
        until(lambda: "waiting" in mlt.get("survivor").logs())
        kernel = psutil.Process(first.manager.provisioner.pid)
        for process in [*kernel.children(recursive=True), kernel]:
            process.kill()
    Path("go").touch()
    events = mlt.get("survivor").folder / "events.jsonl"
    until(lambda: '"ended"' in events.read_text())  # with nobody looking at it

    with Notebook() as second:
        second.run("%load_ext jupyter_mltrain")
        assert "Succeeded" in second.run("%mltrain list survivor").stdout
        assert second.run("%mltrain attach survivor").stdout == "waiting\n"
        assert second.value("shape.area()") == 13


@pytest.mark.parametrize(("headless", "status"), [(False, "Running"), (True, "Stopped")])
def test_an_interrupt_ends_the_wait_and_stops_only_an_unattended_run(notebook, headless, status):
    code = f"%%tfjob --as run\nopen('up', 'w').close()\n{gate()}answer = 42"
    request = notebook.start(code, headless=headless)
    until(Path("up").exists)
    notebook.manager.interrupt_kernel()
    error = notebook.finish(request).error

    assert notebook.value("run.status") == status
    if not headless:
        assert f"%mltrain attach {notebook.value('run.name')}" in error
        Path("go").touch()
        notebook.run("%mltrain attach {run.name}")
        assert notebook.value("answer") == 42


@pytest.fixture(scope="module")
def undisturbed():
    options = {"workers": 2, "set": {"victim": "", "whole_replica": False}}
    return mlt.tfjob(DIGITS + TRAIN_AND_DIE, out="first,second,weights", **options).wait()


@pytest.mark.parametrize(
    ("victim", "whole_replica"), [("worker-1", False), ("worker-1", True), ("worker-0", True)]
)
def test_retries_resume_fit_from_its_last_epoch(undisturbed, victim, whole_replica):
    run = mlt.tfjob(
        DIGITS + TRAIN_AND_DIE,
        workers=2,
        retries=1,
        out="first,second,weights",
        set={"victim": victim, "whole_replica": whole_replica},
    ).wait()

    assert dict(run.outputs) == dict(undisturbed.outputs)
    assert run.history == undisturbed.history
    assert [replica.restarts for replica in run.replicas] == [1, 1]
    assert run.logs("worker-0").count("epoch 1\n") == 1
    (finding,) = run.findings
    assert (finding.code, victim in finding.message) == ("restarted", True)


@pytest.mark.parametrize("target", ["os.getpid()", "os.getppid()"])
@pytest.mark.parametrize("index", [0, 1])
def test_a_replica_that_keeps_dying_fails_the_run_and_is_named(index, target):
    code = f"if mlt.replica().index == {index}: os.kill({target}, 9)\n{gate()}"
    run = mlt.tfjob(f"import os, jupyter_mltrain as mlt\n{code}", workers=2, retries=1)
    with pytest.raises(mlt.RunFailed) as caught:
        run.wait()
    assert (caught.value.code, caught.value.replica) == ("replica-lost", f"worker-{index}")
    assert codes(run) == ["restarted", "replica-lost"]
    assert [r.status for r in run.replicas] == (["Failed", "Stopped"][:: 1 - 2 * index])


def test_stop_leaves_no_process_behind():
    run = running(
        "import os, signal, subprocess\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "os.system('setsid sh -c \"sleep 999 & echo \\\\$! >> pids\"')\n"
        "child = subprocess.Popen(['sleep', '999'])\n"
        "open('pids', 'a').write(f'{os.getpid()} {os.getppid()} {child.pid} ')",
        workers=2,
    )
    pids = [int(pid) for pid in Path("pids").read_text().split()]
    recorder = recorder_of(run)
    assert [is_alive(pid) for pid in pids] == [True] * 8
    run.stop()

    assert [is_alive(pid) for pid in pids] == [False] * 8
    assert [run.status, *(replica.status for replica in run.replicas)] == ["Stopped"] * 3
    until(lambda: not is_alive(recorder.pid))
    run.stop()
    with pytest.raises(mlt.RunFailed, match="was stopped"):
        run.wait()


def test_a_killed_recorder_is_replaced_with_nothing_lost_or_doubled():
    loop = "for i in range({}, {}): print('line', i); mlt.log(count=i)\n"
    code = "import jupyter_mltrain as mlt\n" + loop.format(0, 500) + gate() + loop.format(500, 999)
    run = mlt.tfjob(code)
    until(lambda: len(run.history.get("count", ())) == 500)
    recorder = recorder_of(run)
    recorder.send_signal(signal.SIGKILL)
    until(lambda: not is_alive(recorder.pid))
    events = run.folder / "events.jsonl"
    os.truncate(events, events.stat().st_size - 1000)  # as if it died in the middle of a write
    Path("go").touch()

    again = mlt.get(run.name).wait()
    assert again.history["count"] == list(range(999))
    assert again.logs() == "".join(f"line {i}\n" for i in range(999))


@pytest.mark.parametrize(
    ("code", "options", "expected"),
    [
        (gate(), {"timeout": "1s", "retries": 3}, "timeout"),
        ("hoard = bytearray(b'x') * 400_000_000\n" + gate(), {"memory": "200Mi"}, "out-of-memory"),
        ("import os; os._exit(0)", {}, "replica-lost"),
        ("import sys; sys.exit(3)", {}, "code-error"),
    ],
)
def test_each_way_to_fail_has_its_code(code, options, expected):
    run = mlt.tfjob(code, **options)
    with pytest.raises(mlt.RunFailed) as caught:
        run.wait()
    found = [code for code in codes(run) if code != "memory-near-limit"]  # it may be caught there
    assert [caught.value.code] == found == [expected]
    assert dict(run.outputs) == {}


def test_a_wait_can_time_out_and_delete_stops_the_run():
    run = running()
    with pytest.raises(TimeoutError, match="still Running"):
        run.wait(0.1)
    (pid,) = run.replicas[0].pids
    run.delete()
    assert not is_alive(pid)
    assert not run.folder.exists()
    with pytest.raises(mlt.Error, match="no run called"):
        mlt.get(run.name)


def test_others_cannot_enter_anything_in_the_home_folder(home):
    run = running(workers=2)
    entries = [home, *home.iterdir(), run.folder, *run.folder.rglob("*"), *home.glob("warm/*")]
    assert any(stat.S_ISSOCK(path.stat().st_mode) for path in entries)
    assert [path for path in entries if path.stat().st_mode & 0o077] == []
    run.stop()


def test_a_retry_that_skips_a_fit_resumes_the_right_one():
    code = """
import os
class Die(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2 and not os.path.exists("died"):
            open("died", "w").close()
            os._exit(1)
for part in (0, 1):
    if not os.path.exists(f"done-{part}"):
        callbacks = [keras.callbacks.CSVLogger("log.csv"), *[Die()] * part]
        model = build()
        epochs = model.fit(x[part::2], y[part::2], epochs=3, callbacks=callbacks).epoch
        open(f"done-{part}", "w").close()
"""
    run = mlt.tfjob(DIGITS + code, retries=1, out="epochs").wait()
    assert (run.outputs["epochs"], len(run.history["loss"])) == ([0, 1, 2], 6)
    assert [row[0] for row in Path("log.csv").read_text().splitlines()] == list("e012")
