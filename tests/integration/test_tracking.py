"""MLflow and alerts, against real servers on loopback."""

import json
import shutil
import time
from pathlib import Path

import pytest
from support.commands import mltrain, papermill
from support.files import ROOT
from support.kernels import Notebook
from support.mlflow_server import Alerts, MLflow
from support.runs import codes
from support.waiting import until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

LOGGING = """
import jupyter_mltrain as mlt
for step in range(1200):
    mlt.log({"loss": rate + step, "top@5": 0.5})
mlt.log_markdown("# Fine", name="notes")
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = MLflow(tmp_path_factory.mktemp("mlflow"))
    yield started
    started.stop()


@pytest.fixture
def experiment(server, monkeypatch, request):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", request.node.name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    return request.node.name


@pytest.fixture
def alerts():
    with Alerts() as receiver:
        yield receiver
        receiver.shutdown()


def when_complete(server, experiment, name):
    until(lambda: "mltrain.status" in server.runs(experiment).get(name, {"tags": {}})["tags"])
    return server.runs(experiment)


@pytest.mark.thorough
def test_a_server_that_is_down_delays_the_record_and_not_the_search(server, experiment):
    code = LOGGING + "assert rate < 9"
    grid = {"params": {"rate": [2, 1, 9]}, "algorithm": "grid", "minimize": "loss"}
    search = mlt.experiment(code, track="mlflow", description="Rates", **grid).wait()
    until(lambda: "not-tracked" in codes(search))

    server.start()
    runs = when_complete(server, experiment, search.name)
    until(lambda: "not-tracked" not in codes(search))
    parent = runs.pop(search.name)
    assert (parent["status"], parent["metrics"]["loss"]) == ("FINISHED", 1200)
    assert (parent["tags"]["best.rate"], parent["tags"]["mlflow.note.content"]) == ("1", "Rates")
    by_rate = {run["params"]["rate"]: run for run in runs.values()}
    assert {run["tags"]["mlflow.parentRunId"] for run in runs.values()} == {parent["id"]}
    assert [by_rate[rate]["status"] for rate in "129"] == ["FINISHED", "FINISHED", "FAILED"]
    assert server.curve(by_rate["2"], "loss") == [(step + 1, 2 + step) for step in range(1200)]
    assert by_rate["2"]["metrics"]["top_5"] == 0.5
    assert server.artifacts(by_rate["2"]) == ["notes"]


def test_an_earlier_run_is_sent_once_however_often_it_is_asked_for(server, experiment):
    server.start()
    run = mlt.tfjob(LOGGING, set={"rate": 3}, workers=2).wait()
    assert server.runs(experiment) == {}

    said = [mltrain("track", run.name).stdout for _ in "12"]
    [copy] = server.runs(experiment).values()
    assert said[0] == said[1]
    assert copy["id"] in said[0]
    assert len(server.curve(copy, "loss")) == 1200


def test_the_codes_own_calls_record_what_the_bare_cell_would_once(server, experiment, tmp_path):
    server.start()
    with Notebook() as notebook:
        notebook.run("""
            %load_ext jupyter_mltrain
            import mlflow, mlflow.sklearn
            from sklearn.linear_model import Ridge
            mlflow.sklearn.autolog(log_models=False, log_datasets=False)
            opened = mlflow.start_run(run_name="opened")
        """)
        notebook.run("""
            %%tfjob --workers 2
            mlflow.log_metric("loss", 0.25)
            mlflow.log_text("hello", "greeting.txt")
            with mlflow.start_run(run_name="fitted", nested=True):
                Ridge(alpha=7).fit([[0], [1]], [0, 1])
            mlflow.start_run(run_name="left open", nested=True)
        """)
        runs = server.runs(experiment)
        assert {name: run["status"] for name, run in runs.items()} == {
            "opened": "RUNNING",
            "fitted": "FINISHED",
            "left open": "RUNNING",
        }
        assert server.curve(runs["opened"], "loss") == [(0, 0.25)]
        assert server.artifacts(runs["opened"]) == ["greeting.txt"]
        assert runs["fitted"]["params"]["alpha"] == "7"
        assert notebook.value("mlflow.active_run().info.run_name") == "left open"


def test_an_alert_has_the_cause_and_the_metrics_and_its_url_stays_secret(alerts, home, monkeypatch):
    alerts.is_refusing = True
    code = "import jupyter_mltrain as mlt\nmlt.log(auc=0.45)\nraise ValueError('<b>no</b> rows')"
    run = mlt.tfjob(code, notify=alerts.url)
    until(lambda: "not-notified" in codes(run))
    monkeypatch.setenv("MLTRAIN_NOTIFY", alerts.url)
    shown = [
        mltrain("config").stdout,
        mltrain("show", run.name, "--json").stdout,
        str(run.findings),
    ]
    alerts.is_refusing = False

    [alert] = alerts.about(run.name)
    assert (alert["type"], "failed" in alert["title"]) == ("failure", True)
    assert "<b>no</b> rows" in alert["message"]
    assert "auc: 0.45" in alert["message"]
    files = [path for path in (*run.folder.rglob("*"), *home.glob("blobs/*")) if path.is_file()]
    assert not any(Alerts.SECRET.encode() in path.read_bytes() for path in files)
    assert Alerts.SECRET not in "".join(shown)

    printed = mlt.tfjob("import os; print(os.environ['MLTRAIN_NOTIFY'])").wait().logs()
    assert printed == "********\n"

    monkeypatch.delenv("MLTRAIN_NOTIFY")
    assert alerts.about(run.clone().name)


@pytest.mark.parametrize("url", ["nosuchservice://hook-0123456789", "hook-0123456789"])
def test_a_url_that_cannot_be_used_is_refused_without_being_shown(url):
    with pytest.raises(mlt.Error) as caught:
        mlt.tfjob("pass", "never", notify=url)

    assert caught.value.code == "bad-option"
    assert "0123456789" not in str(caught.value)
    assert not [run for run in mlt.runs() if run.name.startswith("never")]


def test_a_missed_schedule_is_told(alerts, own_home):
    schedule = mlt.tfjob("pass", "nightly", schedule="@yearly", notify=alerts.url)
    [file] = own_home.glob("schedules/*/schedule.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"next": time.time() - 3600}))
    schedule.fire_if_due()

    assert "no Jupyter server was running" in alerts.about("nightly missed")[0]["message"]


def test_the_nightly_example(server, experiment, alerts, monkeypatch):
    server.start()
    monkeypatch.setenv("MLTRAIN_NOTIFY", alerts.url)
    shutil.copy(ROOT / "examples/nightly.ipynb", ".")
    papermill("nightly.ipynb")
    good = mlt.get("nightly")
    papermill("nightly.ipynb", "-p", "wrong_labels", 0.5, status=1)
    bad = mlt.get("nightly")

    assert alerts.about(good.name)[0]["type"] == "success"
    assert "auc > 0.9" in alerts.about(bad.name)[0]["message"]
    when_complete(server, "nightly", good.name)
    runs = when_complete(server, "nightly", bad.name)
    assert (runs[good.name]["status"], runs[bad.name]["status"]) == ("FINISHED", "FAILED")
    assert runs[f"{good.name}-evaluate"]["metrics"]["auc"] > 0.9
    assert runs[f"{bad.name}-evaluate"]["tags"]["mlflow.parentRunId"] == runs[bad.name]["id"]
    assert Alerts.SECRET not in Path("out.ipynb").read_text()
