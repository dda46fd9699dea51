"""A whole notebook as the job or the trial: from a shell and from Python."""

import nbformat
import pytest
from support.commands import mltrain
from support.files import outputs_of, write, write_notebook
from support.runs import DIGITS

import jupyter_mltrain as mlt


def executed(run):
    [artifact] = run.artifacts
    nbformat.validate(nbformat.read(artifact.path, 4))
    return outputs_of(artifact.path)


def test_a_notebook_is_distributed_and_its_executed_copy_is_an_artifact():
    write("helper.py", "GREETING = 'hello'")
    cells = [
        DIGITS,
        "import helper\n%time print(helper.GREETING, lr, label)\n!echo from the shell",
        "model = build(lr)\nhistory = model.fit(x, y, epochs=2)",
        "from IPython.display import HTML\nHTML('<b>done</b>')",
    ]
    write_notebook("train.ipynb", *cells, parameters="lr = 0.1\nlabel = 'a'")
    mltrain("run", "train.ipynb", "--workers", 2, "--set", "lr=0.01", "--set", "label=007")

    run = mlt.get("train")
    assert run.parameters == {"lr": 0.01, "label": "007"}
    assert len(run.history["loss"]) == 2
    assert run.replicas[0].history == run.replicas[1].history  # they trained as one
    outputs = executed(run)
    printed = "".join(output.get("text", "") for output in outputs)
    assert "hello 0.01 007" in printed
    assert "from the shell" in printed
    assert outputs[-1]["data"]["text/html"] == "<b>done</b>"
    assert run.outputs["model"].count_params() == 1210


def test_a_search_goes_over_the_parameters_cell_and_a_failure_keeps_its_notebook():
    cells = ["print('size', size)", "assert size != 3, 'too big'\ncost = abs(size - 2)"]
    write_notebook("tune.ipynb", *cells, parameters="size = 9")
    mltrain("run", "tune.ipynb", "--param", "size=1..3", "--minimize", "cost")
    search = mlt.get("tune")
    assert search.best.parameters == {"size": 2}
    [failed] = [trial for trial in search.trials if trial.status == "Failed"]
    printed, error = executed(failed)
    assert (printed.text, error.evalue) == ("size 3\n", "too big")


@pytest.mark.thorough
def test_a_notebook_with_magics_of_its_own_runs_them():
    cells = ["%load_ext jupyter_mltrain", "%%tfjob inner\ndouble = n * 2", "print(double)"]
    path = write_notebook("outer.IPYNB", *cells, parameters="n = 1")
    run = mlt.tfjob(path, set={"n": 4}).wait()
    assert executed(run)[-1].text == "8\n"
    assert (mlt.get("inner").folder / "run.json").read_text().count(str(path.resolve())) == 1
    assert "[cannot-distribute]" in mltrain("run", path, "--workers", 2, status=2).stderr


@pytest.mark.parametrize(
    ("spoil", "words", "code"),
    [
        (lambda text: text, ["--set", "sise=1"], "unknown-parameter"),
        (lambda text: text, ["--", "-v"], "bad-option"),
        (lambda text: text[:-20], [], "bad-script"),
        (lambda text: "[]", [], "bad-script"),
        (lambda text: text.replace('"language": "python"', '"language": "R"'), [], "bad-script"),
        (lambda text: text.replace("print(size)", "print(size"), [], "syntax-error"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_starts(own_home, spoil, words, code):
    path = write_notebook("a.ipynb", "print(size)", parameters="size = 9")
    path.write_text(spoil(path.read_text()))
    assert f"[{code}]" in mltrain("run", path, *words, status=2).stderr
    assert mlt.runs() == []
