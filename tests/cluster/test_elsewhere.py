"""Runs that another machine, or another tool, has started."""

import json

import pytest
import yaml
from support import kube
from support.commands import mltrain
from support.files import ROOT
from support.foreign import their_job
from support.kernels import Notebook
from support.processes import close_the_laptop
from support.waiting import gate, until

import jupyter_mltrain as mlt


def listed(*options):
    return {run["name"]: run for run in json.loads(mltrain("list", "--json", *options).stdout)}


def test_another_machine_lists_a_run_and_attaches_to_it(namespace, tmp_path, monkeypatch):
    rate = 0.5  # noqa: F841
    run = mlt.tfjob(f"print('waiting')\n{gate('/tmp/go')}answer = 84 * rate", "overnight")
    until(run.logs)
    close_the_laptop(run)

    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("MLTRAIN_HOME", str(tmp_path / "other-home"))
        elsewhere.delenv("MLTRAIN_ON")
        assert listed()[run.name]["parameters"] == {"rate": 0.5}
        assert listed("--on", "local") == {}
        assert "waiting" in until(lambda: mltrain("logs", "overnight").stdout)
        namespace.open_gate("worker-0")
        with Notebook() as kernel:
            kernel.run("%load_ext jupyter_mltrain")
            assert "`--trust`" in kernel.fail("%mltrain attach overnight")
            kernel.run("%mltrain attach overnight --trust")
            assert kernel.value("answer") == 42
        assert "started elsewhere" in mltrain("clone", "overnight", status=2).stderr
        mltrain("clean", "--all")

    # The results have waited for the machine that started it, too.
    assert run.wait().outputs["answer"] == 42
    until(lambda: not namespace.leftovers())


@pytest.mark.thorough
def test_another_machine_can_stop_a_run(namespace, tmp_path, monkeypatch):
    run = mlt.tfjob(f"print('waiting')\n{gate('/tmp/go')}", workers=2)
    until(run.logs)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("MLTRAIN_HOME", str(tmp_path / "other-home"))
        for command in ("stop", "delete"):  # the job's latest run could be anyone's
            assert f"name it in full: {run.name}" in mltrain(command, "tfjob", status=2).stderr
        assert mltrain("stop", run.name).stdout == f"{run.name}: Stopped\n"

    until(lambda: run.status.is_final)
    assert run.status == "Stopped"
    until(lambda: not namespace.leftovers())


@pytest.mark.thorough
def test_a_job_made_by_hand_is_listed_followed_and_stopped(namespace, proxy):
    code = "import itertools, time\nfor n in itertools.count(): print(n); time.sleep(0.01)"
    namespace.apply(their_job("by-hand", code))
    [name] = listed()
    run = mlt.get("by-hand")
    for interruption in (proxy.cut, lambda: close_the_laptop(run), list):
        seen = len(run.logs("worker-1"))
        until(lambda seen=seen: len(run.logs("worker-1")) > seen + 300)
        interruption()

    assert (run.name, [r.status for r in run.replicas]) == (name, ["Running", "Running"])
    namespace.withhold("jobs", "patch")
    assert "may not suspend" in mltrain("stop", name, status=2).stderr
    namespace.apply(yaml.safe_load((ROOT / "docs/role.yaml").read_text()))
    run.stop()
    lines = run.logs("worker-1").split()
    assert lines == [str(number) for number in range(len(lines))]
    assert namespace.get("jobs")[0]["spec"]["suspend"]
    run.delete()
    until(lambda: not namespace.leftovers())


def test_a_job_made_by_hand_says_why_it_failed(namespace):
    code = (
        "import os, time\nassert os.environ['JOB_COMPLETION_INDEX'] == '0', 'bad'\ntime.sleep(999)"
    )
    namespace.apply(their_job("failing", code))
    run = mlt.get("failing")

    with pytest.raises(mlt.RunFailed, match="worker-1 exited with status 1"):
        run.wait()
    assert "AssertionError: bad" in run.logs("worker-1")


@pytest.mark.thorough
def test_a_malformed_record_spoils_only_its_own_run(namespace):
    records = {
        "text-aaaa": "not JSON",
        "short-aaaa": {"kind": "tfjob", "parameters": {}, "plan": {"replicas": [{"name": "w"}]}},
        "future-aaaa": {"format": 99},
    }
    for name, record in records.items():
        anchor = kube.make("ConfigMap", name, data={"run.json": json.dumps(record)})
        anchor["metadata"]["labels"] = {"jupyter-mltrain/run": name}
        anchor["metadata"]["annotations"] = {"jupyter-mltrain/ended": "Failed nan"}
        namespace.apply(anchor)

    assert listed().keys() == records.keys()
    assert "short-aaaa" in mltrain("list").stdout
    for name, code in zip(records, ["damaged-run", "damaged-run", "newer-format"], strict=True):
        assert f"[{code}]" in mltrain("show", name, status=2).stderr
    assert mlt.runs() == []
