"""Specs as processes on this machine: from a shell, a cell, Python and Submarine's routes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.commands import mltrain
from support.files import write
from support.processes import close_the_laptop, processes_with
from support.runs import codes
from support.specs import (
    PRINTS_LIKE_KERAS,
    TFJOB,
    changed,
    collector,
    experiment,
    python,
    pytorchjob,
    role,
    submarine_experiment,
    submarine_job,
    tfjob,
)
from support.upstream import shared
from support.waiting import gate, until

import jupyter_mltrain as mlt

SIZE = "--batch_size=${trialParameters.size}"
TRAINS_WITH_KERAS = """
import argparse, keras
from sklearn.datasets import load_digits
parser = argparse.ArgumentParser()
for name in ("--batch_size", "--epochs"):
    parser.add_argument(name, type=int)
parser.add_argument("--board")
told = parser.parse_known_args()[0]
x, y = load_digits(return_X_y=True)
model = keras.Sequential([keras.layers.Dense(10, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
more = {"verbose": 0, "callbacks": [keras.callbacks.TensorBoard(told.board)]} if told.board else {}
x, y = x[:200] / 16, y[:200]
losses = model.fit(x, y, told.batch_size, told.epochs, validation_split=0.2, **more)
print("last", repr(losses.history["val_loss"][-1]))
"""


def message_of(run, code):
    return next(finding.message for finding in run.findings if finding.code == code)


def last_loss(run):
    return float(run.logs().rpartition("last ")[2].split()[0])


def test_a_tfjob_runs_as_processes_and_says_what_it_leaves_out(tmp_path):
    code = "import os, json; print(json.loads(os.environ['TF_CONFIG'])['task'], os.environ['B'])"
    env = [{"name": "A", "value": "a $$"}, {"name": "B", "value": "$(A) $(NONE) b"}]
    worker = role(python(code), 2, env=env, volumeMounts=[{"name": "v", "mountPath": "/data"}])
    worker["template"]["spec"]["volumes"] = [{"name": "v", "emptyDir": {}}]
    server = f"import time; time.sleep(999)  # {tmp_path}"  # other tests have sleepers too
    spec = tfjob(Worker=worker, PS=role(python(server)))
    write("job.yaml", yaml.safe_dump(spec))

    assert "'index': 0} a $ $(NONE) b" in mltrain("apply", "job.yaml", "--on", "local").stdout
    run = mlt.get("digits")
    assert (run.kind, [r.status for r in run.replicas]) == ("tfjob", ["Succeeded"] * 3)
    assert run.logs("worker-1") == "{'type': 'worker', 'index': 1} a $ $(NONE) b\n"
    assert "the image team/digits:1; the volume at /data" in message_of(run, "left-out")
    assert not processes_with(server)


def test_a_pytorchjob_has_its_variables_and_ends_with_its_master():
    code = "import os; print(*map(os.environ.get, ['RANK', 'WORLD_SIZE', 'MASTER_ADDR']))"
    master = role(python(f"{code}\n{gate()}"), name="pytorch")
    run = mlt.apply(pytorchjob(Worker=role(python(code), name="pytorch"), Master=master))
    until(lambda: [r.status for r in run.replicas] == ["Running", "Succeeded"])
    Path("go").touch()
    assert run.wait().logs() == "[master-0] 0 2 127.0.0.1\n[worker-0] 1 2 127.0.0.1\n"


def test_a_command_that_fails_is_restarted_up_to_its_limit_and_blamed():
    spec = changed(TFJOB, "spec.tfReplicaSpecs.Worker.replicas", 1)
    write("train.py", "print('bad batch'); raise SystemExit(3)")
    run = mlt.apply(spec)
    with pytest.raises(mlt.RunFailed, match="worker-0 exited with status 3"):
        run.wait()
    assert run.logs() == "bad batch\n" * 3
    assert mlt.doctor(run).findings[0].evidence.endswith("last line: bad batch")
    with pytest.raises(mlt.RunFailed, match="cannot start `no-such-program`"):
        mlt.apply(tfjob(Worker=role(["no-such-program"]))).wait()


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        (tfjob(Worker=role(None)), "no-command"),
        (
            {
                "kind": "Workflow",
                "metadata": {"name": "a"},
                "spec": {"workflowTemplateRef": {"name": "a"}},
            },
            "engine-unavailable",
        ),
    ],
)
def test_what_cannot_run_here_is_refused_before_anything_starts(own_home, spec, code):
    with pytest.raises(mlt.Error) as caught:
        mlt.apply([tfjob(Worker=role(["true"])), spec], on="local")
    assert (caught.value.code, mlt.runs()) == (code, [])


def test_curves_come_from_what_is_printed_once_each_although_the_recorder_dies():
    lines = "print('port=80 --rate=3'); [print(f'step={n} drift={n / 10}') for n in (10, 20)]"
    code = f"{lines}\n{PRINTS_LIKE_KERAS.replace('    loss =', f'    {gate()}    loss =')}"
    run = mlt.apply(tfjob(Worker=role(python(code + "print('5/5 - 0s - loss: 7.0')"))))
    until(lambda: "Epoch 1/3" in run.logs())
    close_the_laptop(run)
    Path("go").touch()
    assert run.wait().history == {
        "drift": [1, 2],
        "loss": [5e-05, 2.5e-05, 1.6667e-05],
        "val_loss": [1e-04, 5e-05, 3.3333e-05],
    }
    assert list(run.plot("drift").data[0].x) == [10, 20]


@pytest.mark.thorough
def test_curves_come_from_the_event_files_of_real_keras():
    write("train.py", TRAINS_WITH_KERAS)
    told = ["--batch_size=16", "--epochs=3", "--board=logs", "--log_dir=logs"]
    run = mlt.apply(tfjob(Worker=role(["python", "train.py", *told]))).wait()
    assert len(run.history["val_loss"]) == 3
    assert run.history["val_loss"][-1] == pytest.approx(last_loss(run))


@pytest.mark.thorough
def test_case_002s_fix_runs_to_its_end_with_a_real_training_script():
    write("train.py", TRAINS_WITH_KERAS)
    mended = mltrain("doctor", "--fix", shared("samples/002-experiment-stuck.yaml")).stdout
    run = mlt.apply(mended, on="local", set={"parallelTrialCount": 2}).wait()

    assert sorted(trial.params["batch_size"] for trial in run.trials) == [16, 17, 18, 19, 20]
    assert run.best.value == pytest.approx(last_loss(run), abs=1e-4)
    assert len(run.history["val_loss"]) == 5
    assert codes(run) == ["left-out"]


@pytest.mark.parametrize("force", [False, True])
def test_a_value_of_the_wrong_type_from_set_is_refused(own_home, force):
    spec = experiment(role(["python", "train.py", SIZE]))
    with pytest.raises(mlt.Error, match="`maxTrialCount` must be") as refusal:
        mlt.apply(spec, on="local", force=force, set={"maxTrialCount": "abc"})
    assert (refusal.value.code, mlt.runs()) == ("wrong-type", [])


def test_an_experiment_that_allows_no_failures_stops_at_the_first():
    write("train.py", "raise SystemExit(1)")
    spec = experiment(role(["python", "train.py", SIZE]))
    run = mlt.apply(spec, set={"maxFailedTrialCount": 0, "parallelTrialCount": 1})
    with pytest.raises(mlt.Error):
        run.wait()
    assert [trial.status for trial in run.trials] == ["Failed"]


def test_a_search_says_what_katibs_collector_would_have_missed():
    write("train.py", PRINTS_LIKE_KERAS)
    spec = experiment(role(["python", "train.py", SIZE]), collector("TensorFlowEvent", "/train"))
    run = mlt.apply(spec).wait()
    assert (run.best.params, run.best.value) == ({"batch_size": 18}, 3.3333e-05)
    words = "printed `val_loss: 1.0000e-04`, but the collector reads TensorBoard events in /train"
    assert any(
        words.replace("1.0000e-04", "6.6667e-05") in f.message for f in run.trials[0].findings
    )


def test_each_trial_has_its_own_metrics_file_read_by_the_experiments_filter():
    write("train.py", "import sys\nopen(sys.argv[1], 'a').write(f'<{sys.argv[3]}|1{sys.argv[2]}>')")
    filters = {"metricsFormat": [r"<([\w ]+)\|(\d+)>"]}
    worker = role(["python", "train.py", "/out/m.log", "${trialParameters.size}", "'my score'"])
    spec = experiment(worker, collector("File", "/out/m.log", filter=filters), metric="my score")
    assert [trial.value for trial in mlt.apply(spec).wait().trials] == [117, 118, 119]

    silent = changed(spec, "spec.objective.objectiveMetricName", "other")
    with pytest.raises(mlt.RunFailed, match="never reported `other`"):
        mlt.apply(silent).wait()


@pytest.mark.parametrize(
    ("printed", "score"),
    [("loss=0.9 loss=0.1 loss=0.5", 0.1), ("loss=0.5\n9/9 [==] - 1s - loss: 0.05", 0.05)],
)
def test_a_score_is_from_every_match_of_the_collector(printed, score):
    write("train.py", f"print({printed!r}, 'Namespace(loss_scale=128, grad_accum=4)')")
    source = {"source": {"filter": {"metricsFormat": [r"(\w+)[:=] ?([\d.e-]+)"]}}}
    spec = experiment(role(["python", "train.py", SIZE]), source, metric="loss")
    run = mlt.apply(spec).wait()
    assert [trial.value for trial in run.trials] == [score] * 3
    assert run.trials[0].history.keys() == {"loss"}


def test_a_line_that_is_written_in_two_parts_is_one_and_inputs_stay_where_they_are(tmp_path):
    data = write(tmp_path / "work/data.txt", "2.5")
    write(
        "train.py",
        """
        import sys, time
        with open(f"{sys.argv[1]}/m.log", "w") as file:
            print("loss=1", end="", file=file, flush=True)
            time.sleep(0.3)  # longer than the reader's poll
            file.write(open(sys.argv[2]).read())
        """,
    )
    worker = role(["python", "train.py", str(data.parent), str(data), SIZE])
    spec = experiment(worker, collector("File", f"{data.parent}/m.log"), metric="loss")
    assert [trial.value for trial in mlt.apply(spec).wait().trials] == [12.5] * 3


def test_the_cell_is_the_spec_and_its_run_can_be_cloned(notebook):
    write("train.py", "import sys; print(*sys.argv[1:])")
    notebook.run("epochs = 9")
    cell = notebook.run(f"%%mltrain apply --set epochs={{epochs}} --as run\n{TFJOB}")
    assert cell.stdout == "--epochs 9 --rate=0.10\n"
    assert notebook.value("run.parameters") == {"epochs": 9, "rate": "0.10", "SEED": 7}
    assert notebook.run("%mltrain clone digits --set rate=2").stdout == "--epochs 9 --rate=2\n"

    broken = TFJOB.replace("replicas", "replicsa")
    assert "the cell, line 12: " in notebook.fail(f"%%mltrain apply\n{broken}")
    assert TFJOB.strip() in notebook.run(f"%%mltrain doctor --fix\n{broken}").stdout
    assert "takes no cell" in notebook.fail("%%mltrain list\nx")


def test_a_credential_in_a_spec_is_masked_in_its_run():
    worker = role(["sh", "-c", "echo $TOKEN"], env=[{"name": "TOKEN", "value": "hunter2x"}])
    run = mlt.apply(tfjob(Worker=worker)).wait()
    assert (run.logs(), run.parameters) == ("********\n", {"TOKEN": "********"})
    assert not any(b"hunter2x" in p.read_bytes() for p in run.folder.rglob("*") if p.is_file())


@pytest.mark.parametrize(
    ("route", "make", "status", "key"),
    [
        ("jobs", submarine_job, 202, "jobId"),
        ("experiment", submarine_experiment, 200, "experimentId"),
    ],
)
def test_submarines_routes(jupyter, route, make, status, key):
    spec = make("echo hello")
    assert jupyter.call("POST", route, spec, headers={})[0] == 403
    answered, envelope = jupyter.call("POST", route, yaml.safe_dump(spec).encode())
    assert (answered, envelope["code"], envelope["success"]) == (status, status, True)
    assert envelope.keys() == {"status", "code", "success", "message", "result", "attributes"}
    identity = envelope["result"][key]

    def result(path, method="GET"):
        return jupyter.call(method, f"{route}{path}")[1]["result"]

    until(lambda: result(f"/{identity}")["status"] == "Succeeded")
    assert [each["spec"] for each in result("?status=succeeded")] == [spec]
    assert (result("?status=running"), result("/ping")) == ([], "Pong")
    assert result(f"/logs/{identity}")["logContent"][0]["podLog"] == ["hello"]
    assert [each[key] for each in result("/logs")] == [identity]
    assert result(f"/{identity}", "DELETE")["status"] == "Deleted"
    assert jupyter.call("GET", f"{route}/{identity}")[1]["status"] == "NOT_FOUND"

    for body in (b"{", b"/etc/hostname", TFJOB.encode()):
        answered, envelope = jupyter.call("POST", route, body)
        assert (answered, envelope["success"], bool(envelope["message"])) == (400, False, True)


def test_serve_starts_the_server_alone():
    command = [Path(sys.executable).with_name("mltrain"), "serve", "--port", "18080"]
    env = os.environ | {"JUPYTER_TOKEN": "for-this-test"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as server:
        try:
            url = server.stdout.readline().partition("runs?")[0]
            headers = [
                "-H",
                "Authorization: token for-this-test",
                "-H",
                "Content-Type: application/json",
            ]
            curl = ["curl", "-sS", *headers, "-d", json.dumps(submarine_job("true")), f"{url}jobs"]
            answer = json.loads(subprocess.run(curl, capture_output=True, check=True).stdout)
        finally:
            server.terminate()
    assert mlt.get(answer["result"]["identifier"]).wait().status == "Succeeded"
