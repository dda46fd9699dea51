"""Katib's real schemas with no Katib behind them: our fallback, and others' recorded searches."""

import json

import pytest
from playwright.sync_api import expect
from support import kube
from support.commands import mltrain
from support.foreign import restore_experiment
from support.lab import Jupyter, Lab, chromium
from support.runs import codes
from support.waiting import until

import jupyter_mltrain as mlt

pytestmark = kube.alone


@pytest.fixture(scope="module", autouse=True)
def without_controllers():
    if kube.has_katib() or kube.served() != ["job"]:
        pytest.skip("The cluster has a controller.")
    with kube.schemas("experiments", "trials", "suggestions", "tfjobs"):
        yield


@pytest.mark.thorough
def test_where_nothing_picks_the_objects_up_optuna_and_plain_jobs_take_over(namespace):
    run = mlt.experiment("x = 0\nloss = x", minimize="loss", params={"x": "1..3"}, parallel=2)
    [experiment] = namespace.get("experiments")
    assert experiment["spec"]["trialTemplate"]["trialSpec"]["kind"] == "TFJob"

    assert sorted(trial.value for trial in run.wait().trials) == [1, 2, 3]
    assert "Katib is not running" in kube.finding(run, "no-operator").message
    assert json.loads(mltrain("show", run.name, "--json").stdout)["engine"] == "optuna"
    until(lambda: not namespace.leftovers())


def test_katib_that_is_forced_says_why_it_waits_and_gives_up(namespace):
    options = {"minimize": "x", "params": {"x": "1..3"}, "engine": "katib", "start_timeout": 2}
    run = mlt.experiment("print(x)", **options)

    with pytest.raises(mlt.RunFailed, match="Katib"):
        run.wait()
    until(lambda: not namespace.leftovers())


def test_an_account_that_may_not_use_katib_is_told_so(namespace):
    namespace.withhold("experiments", "create")
    run = mlt.experiment("print(x)", minimize="x", params={"x": "1..3"})

    assert "may not create experiments" in kube.finding(run, "fallback").message
    run.delete()


@pytest.mark.thorough
def test_anothers_search_is_ranked_by_us_and_opens_from_the_panel(namespace, tmp_path):
    restore_experiment(namespace, "nan")
    with Jupyter(tmp_path / "jupyter") as jupyter, chromium() as browser:
        lab = Lab(browser, jupyter).open()
        lab.show_panel()
        lab.act("tune", "Details")
        expect(lab.main.locator("[data-trial]", has_text="Succeeded")).to_have_count(2)
        expect(lab.main.locator("[data-trial]", has_text="not a finite number")).to_have_count(1)
    run = mlt.get("tune").wait()

    assert (run.kind, codes(run)) == ("experiment", ["not-finite"])
    assert run.best.value == min(t.value for t in run.trials if t.value is not None)
    run.delete()
    assert namespace.get("experiments") == []


def test_anothers_search_in_which_every_trial_failed_has_failed(namespace):
    restore_experiment(namespace, "all-trials-fail")

    assert [run["status"] for run in json.loads(mltrain("list", "--json").stdout)] == ["Failed"]
    with pytest.raises(mlt.RunFailed, match="No trial succeeded"):
        mlt.get("tune").wait()


def test_anothers_search_that_hangs_says_why_and_is_left_alone(namespace):
    restore_experiment(namespace, "trial-deleted")
    run = mlt.get("tune")

    assert "has been deleted" in kube.finding(run, "katib-stuck").message
    assert "[cannot-stop]" in mltrain("stop", run.name, status=2).stderr
    namespace.kubectl("delete", "experiment", "tune")
    until(lambda: run.status == "Stopped")
