"""What a released version stored opens whole. Never change the runs under `stored/`."""

import dataclasses
import io
import json
import pickletools
import random
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from stored.homes import unpack
from stored.steps import declare
from support.commands import mltrain
from support.files import ROOT
from support.lab import Jupyter
from support.runs import codes, failure_of
from support.waiting import until

import jupyter_mltrain as mlt
from jupyter_mltrain.records.folder import FORMAT

# The paths that the pickles of 0.1.0 hold. They stay as they are, wherever the code moves.
STORED_NAMES = {
    "api.applying": "apply",
    "api.composing": "pipeline step",
    "api.doctor": "doctor",
    "api.experiment": "Experiment Trial",
    "api.outputs": "MissingOutput",
    "api.pipeline": "Pipeline Step",
    "api.run": "Run get runs",
    "api.schedules": "Schedule schedules",
    "api.submit": "experiment pytorchjob tfjob",
    "errors": "Error RunFailed WaitTimeout",
    "runtime.artifacts": "log_confusion_matrix log_figure log_file log_html log_markdown log_roc "
    "log_table log_tensorboard",
    "runtime.job": "Replica checkpoint_dir log replica",
    "runtime.values.datasets": "_dataset",
    "runtime.values.functions": "_load_code _make_cached _make_cell _make_function _set_attributes",
    "runtime.values.generated": "_fill_dataclass _fill_tuple",
    "runtime.values.keras_objects": "_blank _fill _fill_container register",
    "runtime.values.legacy_keras": "_model _set_history",
    "runtime.values.pickler": "_fill_class",
    "runtime.values.tensors": "_function _strategy _table _tensor _variable",
    "runtime.values.torch_values": "_same _tensor",
    "store.series": "Series",
    "store.snapshot": "Artifact Finding Replica Status",
}
ONE_ROW = np.ones((1, 1), "float32")

on_the_python_that_stored_it = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="Bytecode and the step cache need Python 3.11."
)


def test_every_format_has_a_stored_run():
    stored = {path.name for path in (ROOT / "tests/stored").glob("format-*")}
    assert stored == {f"format-{number}" for number in range(1, FORMAT + 1)}


def test_a_pipeline_of_format_3_opens(own_home):
    shutil.copytree(ROOT / "tests/stored/format-3", own_home)
    run = mlt.get("stored", trust=True)

    assert (run.status, run.parameters["rate"]) == ("Succeeded", 0.5)
    assert {name: step.status for name, step in run.steps.items()} == {
        "prepare": "Succeeded",
        "measure": "Succeeded",
        "publish": "Skipped",
    }
    assert dict(run.outputs) == {"sizes": [1, 2], "area": [0.5, 1.0]}
    assert [item.outputs["area"] for item in run.steps["measure"].items] == [0.5, 1.0]
    assert run.logs() == "[prepare] hello\n"
    assert run.name in mltrain("list").stdout


def test_a_search_of_format_2_opens(own_home):
    shutil.copytree(ROOT / "tests/stored/format-2", own_home)
    run = mlt.get("stored", trust=True)

    assert (run.status, run.parameters) == ("Succeeded", {"rate": 0.5})
    assert [(t.params, t.status, t.value) for t in run.trials] == [
        ({"size": 1, "kind": "a"}, "Succeeded", 0.25),
        ({"size": 2, "kind": "a"}, "Failed", None),
        ({"size": 3, "kind": "a"}, "Succeeded", 0.75),
    ]
    assert (dict(run.outputs), run.history) == (
        {"kind": "a", "size": 1, "step": 2},
        {"loss": [0.5, 0.25]},
    )
    assert "AssertionError" in run.trials[1].logs()
    assert list(run.plot().data[0].y) == [0.5, 0.25]
    assert run.name in mltrain("list").stdout


def test_a_job_of_format_1_opens(own_home):
    shutil.copytree(ROOT / "tests/stored/format-1", own_home)
    run = mlt.get("stored", trust=True)

    assert (run.status, run.parameters) == ("Succeeded", {"rate": 0.5})
    assert [(r.name, r.status) for r in run.replicas] == [
        ("worker-0", "Succeeded"),
        ("worker-1", "Succeeded"),
    ]
    assert run.history == {"loss": [0.5, 0.25]}
    assert run.logs("worker-1") == "hello\n"
    assert [finding.code for finding in run.findings] == ["ignored-locally"]
    assert json.loads(Path(run.artifacts[0].path).read_text())["rows"] == [[1]]
    assert run.outputs["box"].area() == 6
    assert run.outputs["scaled"](4) == 2
    assert run.outputs["array"].tolist() == [0, 1, 2]
    assert run.name in mltrain("list").stdout


@pytest.fixture
def stored_home(own_home):
    unpack(own_home)
    return own_home


def globals_in(data):
    """Yields the module and the name of each global in a series of pickles, without running any."""
    stream, memo, pushed = io.BytesIO(data), [], []
    while stream.tell() < len(data):
        for opcode, argument, _ in pickletools.genops(stream):
            if opcode.name == "STACK_GLOBAL":
                yield tuple(pushed[-2:])
            if opcode.name == "MEMOIZE":
                memo.append(pushed[-1])
            elif opcode.name.endswith("BINGET"):
                pushed.append(memo[argument])
            elif opcode.name != "FRAME":
                pushed.append(argument)


def test_the_stored_pickles_hold_the_names_that_must_keep_working(stored_home):
    blobs = [path.read_bytes() for path in stored_home.rglob("[0-9a-f]" * 64)]
    found = {pair for blob in blobs if blob.startswith(b"\x80") for pair in globals_in(blob)}

    assert {pair for pair in found if pair[0].startswith("jupyter_mltrain")} == {
        (f"jupyter_mltrain.{module}", name)
        for module, names in STORED_NAMES.items()
        for name in names.split()
    }


def test_a_stored_home_lists_and_draws_its_runs(stored_home):
    runs, listing = mlt.runs(), mltrain("list").stdout

    jobs = [run.name.split("-")[1] for run in runs]
    assert jobs == ["pytorch", "job", "training", "reused", "pipeline", "search"]
    for run in runs:
        assert run.status == "Succeeded"
        assert run.name in listing
        assert run.name in run._repr_html_()


def test_a_stored_job_has_its_retry_findings_and_artifacts(stored_home):
    run = mlt.get("stored-training")

    assert (run.description, run.history) == ("Halves a weight.", {"loss": [4.0, 1.0]})
    assert [(r.name, r.status, r.restarts) for r in run.replicas] == [
        ("worker-0", "Succeeded", 1),
        ("worker-1", "Succeeded", 1),
    ]
    assert codes(run) == ["ignored-locally", "restarted"]
    assert "RuntimeError: The first attempt fails." in run.logs("worker-0")
    assert [(artifact.name, artifact.kind) for artifact in run.artifacts] == [
        ("table", "table"),
        ("confusion", "confusion-matrix"),
        ("roc", "roc"),
        ("page", "html"),
        ("note", "markdown"),
        ("picture", "image"),
        ("chart", "plotly"),
        ("attempted.txt", "file"),
        ("board", "tensorboard"),
    ]
    files = {artifact.name: Path(artifact.path) for artifact in run.artifacts}
    assert json.loads(files["table"].read_text()) == {"columns": ["size"], "rows": [[1], [2]]}
    assert files["picture"].read_bytes().startswith(b"\x89PNG")
    assert files["attempted.txt"].read_text() == "once"


def test_a_stored_model_predicts_and_goes_on_training(stored_home):
    outputs = mlt.get("stored-training").outputs
    model, history, replica = outputs["trained"], outputs["history"], outputs["me"]

    assert model(ONE_ROW).numpy().tolist() == [[0.5]]
    assert (history.history, history.model) == ({"loss": [4.0, 1.0]}, model)
    assert outputs["stopper"].best == 1.0
    assert (replica.name, replica.is_chief, replica.world_size) == ("worker-0", True, 2)
    model.train_on_batch(ONE_ROW, 0 * ONE_ROW)
    assert model(ONE_ROW).numpy().tolist() == [[0.25]]


def test_a_stored_model_can_be_checkpointed(stored_home):
    import tensorflow as tf

    model = mlt.get("stored-training").outputs["trained"]
    checkpoint = tf.train.Checkpoint(model=model)
    path = checkpoint.save("model")
    model.train_on_batch(ONE_ROW, 0 * ONE_ROW)
    checkpoint.restore(path)

    assert model(ONE_ROW).numpy().tolist() == [[0.5]]


@on_the_python_that_stored_it
def test_a_stored_function_without_source_computes(stored_home):
    assert mlt.get("stored-training").outputs["sourceless"](1) == 2


def check_python_values(values, rate):
    box, point = values["box"], values["point"]
    assert values["scaled"](4) == 4 * rate
    assert (values["factorial"](4), values["factorial"].cache_info().maxsize) == (24, 8)
    assert (values["advance"](), values["advance"]()) == (11, 12)
    assert (box.area(), box < dataclasses.replace(box, width=5)) == (6, True)
    assert point._replace(x=2)._asdict() == {"x": 2, "y": 7}
    assert (values["colour"].name, values["colour"].value) == ("RED", 1)
    assert values["large"].tolist() == [0] * 2**15


def check_our_own_values(values):
    search, training = mlt.get("stored-search"), mlt.get("stored-training")
    assert len(values["public"]) == 30
    assert values["public"] == {name: getattr(mlt, name) for name in values["public"]}
    assert (values["search"], values["trial"]) == (search, search.best)
    assert values["status"] is mlt.Status.Succeeded
    assert values["finding"] == training.findings[0]
    assert (values["artifact"].name, values["artifact"].kind) == ("table", "table")
    assert (values["replica"].name, values["replica"].history) == ("worker-0", training.history)
    absent, failed, timeout, missing = values["errors"]
    assert (type(absent), absent.code) == (mlt.Error, "no-such-run")
    assert (type(failed), failed.replica) == (mlt.RunFailed, "worker-0")
    assert (isinstance(timeout, TimeoutError), timeout.code) == (True, "wait-timeout")
    assert (isinstance(missing, KeyError), missing.code) == (True, "no-such-output")


def check_tensorflow_values(values):
    import keras
    import tensorflow as tf

    model, legacy_model = values["model"], values["legacy_model"]
    assert values["tensor"].numpy().tolist() == [1, 2]
    values["variable"].assign_add(1)
    assert float(values["times_variable"](2.0)) == 8
    assert [batch.numpy().tolist() for batch in values["dataset"]] == [[0, 2], [4, 6]]
    assert values["table"].lookup(tf.constant(["a", "b"])).numpy().tolist() == [1, -1]
    assert values["strategy"] is tf.distribute.get_strategy()
    assert model(ONE_ROW).numpy().tolist() == [[2]]
    assert keras.saving.get_registered_name(type(model.layers[1])) == "stored>Twice"
    assert legacy_model(ONE_ROW).numpy().tolist() == [[0.5]]
    assert legacy_model.history.history == {"loss": [1.0]}


def check_job(run, rate):
    assert (run.parameters, run.history) == ({"rate": rate}, {"score": [2 * rate]})
    assert json.loads(Path(run.artifacts[0].path).read_text())["rows"] == [[rate]]
    # The notebook's logger and seeds came with the bundle.
    assert run.logs().endswith("logged\n")
    assert run.outputs["results"] == {
        "drawn": [random.Random(0).random(), np.random.RandomState(0).rand()],
        "seed": 0,
        "scaled": 4 * rate,
        "added": [3, 4],
        "replica": "worker-0",
        "predicted": 2,
    }
    check_python_values(run.outputs["values"], rate)
    check_our_own_values(run.outputs["values"])
    check_tensorflow_values(run.outputs["values"])


def test_stored_outputs_of_every_kind_work(stored_home):
    check_job(mlt.get("stored-job"), rate=0.5)


def test_a_clone_runs_from_stored_inputs_of_every_kind(stored_home):
    check_job(mlt.get("stored-job").clone(rate=2.0).wait(), rate=2.0)


def test_a_stored_search_has_its_failed_and_pruned_trials(stored_home):
    run = mlt.get("stored-search")

    assert [(trial.params["size"], trial.status, trial.value) for trial in run.trials] == [
        (1, "Succeeded", 0.5 / 3),
        (2, "Failed", None),
        (3, "Succeeded", 1.5 / 3),
        (4, "Succeeded", 2.0 / 3),
        (5, "Succeeded", 2.5 / 3),
        (6, "Pruned", 3.0 / 3),
    ]
    assert (run.best.number, run.history) == (1, {"loss": [0.5, 0.25, 0.5 / 3]})
    assert codes(run) == ["code-error"]
    assert "Two is not a size." in failure_of(run.trials[1]).traceback
    assert Path(run.artifacts[0].path).read_text() == "Size 1"
    assert (run.outputs["best_box"].area(), run.outputs["scaled"](4)) == (3, 2)
    assert run.trials[2].outputs["best_box"].area() == 9


def check_pipeline(run, cached):
    assert {name: (step.status, step.cached) for name, step in run.steps.items()} == {
        "prepare": ("Succeeded", cached),
        "tune": ("Succeeded", cached),
        "measure": ("Succeeded", cached),
        "report": ("Succeeded", cached),
        "publish": ("Skipped", False),
    }
    assert "total > 100" in run.steps["publish"].reason
    assert [item.outputs["area"] for item in run.steps["measure"].items] == [2, 8]
    assert run.logs() == "[prepare] hello\n"
    outputs = dict(run.outputs)
    outputs.pop("square", None)  # only the release lists functions
    assert run.outputs["square"](3) == 9
    assert outputs == {"sizes": [1, 2], "loss": 0, "width": 2, "area": [2, 8], "total": 10}


def test_a_stored_pipeline_has_its_steps_whether_they_ran_or_were_reused(stored_home):
    run = mlt.get("stored-pipeline")

    check_pipeline(run, cached=False)
    check_pipeline(mlt.get("stored-reused"), cached=True)
    assert [trial.value for trial in run.steps["tune"].trials] == [1, 0, 1]


@on_the_python_that_stored_it
def test_stored_steps_run_again_as_what_they_read_is_not_known(stored_home, monkeypatch):
    check_pipeline(mlt.get("stored-pipeline").clone().wait(), cached=False)
    monkeypatch.chdir("/")  # where the steps ran, as the cache is kept by working folder
    again = mlt.pipeline(declare(), "again").wait()
    check_pipeline(again, cached=False)
    assert "is not known" in again.steps["prepare"].cache_reason


def test_a_stored_schedule_is_listed_and_starts_a_run(stored_home, tmp_path):
    [schedule] = mlt.schedules()
    assert (schedule.name, schedule.paused) == ("stored-schedule", False)
    assert (schedule.cron, schedule.timezone) == ("0 0 1 1 *", "Asia/Tokyo")
    stored_runs = set(mlt.runs())

    [state] = stored_home.glob("schedules/*/schedule.json")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"next": time.time()}))
    with Jupyter(tmp_path):
        [run] = until(lambda: set(mlt.runs()) - stored_runs)
        run.wait()

    assert (run.outputs["area"], run.outputs["total"]) == (3, 18)
