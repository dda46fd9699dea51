"""Schedules that the Jupyter server starts."""

import json
import time

import pytest
from support.commands import mltrain
from support.files import write
from support.lab import Jupyter
from support.runs import codes
from support.waiting import gate, until

import jupyter_mltrain as mlt
from jupyter_mltrain.config.cron import Cron

pytestmark = pytest.mark.usefixtures("plain_python")

YEARLY = "0 0 1 1 *"


def listed():
    return json.loads(mltrain("schedule", "list", "--json").stdout)


def make_due(home, seconds_ago):
    """Make the only schedule due since that many seconds ago."""
    [path] = home.glob("schedules/*/schedule.json")
    state = json.loads(path.read_text())
    state["next"] = time.time() - seconds_ago
    draft = write(path.with_suffix(".new"), json.dumps(state))  # a server never reads half of it
    draft.replace(path)


def test_two_servers_start_each_run_once_and_a_missed_one_is_told(own_home, tmp_path):
    steps = [mlt.step("import random; x = random.random()", "a"), mlt.step(gate() + "y = x", "b")]
    schedule = mlt.pipeline(steps, "nightly", schedule=YEARLY, timezone="Asia/Tokyo")
    assert "01-01 00:00 JST" in repr(schedule)
    make_due(own_home, 3600)
    assert "no Jupyter server was running" in listed()[0]["note"]
    assert mlt.runs() == []
    server_logs = [tmp_path / "one/own/log", tmp_path / "two/own/log"]

    with Jupyter(tmp_path / "one") as server, Jupyter(tmp_path / "two"):
        until(lambda: any("It missed 1 run" in log.read_text() for log in server_logs))
        make_due(own_home, 1)
        [first] = until(mlt.runs)
        until(lambda: first.steps["b"].status == "Running")
        make_due(own_home, 1)
        until(lambda: schedule.missed == 2)
        _, reply = server.call("GET", "schedules")
        assert f"{first.name} was still going" in reply["schedules"][0]["note"]
        write("go", "")
        first.wait()
        make_due(own_home, 1)
        until(lambda: len(mlt.runs()) > 1)
        second = mlt.runs()[0].wait()

    assert mlt.runs() == [second, first]
    assert codes(first) == ["schedule-missed"]
    assert mlt.get("nightly") == second
    assert second.outputs["y"] != first.outputs["y"]


def test_a_job_is_listed_paused_resumed_replaced_and_deleted(own_home, tmp_path):
    script = write("tidy.py", "size = 1\nprint(size)")
    mltrain("run", script, "--schedule", "@hourly", "--timezone", "UTC")
    said = mltrain("run", script, "--schedule", YEARLY, "--set", "size=2").stdout
    assert "tidy is scheduled for 0 0 1 1 *" in said
    assert "It replaces the one for 0 * * * * (UTC)." in said
    assert "It is paused" in mltrain("schedule", "pause", "tidy").stdout
    make_due(own_home, 3600)
    assert [(s["name"], s["is_paused"], s["missed"]) for s in listed()] == [("tidy", True, 0)]

    mltrain("clean")
    with Jupyter(tmp_path) as server:
        assert server.call("POST", "schedules/tidy/resume")[1]["is_paused"] is False
        assert server.call("POST", "schedules/tidy/pause", headers={})[0] == 403
        make_due(own_home, 1)
        [run] = until(mlt.runs)
    assert run.wait().kind == "job"
    assert run.logs() == "2\n"
    assert mlt.schedules()[0].missed == 0

    mltrain("schedule", "delete", "tidy")
    assert listed() == []
    assert mlt.runs() == [run]
    assert "[no-such-schedule]" in mltrain("schedule", "pause", "tidy", status=2).stderr
    mltrain("clone", "tidy", "--name", "again", "--schedule", "30 2 * * 5-7")
    assert [(s["name"], s["cron"]) for s in listed()] == [("again", "30 2 * * 0,5,6")]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"schedule": "0 2 * *"}, "4 fields"),
        ({"schedule": "61 * * * *"}, "bad minute"),
        ({"schedule": "0 0 30 2 *"}, "bad day"),
        ({"schedule": "0 0 L * *"}, "a sign other than"),
        ({"schedule": YEARLY, "timezone": "Mars/Olympus"}, "name of a time zone"),
        ({"timezone": "UTC"}, "has no `--schedule`"),
    ],
)
def test_a_bad_schedule_is_refused(own_home, options, words):
    with pytest.raises(mlt.Error, match=words):
        mlt.tfjob("pass", **options)

    assert mlt.schedules() == []


def test_the_hour_that_comes_twice_has_one_run():
    cron = Cron.read("30 2 * * *", "Europe/Paris")
    change = 1792890000  # 2026-10-25, 01:00 UTC

    assert next(cron.after(change - 3000)) == change - 1800
    assert cron.clock(next(cron.after(change + 600))) == "2026-10-26 02:30 CET"
