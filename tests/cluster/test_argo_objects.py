"""Argo's real schemas with no controller behind them: our objects, and others' recorded runs."""

import json

import pytest
import yaml
from playwright.sync_api import expect
from support import kube
from support.commands import mltrain
from support.foreign import restore_workflow
from support.lab import Jupyter, Lab, button, chromium, picture
from support.runs import codes
from support.waiting import until

import jupyter_mltrain as mlt

pytestmark = kube.alone


@pytest.fixture(scope="module", autouse=True, params=["argo-v4/", ""], ids=["v4", "v3"])
def without_a_controller(request):
    if kube.has_argo():
        pytest.skip("The cluster has a controller.")
    with kube.schemas("workflows", "cronworkflows", group="argoproj.io", folder=request.param):
        yield


@pytest.fixture(autouse=True)
def store(namespace, monkeypatch):
    namespace.add_claim("shared")
    monkeypatch.setenv("MLTRAIN_STORE", "pvc://shared")


only_once = pytest.mark.parametrize("without_a_controller", ["argo-v4/"], indirect=True)


@pytest.mark.thorough
def test_every_kind_of_step_makes_a_valid_schedule_with_no_text_of_the_users(namespace):
    search = {"minimize": "y", "params": {"x": ["{{a}}", "b"]}, "algorithm": "grid"}
    steps = [
        mlt.step("x = '{{secret-text}}'; n = 2", "plain", env={"A": "{{secret-text}}"}),
        mlt.step("y = len(x) + k", "search", for_each="k=range(n)", **search),
        mlt.step("print(y)", "job", workers=2, when="x != '{{secret-text}}'"),
    ]
    schedule = mlt.pipeline(steps, "nightly", schedule="0 2 * * 7", timezone="Europe/Paris")
    schedule.pause()
    [cron] = namespace.get("cronworkflows")

    spec = cron["spec"]
    assert (spec["schedules"], spec["timezone"], spec["suspend"]) == (
        ["0 2 * * 0"],
        "Europe/Paris",
        True,
    )
    assert spec["workflowSpec"]["serviceAccountName"] == "user"
    assert "secret-text" not in json.dumps(cron)
    assert json.loads(mltrain("list", "--json").stdout) == []
    schedule.delete()
    until(lambda: not namespace.leftovers())


@pytest.mark.thorough
@only_once
def test_where_nothing_picks_the_workflow_up_the_direct_engine_takes_over(namespace):
    run = mlt.pipeline([mlt.step("x = 1", "a"), mlt.step("y = x", "b")])
    assert len(namespace.get("workflows")) == 1

    assert (run.wait().outputs["y"], codes(run)) == (1, ["no-operator"])
    assert namespace.get("workflows") == []
    run.delete()
    until(lambda: not namespace.leftovers())


@only_once
def test_a_step_that_argo_has_not_started_stops_only_with_its_pipeline(namespace):
    run = mlt.pipeline([mlt.step("x = 1", "a")], engine="argo")
    running = json.dumps({"status": {"phase": "Running"}})
    namespace.kubectl("patch", "workflow", run.name, "--type=merge", "--patch", running)
    until((run.folder / f"steps/{run.name}-a/run.json").exists)
    with pytest.raises(mlt.Error, match="cannot stop"):
        run.steps["a"].stop()
    run.delete()
    until(lambda: not namespace.leftovers())


@only_once
def test_the_points_of_a_search_keep_to_its_conditions_and_its_start(capsys):
    space = {"momentum": "0.0..0.1:0.1 if kind == 'sgd'", "kind": "adam,sgd"}
    search = {"minimize": "loss", "params": space, "start": "kind=sgd,momentum=0.1"}
    step = mlt.step("loss = momentum + len(kind)", "tune", **search)
    mlt.pipeline([step], engine="argo", dry_run=True)

    templates = next(yaml.safe_load_all(capsys.readouterr().out))["spec"]["templates"]
    tasks = [task for each in templates for task in each.get("dag", {}).get("tasks", ())]
    [items] = [task["withItems"] for task in tasks if "withItems" in task]
    assert [item["point"] for item in items] == ["sgd 0.1", "adam 0.0", "sgd 0.0"]


@only_once
def test_what_argo_lacks_is_said_before_anything_is_created(namespace, monkeypatch, capsys):
    def refusal(**options):
        with pytest.raises(mlt.Error) as error:
            mlt.pipeline([mlt.step("x = 1; print(x)", "a", **options)], engine="argo")
        return error.value.message

    mlt.pipeline([mlt.step("x = 1", "a")], dry_run=True)
    assert next(yaml.safe_load_all(capsys.readouterr().out))["kind"] == "Workflow"
    assert "`--algorithm tpe`" in refusal(minimize="x", params={"x": "0.0..1.0"})
    namespace.withhold("workflowtaskresults", "patch")
    assert "`user` may not patch workflowtaskresults" in refusal()
    monkeypatch.delenv("MLTRAIN_STORE")
    assert "`--store`" in refusal()
    assert namespace.leftovers() == []


@pytest.mark.thorough
@only_once
def test_anothers_workflow_opens_from_the_panel(namespace, tmp_path):
    name = restore_workflow(namespace, "workflow-step-fails-v4")
    with Jupyter(tmp_path / "jupyter") as jupyter, chromium() as browser:
        lab = Lab(browser, jupyter).open()
        lab.show_panel()
        lab.act(name, "Details")
        lab.main.locator('.mlt-node[data-status="Failed"]').click()
        expect(lab.main.locator(".mlt-panel")).to_contain_text("exit code")
        expect(lab.main.locator('.mlt-node[data-status="Skipped"]')).to_have_count(1)
        expect(button(lab.main, "Clone")).to_have_count(0)
        picture(lab, "anothers-workflow")

    with pytest.raises(mlt.RunFailed, match=r"The step .* failed"):
        mlt.get(name).wait()
    mlt.get(name).delete()
    assert namespace.get("workflows") == []


@only_once
def test_stop_asks_argo_to_shut_anothers_workflow_down(namespace):
    run = mlt.get(restore_workflow(namespace, "workflow-five-empty-steps-v4", "Running"))
    until(lambda: len(run.steps) == 5)
    run.stop()

    assert (run.status, namespace.get("workflows")[0]["spec"]["shutdown"]) == ("Stopped", "Stop")
