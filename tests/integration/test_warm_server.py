"""Replicas fork from a warm server, but only from one that fits."""

import os
import site
import time

import pytest
from support.files import write
from support.kernels import Notebook
from support.processes import processes_with
from support.waiting import until

import jupyter_mltrain as mlt

# The test's own module is loaded with the interpreter, so it tells when a process was started.
ORIGIN = "import os, sitecustomize as s; origin = s.PID; value = s.VALUE; late = os.getenv('LATE')"


@pytest.fixture
def marker(own_home, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    return write("packages/sitecustomize.py", "import os; PID = os.getpid(); VALUE = 1")


def outputs(**options):
    return mlt.tfjob(ORIGIN, out="origin,value,late", **options).wait().outputs


def servers(home):
    found = processes_with("warm_server", str(home))
    return [server for server in found if server.ppid() not in {other.pid for other in found}]


def test_it_is_reused_until_the_environment_or_the_packages_change(marker, monkeypatch):
    first = outputs()["origin"]
    again = outputs(env="LATE=1")
    assert (again["origin"], again["late"]) == (first, "1")

    monkeypatch.setenv("SOMETHING_NEW", "1")
    second = outputs()["origin"]
    write(marker.parent / "fresh-1.0.dist-info/METADATA", "Name: fresh")
    third = outputs()["origin"]
    assert len({first, second, third}) == 3

    marker.write_text(marker.read_text().replace("VALUE = 1", "VALUE = 22"))
    assert outputs()["value"] == 22


def test_settings_need_no_other_server_and_each_job_has_its_own(own_home, monkeypatch):
    code = "import os; timeout = os.getenv('MLTRAIN_TIMEOUT')"
    monkeypatch.setenv("MLTRAIN_TIMEOUT", "1h")
    assert mlt.tfjob(code, framework="none").wait().outputs["timeout"] == "1h"
    monkeypatch.delenv("MLTRAIN_TIMEOUT")
    assert mlt.tfjob(code, framework="none").wait().outputs["timeout"] is None
    assert len(list(own_home.glob("warm/*.sock"))) == 1


def test_installing_a_package_changes_which_server_is_asked_for(own_home, tmp_path, monkeypatch):
    packages = tmp_path / "user-site"
    packages.mkdir()
    monkeypatch.setattr(site, "USER_SITE", str(packages))
    mlt.tfjob("pass").stop()
    os.utime(packages, (0, time.time() + 1))
    mlt.tfjob("pass").stop()
    assert len(list(own_home.glob("warm/*.sock"))) == 2


def test_it_exits_when_idle_and_its_death_costs_no_run(own_home, monkeypatch):
    monkeypatch.setenv("MLTRAIN_WARM_IDLE", "1s")
    run = mlt.tfjob("answer = 1")
    until(lambda: '"launched"' in (run.folder / "events.jsonl").read_text())
    until(lambda: servers(own_home))[0].kill()
    assert run.wait().outputs["answer"] == 1

    mlt.tfjob("pass").wait()
    until(lambda: not servers(own_home))
    assert list(own_home.glob("warm/*.sock")) == []


def test_it_starts_when_a_notebook_imports_a_framework_and_the_first_job_uses_it(own_home):
    with Notebook() as kernel:
        kernel.run("%load_ext jupyter_mltrain\nimport os, numpy")
        assert list(own_home.glob("warm/*.sock")) == []
        kernel.run("import keras")
        [socket] = own_home.glob("warm/*.sock")

        kernel.run("%%tfjob\nlayer = keras.layers.Dense(1)")
        assert list(own_home.glob("warm/*.sock")) == [socket]


def test_it_can_be_turned_off_and_a_long_home_path_works(own_home, monkeypatch):
    monkeypatch.setenv("MLTRAIN_HOME", str(own_home / ("long" * 40)))
    monkeypatch.setenv("MLTRAIN_WARM", "no")
    assert mlt.tfjob("answer = 1").wait().outputs["answer"] == 1
    assert servers(own_home) == []
    monkeypatch.delenv("MLTRAIN_WARM")
    mlt.tfjob("pass").stop()
    assert len(servers(own_home)) == 1
