"""`--require`, in jobs, steps and searches."""

import pytest
import scrapbook
from support.commands import papermill
from support.files import write_notebook
from support.runs import failure_of

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")


def test_a_job_fails_with_the_values_and_keeps_its_variables():
    bar, loss = 0.9, 0.0  # noqa: F841 (the conditions read them, and `loss` is out of date)
    code = "auc = {'test': 0.85}; mlt.log(loss=0.5)"
    required = ["auc['test'] > bar", "auc", "loss < 0.1"]
    run = mlt.tfjob(code, require=required, retries=2, workers=2)
    failure = failure_of(run)

    assert failure.code == "requirement-failed"
    assert failure.message.endswith(
        "`auc['test'] > bar` is false: `auc['test']` is 0.85, `bar` is 0.9. "
        "`loss < 0.1` is false: `loss` is 0.5."
    )
    assert (run.partial_outputs["auc"], run.replicas[0].restarts) == ({"test": 0.85}, 0)
    assert mlt.tfjob(code, require=required[:2], set={"bar": 0.8}).wait().outputs["auc"]


def test_a_function_a_mistyped_name_and_a_search():
    def train():
        return {"accuracy": 0.5}

    run = mlt.tfjob(train, require="acuracy > 0.9")
    assert "Did you mean `accuracy`?" in failure_of(run).hint
    assert dict(run.partial_outputs) == {"accuracy": 0.5}

    search = {"minimize": "cost", "params": {"n": "1..3"}, "algorithm": "grid"}
    run = mlt.experiment("cost = n", require="n > 1", **search).wait()
    assert run.best.params == {"n": 2}


def test_a_step_that_falls_short_fails_papermill_and_its_metrics_are_a_scrap():
    cells = [
        "%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt",
        "%%step baseline\nbar = 0.9",
        "%pipeline first",
        '%%step score --require "auc > bar"\nauc = 0.85\nmlt.log(auc=auc)',
        "%%step publish\nprint('published', auc)",
        "%pipeline gated",
    ]
    log = papermill(write_notebook("in.ipynb", *cells), status=1)
    scrap = scrapbook.read_notebook("out.ipynb").scraps["gated"].data

    assert "`auc > bar` is false: `auc` is 0.85, `bar` is 0.9." in log
    assert scrap["metrics"] == {"auc": 0.85}
    assert [step["status"] for step in scrap["steps"]] == ["Succeeded", "Failed", "Skipped"]
