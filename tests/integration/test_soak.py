"""Local runs under faults. `make soak` has many more of them."""

import contextlib
import json
from pathlib import Path

import psutil
import pytest
from support import soak
from support.commands import mltrain
from support.processes import processes_with
from support.runs import DIGITS, codes
from support.waiting import gate, until

import jupyter_mltrain as mlt
from jupyter_mltrain.runtime import checkpoints

pytestmark = pytest.mark.usefixtures("plain_python")

FIT = f"""{DIGITS}
import time
class Count(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        time.sleep(pause)
        mlt.log(count=epoch, step=epoch + 1)
pause = 0.0
keras.utils.set_random_seed(0)
loss = build().fit(x, y, epochs=40, shuffle=False, callbacks=[Count()]).history["loss"]
"""


class Training(soak.Workload):
    """`fit` resumes, so it ends as if nothing had happened."""

    def check(self, run, kills):
        assert run.history["loss"] == run.outputs["loss"] == self.outputs["loss"]
        assert run.history["count"] == list(range(self.steps))


class TrainingCutShort(soak.CutShort):
    """It ends within the first epochs, which are all saved."""

    def kept_epochs(self, run):
        found = checkpoints.latest(run.folder)
        return found[1].epoch if found else 0


class LocalSoak(soak.Soak):
    def __init__(self, stack):
        super().__init__(stack)
        self.faults += [self.kill_the_warm_server, self.kill_a_supervisor]
        self.workdir = Path("work").resolve()
        self.workdir.mkdir()

    def kill(self, replica, _):
        return soak.end([process for process in self._workers() if process.pid in replica.pids])

    def kill_a_supervisor(self):
        def strike(replica, _):
            parents = {each.info["ppid"] for each in self._workers() if each.pid in replica.pids}
            return soak.end([process for process in self._forks() if process.pid in parents])

        return self.strike_a_replica(strike, self.random.choice([0, -1]))

    def kill_the_warm_server(self):
        return soak.end(self._warm_servers())

    def leftovers(self):
        leases = self.home / "gpus.json"
        held = json.loads(leases.read_text()) if leases.exists() else {}
        return [*held, *set(self._forks()) - set(self._warm_servers())]

    def _workers(self):
        found = psutil.process_iter(["cwd", "ppid"])
        return [process for process in found if process.info["cwd"] == str(self.workdir)]

    def _forks(self):
        """Supervisors and workers have the command line of the server that has forked them."""
        kinds = ("warm_server", "runtime.supervisor")
        return [process for kind in kinds for process in processes_with(kind, str(self.home))]

    def _warm_servers(self):
        def listens(process):
            with contextlib.suppress(psutil.Error):
                return any(each.laddr for each in process.net_connections("unix"))

        return list(filter(listens, self._forks()))


@pytest.mark.thorough
@pytest.mark.timeout(0)  # each wait has its own bound
def test_runs_end_whole_whatever_is_killed_cut_or_filled(own_home, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with contextlib.ExitStack() as stack:
        faults, where = LocalSoak(stack), "--workdir work"
        stack.callback(mltrain, "clean")
        undisturbed = mlt.tfjob(FIT, workers=2, retries=9, out="loss").wait().outputs["loss"]
        fit = f"%%tfjob NAME --workers 2 --retries 9 --out loss {where}\n{FIT}"
        cut_short = f"%%tfjob NAME --workers 2 --out loss --set pause=1 {where}\n{FIT}"
        workloads = [
            soak.job(400, where),
            soak.search(80, 10, f"--gpus 1 {where}"),
            soak.pipeline(250, where),
            Training([fit], 40, None, {"loss": undisturbed}),
            TrainingCutShort([cut_short], 40, None, {"loss": undisturbed}),
        ]
        faults.go(workloads, faults=soak.faults_wanted(12), pause=1)


def test_a_run_says_that_the_disk_is_full_and_goes_on_when_there_is_room(own_home):
    with soak.small_disk(own_home) as is_small:
        if not is_small:
            pytest.skip("Mounting a small disk takes root.")
        code = f"print('up')\n{gate()}for n in range(9999): print(n)\nanswer = 42"
        run, other = mlt.tfjob(code), mlt.tfjob(code)
        until(lambda: run.logs() and other.logs())
        with soak.full(own_home):
            assert codes(run) == ["disk-full"]
            with pytest.raises(mlt.Error, match="No space left"):
                mlt.tfjob("pass")
            with contextlib.suppress(mlt.Error):  # its last block may have room for the ending
                other.stop()
            Path("go").touch()
            until(lambda: "disk-full" in mltrain("show", run.name).stdout)

        assert (run.wait().outputs["answer"], codes(run)) == (42, [])
        assert run.logs() == "up\n" + "".join(f"{n}\n" for n in range(9999))
        until(lambda: other.status == "Stopped")
        mltrain("clean")


def test_a_flood_of_junk_and_of_imitations_harms_nothing():
    code = """
import json, os, random, jupyter_mltrain as mlt
verdict = json.dumps({"type": "verdict", "failure": {"code": "forged"}}).encode()
imitations = [b"\\x1e" + verdict, b"\\x1e" + b"0" * 32 + verdict, b"0.9f3a:0:6| frame", verdict]
junk = random.Random(0).randbytes(100_000)
for step in range(100):
    os.write(1 + step % 2, junk + b"\\n".join(imitations) + b"\\n" + b"a line\\n" * 1000)
    mlt.log(count=step)
print("the end"); answer = 42
"""
    run = mlt.tfjob(code, out="answer").wait()

    assert (run.history, codes(run)) == ({"count": list(range(100))}, [])
    assert (run.outputs["answer"], run.logs().count("the end")) == (42, 1)
    assert len(run._repr_html_()) < 100_000
