"""Pipelines with the direct engine, and on Argo where the cluster has its controller."""

import hashlib
import json
import os
from pathlib import Path

import pytest
from support import kube
from support.commands import mltrain
from support.files import example_cells
from support.processes import close_the_laptop
from support.runs import codes
from support.waiting import gate, until

import jupyter_mltrain as mlt

WAIT = gate("/tmp/go")
TEXT = """{{workflow.name}} $(HOME) "a" 'b'"""


@pytest.fixture(params=["direct", "argo"])
def engine(request, namespace):
    if request.param == "argo":
        request.getfixturevalue("argo")
    return request.param


@pytest.fixture
def argo(namespace, monkeypatch):
    if not kube.has_argo():
        pytest.skip("The cluster has no Argo.")
    monkeypatch.setenv("MLTRAIN_STORE", "pvc://shared")
    return namespace.add_claim("shared")


def statuses(run):
    return {name: step.status for name, step in run.steps.items()}


def engine_of(run):
    return json.loads(mltrain("show", run.name, "--json").stdout)["engine"]


@pytest.mark.thorough
@pytest.mark.timeout(900)
def test_the_example(engine, kernel, monkeypatch):
    monkeypatch.setattr("support.kernels.PATIENCE", 800)
    *declarations, first, _ = example_cells("pipeline.ipynb")
    for cell in declarations:
        kernel.run(cell)
    kernel.run(f"{first} --image {kube.given('IMAGE_NOTEBOOK')} --as run")
    run = mlt.get("digits-pipeline")

    assert kernel.value("lr, accuracy > 0.85, len(history.history['loss'])") == (0.01, True, 12)
    assert (engine_of(run), len(run.steps["train"].replicas)) == (engine, 2)
    kinds = [artifact.kind for artifact in run.artifacts]
    assert kinds == ["confusion-matrix", "roc", "table", "html", "file"]


def test_values_flow_a_failure_holds_and_a_rerun_does_what_is_left(engine, namespace):
    def start(**parameters):
        steps = [
            mlt.step(f"import os\ntext, noise = {TEXT!r}, os.urandom(2_000_000)", "make"),
            mlt.step("size = len(noise) + n", "each", for_each="n=range(len(text) % 2, 2)"),
            mlt.step("none = n", "empty", for_each="n=[]"),
            mlt.step("mended = False\nassert mended\ntotal = sum(size), none", "sum"),
            mlt.step("import os; told = text, total, os.environ['A']", "tell", env={"A": TEXT}),
            mlt.step("never = 1", "never", when="text == '{{x}}'"),
            mlt.step("print(never)", "after never"),
        ]
        return mlt.pipeline(steps, set=parameters)

    failed = start()
    with pytest.raises(mlt.RunFailed, match=r"`sum` failed.*AssertionError"):
        failed.wait()
    assert engine_of(failed) == engine
    skipped = [name for name, status in statuses(failed).items() if status == "Skipped"]
    assert sorted(skipped) == ["after never", "never", "tell"]

    run = start(mended=True).wait()
    assert run.outputs["told"] == (TEXT, (2_000_001, []), TEXT)
    assert [name for name, step in run.steps.items() if step.cached] == ["make", "each"]
    failed.delete(), run.delete()
    until(lambda: not namespace.leftovers())


@pytest.mark.thorough
def test_a_step_that_reads_a_volume_runs_again_and_one_that_reads_its_own_files_is_reused(
    engine, namespace
):
    volume = namespace.add_claim("data")
    (volume / "n").write_text("1")
    Path("sent.txt").write_text("2")
    restricted = {
        "runAsUser": 1000,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    pod = {"spec": {"containers": [{"securityContext": restricted}]}}
    Path("pod.json").write_text(json.dumps(pod))
    sent = "import random; m = int(open('sent.txt').read()); drawn = random.random()"

    def start(**options):
        steps = [
            mlt.step("n = int(open('/data/n').read())", "load", volume="data:/data", **options),
            mlt.step(sent, "sent", include="sent.txt", workers=2, pod_template="pod.json"),
            mlt.step("total = n + m", "add"),
        ]
        return mlt.pipeline(steps).wait()

    first, second, vouched = start(), start(), start(cache=True)

    assert first.data == {
        "/data/n": hashlib.sha256(b"1").hexdigest(),
        str(Path("sent.txt").absolute()): hashlib.sha256(b"2").hexdigest(),
    }
    assert first.packages["python"].startswith("3.9.")
    assert "it uses the volume at /data" in second.steps["load"].cache_reason
    assert [step.cached for step in second.steps.values()] == [False, True, engine == "direct"]
    assert [step.cached for step in vouched.steps.values()] == [True] * 3


@pytest.mark.thorough
def test_stop_ends_the_jobs_and_searches_that_steps_started(engine, namespace):
    search = {"minimize": "x", "params": {"x": "1..5"}, "algorithm": "grid"}
    steps = [
        mlt.step(WAIT, "plain"),
        mlt.step(WAIT, "job", workers=2, retries=3),
        mlt.step(WAIT + "print(x)", "search", **search),
        mlt.step("pass", "later", after="plain"),
    ]
    run = mlt.pipeline(steps)
    until(lambda: list(statuses(run).values()) == ["Running"] * 3 + ["Pending"])
    run.steps["plain"].stop()
    until(lambda: run.steps["later"].status == "Skipped")
    run.stop()

    assert (run.status, [*statuses(run).values()]) == ("Stopped", ["Stopped"] * 3 + ["Skipped"])
    until(lambda: not namespace.leftovers())


def test_a_step_that_cannot_start_says_why(engine):
    run = mlt.pipeline([mlt.step("pass", "stuck", image="127.0.0.1:1/absent:1")])

    assert "`stuck`" in kube.finding(run, "image-pull").message
    assert "127.0.0.1:1/absent:1" in run.steps["stuck"].reason
    run.delete()


@pytest.mark.thorough
def test_a_killed_recorder_starts_no_step_twice(namespace):
    steps = [mlt.step(WAIT + "print('once'); x = 1", "a"), mlt.step("y = x", "b")]
    run = mlt.pipeline(steps, engine="direct")
    until(lambda: run.steps["a"].status == "Running")
    assert [each["name"] for each in json.loads(mltrain("list", "--json").stdout)] == [run.name]
    close_the_laptop(run)
    namespace.open_gate("worker-0")

    assert (run.wait().outputs["y"], run.logs()) == (1, "[a] once\n")


def test_argo_needs_no_notebook_and_another_machine_can_attach(argo, namespace, monkeypatch):
    search = {"minimize": "loss", "params": {"x": "1..3"}, "algorithm": "grid", "parallel": 3}
    data = os.urandom(3_000_000)  # noqa: F841 (a step reads it, and it is too large for the Secret)
    steps = [
        mlt.step("assert x != 1\nloss = x / len(data)", "tune", **search),
        mlt.step("print('best', x); y = x", "use", workers=2),
    ]
    run = mlt.pipeline(steps)
    close_the_laptop(run)
    until(lambda: namespace.get("workflows")[0].get("status", {}).get("phase") == "Succeeded")
    namespace.kubectl("delete", "pods", "-l", "workflows.argoproj.io/completed=true")

    with monkeypatch.context() as patch:
        patch.setenv("MLTRAIN_HOME", str(Path("other-home").absolute()))
        there = mlt.get(run.name, trust=True).wait()
        assert (there.outputs["y"], there.steps["use"].logs("worker-1")) == (2, "best 2\n")
    trials = sorted(run.wait().steps["tune"].trials, key=lambda trial: trial.number)
    assert ([t.status for t in trials], run.outputs["y"]) == (["Failed", *["Succeeded"] * 2], 2)
    run.delete()
    assert [path for path in argo.rglob("*") if path.is_file()] == []


def test_argo_starts_the_runs_of_a_schedule(argo, namespace):
    schedule = mlt.tfjob("x = 2; print(x)", "often", schedule="* * * * *", timezone="Asia/Tokyo")
    assert schedule.engine == "argo"
    [listed] = until(lambda: json.loads(mltrain("list", "--json").stdout))
    schedule.pause()

    assert namespace.get("cronworkflows")[0]["spec"]["suspend"] is True
    until(lambda: namespace.get("workflows")[0]["status"]["phase"] == "Succeeded")
    schedule.delete()
    until(lambda: not namespace.leftovers())
    run = mlt.get("often", trust=True)
    assert (run.name, run.outputs["x"], codes(run)) == (listed["name"], 2, [])


def test_argo_gives_a_search_to_katib(argo, namespace):
    if not kube.has_katib():
        pytest.skip("The cluster has no Katib.")
    search = {"minimize": "loss", "params": {"x": "0.0..1.0"}, "trials": 3, "parallel": 2}
    steps = [mlt.step("goal = 0.5", "aim"), mlt.step("loss = abs(x - goal)", "tune", **search)]
    run = mlt.pipeline([*steps, mlt.step("told = x, loss", "use")]).wait()

    trials = run.steps["tune"].trials
    best = min(trials, key=lambda trial: trial.value)
    assert (engine_of(run), len(trials), codes(run)) == ("argo", 3, [])
    assert run.outputs["told"] == (best.params["x"], best.value)
    run.delete()
    until(lambda: not namespace.leftovers())
