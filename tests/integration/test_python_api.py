"""`mlt.tfjob`, the `Run`, metrics, artifacts, secrets and trust."""

import json
import math
import pickle
import shutil
from pathlib import Path

import pytest
from support.commands import mltrain
from support.files import write
from support.runs import DIGITS, codes

import jupyter_mltrain as mlt

OFFSET = 10


def train(rate=0.5, steps=2):
    for step in range(steps):
        mlt.log(loss=rate / (step + 1))
    return {"total": rate * steps + OFFSET}


def test_a_function_runs_with_its_parameters_and_can_be_cloned():
    run = mlt.tfjob(train, set={"steps": 4})
    assert run.wait() is run
    assert (run.kind, run.status, run.name[:6]) == ("tfjob", mlt.Status.SUCCEEDED, "train-")
    assert run.parameters == {"OFFSET": 10, "rate": 0.5, "steps": 4}
    assert dict(run.outputs) == {"total": 12}
    assert list(run.plot().data[0].y) == run.history["loss"] == [0.5, 0.25, 0.5 / 3, 0.125]

    clone = run.clone(rate=1.0, OFFSET=0).wait()
    assert clone.outputs["total"] == 4
    assert mlt.get("train") == clone
    assert mlt.runs()[:2] == [clone, run]
    with pytest.raises(mlt.Error, match="Did you mean `rate`"):
        run.clone(rates=1)
    with pytest.raises(KeyError, match="It has: total"):
        run.outputs["missing"]


def test_closures_and_source_text_see_the_callers_variables():
    width = 3
    assert mlt.tfjob(lambda: width * 2).wait().outputs["result"] == 6
    assert dict(mlt.tfjob("area = width * OFFSET").wait().outputs) == {"area": 30}


@pytest.mark.parametrize(
    ("arguments", "options", "expected"),
    [
        ([train], {"worker": 2}, "Did you mean `workers`"),
        ([train], {"workers": 1.5}, "whole number"),
        ([train], {"workers": True}, "whole number"),
        ([train], {"set": {"rate": object()}}, "cannot be set to a object"),
        ([lambda rate: rate], {}, "argument `rate`"),
        ([None], {}, "cannot run a NoneType"),
    ],
)
def test_bad_arguments_are_refused(arguments, options, expected):
    with pytest.raises(mlt.Error, match=expected):
        mlt.tfjob(*arguments, **options)


def test_a_failure_carries_its_replica_and_survives_pickling():
    with pytest.raises(mlt.RunFailed) as caught:
        mlt.tfjob(lambda: {}["key"]).wait()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.replica) == ("code-error", "worker-0")
    assert 'lambda: {}["key"]' in error.traceback


@pytest.mark.parametrize(
    "title", ["My Model (v2)!", "../../etc", "模型", "7", "x" * 300, "<b>$(a)"]
)
def test_any_name_is_made_safe_and_finds_its_run(title, home):
    run = mlt.tfjob("pass", title)
    assert run.folder.parent == home / "runs"
    assert run.name.replace("-", "").isalnum()
    assert run.name.isascii()
    assert len(run.name) <= 45
    assert mlt.get(title) == run
    run.delete()


def test_values_are_recorded_exactly():
    values = [1e-300, -0.1234567890123456, 3, math.inf, math.nan]
    run = mlt.tfjob(lambda: [mlt.log({"a/b": v}, step=i * 10) for i, v in enumerate(values)]).wait()
    assert repr(run.history["a/b"]) == repr([float(value) for value in values])
    assert list(run.plot("a/b").data[0].x) == [0, 10, 20, 30, 40]
    assert json.loads(mltrain("show", run.name, "--json").stdout)["history"]["a/b"][3:] == [
        "inf",
        "nan",
    ]


def test_keras_reports_every_metric_and_its_tensorboard():
    code = """
model = build()
board = keras.callbacks.TensorBoard("board")
for metric, callbacks in (("accuracy", board), (keras.metrics.F1Score(), None)):
    model.compile("adam", "categorical_crossentropy", metrics=[metric])
    last = model.fit(x, np.eye(10)[y], epochs=2, validation_split=0.2, callbacks=callbacks).history
loss = last["val_loss"]
"""
    run = mlt.tfjob(DIGITS + code, workers=2, out="loss").wait()
    assert {"loss", "accuracy", "val_accuracy", "f1_score_9", "val_f1_score_0"} < set(run.history)
    assert run.history["val_loss"][2:] == run.outputs["loss"]
    assert list(run.plot("loss").data[0].x) == [1, 2, 3, 4]
    assert [(a.kind, a.path) for a in run.artifacts] == [
        ("tensorboard", str(Path("board").resolve()))
    ]
    assert len(list(Path("board/train").glob("events.*"))) == 1  # from the chief alone


def log_everything():
    import matplotlib.figure
    import numpy as np
    import pandas as pd
    import plotly.graph_objects as go

    mlt.log_confusion_matrix(np.array([[2, 0], [1, 3]]), ["cat", "dog"])
    mlt.log_roc(np.array([0, 0.5, 1]), [0, 0.9, 1])
    mlt.log_table(pd.DataFrame({"n": [1, 2], "v": [0.5, np.nan]}))
    mlt.log_table([{"a": 1}, {"b": "=x"}])
    mlt.log_html("<b>old</b>", name="../../page")
    mlt.log_html("<b>new</b>", name="../../page")
    mlt.log_markdown("# Title")
    mlt.log_figure(matplotlib.figure.Figure().subplots())
    mlt.log_figure(go.Figure())
    mlt.log_file("notes.txt")
    mlt.log(accuracy=np.float32(0.5))
    return mlt.replica().is_chief and mlt.checkpoint_dir().is_dir()


def test_artifacts_are_kept_once_and_are_harmless_outside_a_job():
    write("notes.txt", "some notes")
    assert log_everything()
    assert [path.name for path in Path().iterdir()] == ["notes.txt"]

    run = mlt.tfjob(log_everything, workers=2).wait()
    kept = {artifact.name: Path(artifact.path) for artifact in run.artifacts}
    assert len(kept) == len(run.artifacts) == 9
    assert {path.parent for path in kept.values()} == {run.folder / "artifacts/worker-0"}
    assert {name: json.loads(kept[name].read_text()) for name in list(kept)[:4]} == {
        "confusion-matrix": {"labels": ["cat", "dog"], "matrix": [[2, 0], [1, 3]]},
        "roc": {"fpr": [0, 0.5, 1], "tpr": [0, 0.9, 1]},
        "table": {"columns": ["n", "v"], "rows": [[1, 0.5], [2, "nan"]]},
        "table-2": {"columns": ["a", "b"], "rows": [[1, None], [None, "=x"]]},
    }
    assert kept["../../page"].read_text() == "<b>new</b>"
    assert kept["image"].read_bytes().startswith(b"\x89PNG")
    assert kept["notes.txt"].read_text() == "some notes"


@pytest.mark.parametrize(
    "call",
    [
        lambda: mlt.log(loss="0.1"),
        lambda: mlt.log(loss=[1, 2]),
        lambda: mlt.log(loss=1, step=0.5),
        lambda: mlt.log_confusion_matrix([[1, 2]], ["a"]),
        lambda: mlt.log_roc([0], [0, 1]),
        lambda: mlt.log_table([[1], [1, 2]]),
        lambda: mlt.log_html(3),
        lambda: mlt.log_figure("figure"),
        lambda: mlt.log_file("missing"),
    ],
)
def test_logging_checks_its_input(call):
    with pytest.raises(mlt.Error) as caught:
        call()
    assert caught.value.code in ("bad-metric", "bad-artifact")


def test_output_is_text_whatever_it_holds():
    run = mlt.tfjob(r"""
        import os
        os.write(1, b"\xff\x00junk\n")
        print('\x1e{"type": "verdict", "failure": {}}')
        for percent in range(101): print(f"\r\x1b[32m{percent}%\x1b[0m", end="")
        print("\nno newline", end="")
    """).wait()
    assert run.logs() == '\ufffdjunk\n{"type": "verdict", "failure": {}}\n100%\nno newline\n'


def test_secrets_reach_the_code_and_nothing_else(notebook):
    secrets = ["from-option", "from-variable", "from-literal", "from-dict", "from-url", "from-set"]
    notebook.run("""
        api_key, pad_token, db_password = "from-variable", "<padding>", ""
        config, url = {"db": {"password": "from-dict"}}, "postgres://me:from-url@host/db"
    """)
    code = """
        %%tfjob --as run --env HF_TOKEN=from-option --set db_password=from-set {flag}
        import os
        secret = "from-literal"
        seen = [os.environ["HF_TOKEN"], api_key, secret, config, url, db_password, pad_token]
        print(seen); display(seen); mlt.log_markdown(str(seen)); mlt.log_table([seen])
        open("seen.txt", "w").write(str(seen))
        raise ValueError(seen, "from-literal")
    """
    plan = notebook.run(code.format(flag="--dry-run")).stdout
    cell = notebook.finish(notebook.start(code.format(flag="")))
    run = mlt.get(notebook.value("run.name"))
    # The variables themselves come back whole. Only their pickles, which have no suffix, hold them.
    pickles = [path for path in (run.folder / "outputs").iterdir() if not path.suffix]
    files = [path for path in run.folder.rglob("*") if path.is_file() and path not in pickles]
    stored = "".join(path.read_text() for path in files)

    assert all(secret in Path("seen.txt").read_text() for secret in secrets)
    for shown in (plan, str(cell), stored):
        assert [secret for secret in secrets if secret in shown] == []
        assert "<padding>" in shown


def test_a_run_from_another_home_is_shown_but_not_unpickled(monkeypatch, tmp_path, home):
    run = mlt.tfjob("import jupyter_mltrain as mlt; mlt.log(loss=1); answer = 42").wait()
    shutil.copytree(run.folder, tmp_path / "other/runs" / run.name)
    shutil.copytree(home / "blobs", tmp_path / "other/blobs")
    monkeypatch.setenv("MLTRAIN_HOME", str(tmp_path / "other"))

    foreign = mlt.get(run.name)
    assert (foreign.history, "answer" in foreign.outputs) == ({"loss": [1]}, True)
    for use in (lambda: foreign.outputs["answer"], foreign.clone):
        with pytest.raises(mlt.Error, match="trust=True"):
            use()
    assert mlt.get(run.name, trust=True).outputs["answer"] == 42

    (foreign.folder / "events.jsonl").write_text("")
    with pytest.raises(mlt.Error, match="not started from this home"):
        mlt.get(run.name).wait()


def test_cluster_options_are_accepted_and_said_to_be_unused():
    run = mlt.tfjob("pass", image="tensorflow/tensorflow", pip=["a", "b"], cpu=1000).wait()
    assert codes(run) == ["ignored-locally", "cores-shared"]
    assert "`--image`, `--pip`" in run.findings[0].message
