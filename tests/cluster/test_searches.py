"""A search means the same under Optuna and, where the cluster has it, under Katib."""

import json
import random

import pytest
from support import kube
from support.commands import mltrain
from support.processes import close_the_laptop
from support.runs import DIGITS, codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt

BOWL = "x = 0\nprint('trying', x)\nloss = (x - 2) ** 2"
HELD = f"x = 0\nprint('waiting')\n{gate('/tmp/go')}loss = x"


@pytest.fixture(params=["optuna", "katib"])
def engine(request, namespace, monkeypatch):
    if request.param == "katib" and not kube.has_katib():
        pytest.skip("The cluster has no Katib.")
    monkeypatch.setenv("MLTRAIN_ENGINE", request.param)
    return request.param


def search(code, x, **options):
    return mlt.experiment(code, "tune", **{"minimize": "loss", "params": {"x": x}, **options})


def waiting_trial(run, number):
    """Once its code runs."""
    return until(lambda: next((t for t in run.trials[number - 1 : number] if t.logs()), None))


def let_go(namespace, trial):
    key = trial.name.rpartition("-")[2]
    [pod] = [
        pod["metadata"]["name"]
        for pod in namespace.get("pods", "jupyter-mltrain/trial")
        if pod["status"]["phase"] == "Running"
        and pod["metadata"]["labels"]["jupyter-mltrain/trial"].endswith(f"-{key}")
    ]
    namespace.kubectl("exec", pod, "--", "touch", "/tmp/go")


@pytest.mark.thorough
@pytest.mark.timeout(600)
@kube.takes_turns
def test_the_search_that_sat_on_its_first_trial_runs_to_its_end(engine, kernel, namespace):
    """That of kubeflow/katib issue 1416, as a cell."""
    kernel.run(f"{DIGITS}\nbatch_size = 32")
    kernel.run(f"""
        %%experiment tune --algorithm random --minimize val_loss --param batch_size=16..20 \\
            --trials 10 --parallel 1 --gpus 1 --allow no-gpu \\
            --image {kube.given("IMAGE_TENSORFLOW")} --as run
        model = build()
        history = model.fit(x, y, batch_size=batch_size, epochs=2, validation_split=0.2, verbose=2)
    """)
    run = mlt.get("tune")

    assert json.loads(mltrain("show", "tune", "--json").stdout)["engine"] == engine
    assert sorted(trial.params["batch_size"] for trial in run.trials) == [16, 17, 18, 19, 20]
    assert {(trial.kind, trial.status) for trial in run.trials} == {("tfjob", "Succeeded")}
    assert run.best.value == min(trial.history["val_loss"][-1] for trial in run.trials)
    assert kernel.value("batch_size, history.history['val_loss'][-1]") == (
        run.best.params["batch_size"],
        run.best.value,
    )
    assert "space-covered" in codes(run)
    until(lambda: not namespace.leftovers())
    assert all("val_loss" in trial.logs() for trial in run.trials)


def test_any_text_is_a_choice_and_nan_never_wins(engine, namespace):
    choices = ['it\'s "so" \\ $(HOME) ${trialParameters.x}', "", None, 0.5, "nan"]
    code = "x = 0\nprint(repr(x))\nloss = float('nan') if x == 'nan' else len(str(x))"
    run = search(code, choices, parallel=3, workers=2).wait()

    assert {t.logs("worker-0").strip() for t in run.trials} == set(map(repr, choices))
    assert (run.best.params, run.outputs["loss"]) == ({"x": ""}, 0)
    assert [t.params for t in run.trials if t.status == "Failed"] == [{"x": "nan"}]
    until(lambda: not namespace.leftovers())


def test_curves_are_live_and_stopping_a_trial_lets_the_search_go_on(engine, namespace):
    code = f"import jupyter_mltrain as mlt\nmlt.log(loss=9)\n{HELD}\nmlt.log(loss=x)"
    run = search(code, "1..2", max_failed=1)
    first = waiting_trial(run, 1)
    until(lambda: first.value == 9)
    first.stop()
    let_go(namespace, waiting_trial(run, 2))

    assert [trial.status for trial in run.wait().trials] == ["Stopped", "Succeeded"]
    assert run.best.value == run.trials[1].params["x"]
    until(lambda: not namespace.leftovers())


def test_the_goal_stops_the_rest(engine, namespace):
    run = search(HELD, "1..4", parallel=2, goal=10)
    waiting_trial(run, 2)
    let_go(namespace, waiting_trial(run, 1))

    assert [trial.status for trial in run.wait().trials][:2] == ["Succeeded", "Stopped"]
    assert "goal-reached" in codes(run)
    until(lambda: not namespace.leftovers())


def test_an_objective_that_never_comes_ends_it_after_one_trial(engine, namespace):
    run = search("x = 0\nprint(f'accuracy: {x}')", "1..9")

    with pytest.raises(mlt.RunFailed, match=r"never reported `loss`. It reported: accuracy"):
        run.wait()
    assert [trial.status for trial in run.trials if trial.status != "Stopped"] == ["Failed"]
    until(lambda: not namespace.leftovers())


def test_a_trial_that_cannot_start_says_why_and_stop_leaves_nothing(engine, namespace):
    run = search(BOWL, "1..3", gpus=9)

    assert "Trial 1: worker-0 needs 9 GPUs" in kube.finding(run, "too-few-gpus").message
    run.stop()
    assert (run.status, [trial.status for trial in run.trials]) == ("Stopped", ["Stopped"])
    until(lambda: not namespace.leftovers())


@pytest.mark.parametrize("engine", ["katib"], indirect=True)
def test_with_nobody_attached_a_trial_that_cannot_start_loses_its_gpus(engine, namespace):
    run = search(BOWL, "1..3", gpus=1, image="127.0.0.1:1/absent:1", start_timeout=5)
    close_the_laptop(run)
    until(namespace.pods)
    until(lambda: not namespace.pods())

    assert failure_of(run).code == "start-timeout"
    until(lambda: not namespace.leftovers())


def test_no_trial_is_lost_or_run_twice_when_the_laptop_is_closed(engine, namespace):
    run = search(HELD, "1..3")
    first = waiting_trial(run, 1)
    close_the_laptop(run)
    let_go(namespace, first)
    until(lambda: any(pod["status"]["phase"] == "Succeeded" for pod in namespace.pods()))
    for number in (2, 3):
        let_go(namespace, waiting_trial(run, number))

    assert sorted(trial.value for trial in run.wait().trials) == [1, 2, 3]
    assert [trial.logs() for trial in run.trials] == ["waiting\n"] * 3


def test_another_machine_follows_a_search_and_can_stop_it(engine, namespace, tmp_path, monkeypatch):
    run = search(HELD, "1..3")
    let_go(namespace, waiting_trial(run, 1))
    waiting_trial(run, 2)

    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("MLTRAIN_HOME", str(tmp_path / "other-home"))
        [listed] = json.loads(mltrain("list", "--json").stdout)
        assert (listed["kind"], listed["engine"], listed["status"]) == (
            "experiment",
            engine,
            "Running",
        )
        theirs = mlt.get("tune")
        until(lambda: [trial.status for trial in theirs.trials] == ["Succeeded", "Running"])
        assert theirs.best.params == run.best.params
        theirs.stop()

    until(lambda: run.status.is_final)
    assert run.status == "Stopped"
    until(lambda: not namespace.leftovers())


@pytest.mark.thorough
@pytest.mark.parametrize("route", ["shared claim", "s3"], indirect=True)
@kube.takes_turns
def test_large_data_is_sent_once_for_all_trials(engine, namespace, route):
    data = random.randbytes(2_000_000)
    run = search(lambda x: {"loss": len(data) + x}, "1..2", parallel=2).wait()

    assert run.outputs["loss"] == 2_000_001
    assert len([path for path in route() if "blobs/" in path]) == 1
    run.delete()
    assert [path for path in route() if run.name in path] == []


def test_early_stopping_ends_the_pods_and_a_search_can_be_resumed(namespace):
    code = """
import time, jupyter_mltrain as mlt
x = 0
for step in range(3): mlt.log(loss=x)
if x == 4: time.sleep(999)
"""
    run = search(code, "1..4", algorithm="grid", early_stop="median").wait()
    assert [trial.status for trial in run.trials] == ["Succeeded"] * 3 + ["Pruned"]
    assert ("--early-stop" in kube.finding(run, "fallback").message) == kube.has_katib()
    until(lambda: not namespace.leftovers())

    more = search(code, "0..4", resume=run.name, trials=5).wait()
    assert (more.best.number, more.best.params) == (5, {"x": 0})


def test_a_condition_and_a_start_reach_the_pods(namespace):
    params = {"x": "1..2", "y": "3..4 if x == 2"}
    code = "x = y = 0\nloss = x + y"
    run = mlt.experiment(code, minimize="loss", params=params, start="x=2,y=4", parallel=3).wait()

    assert (run.trials[0].value, sorted(trial.value for trial in run.trials)) == (6, [1, 5, 6])
    assert ("--start" in kube.finding(run, "fallback").message) == kube.has_katib()


def test_katib_is_refused_where_it_is_absent(namespace):
    if kube.has_katib():
        pytest.skip("The cluster has Katib.")
    with pytest.raises(mlt.Error, match="no Katib"):
        search(BOWL, "1..3", engine="katib")
    assert (namespace.leftovers(), mlt.runs()) == ([], [])
