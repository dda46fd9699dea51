"""The next step that a common error names works when it is pasted in."""

import re

import pytest
from support.kernels import Notebook

import jupyter_mltrain as mlt

TRAIN = "lr = 0.1\nval_loss = lr"
SEARCH = "%%experiment --trials 1"


@pytest.fixture(scope="module")
def kernel(plain_python):
    with Notebook() as notebook:
        notebook.run("%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt")
        yield notebook


def advice(text, start):
    """The last piece of code in the text that starts so."""
    return re.findall(rf"[`']({re.escape(start)}[^`']*)[`']", text)[-1]


@pytest.mark.parametrize(
    ("cell", "wrong", "start"),
    [
        (f"%%tfjob HERE 1\n{TRAIN}", "--worker", "--w"),
        (f"{SEARCH} --param lr=1,2 HERE\n{TRAIN}", "", "--minimize"),
        (f"{SEARCH} --minimize val_loss HERE\n{TRAIN}", "", "--param lr"),
        (f"{SEARCH} --minimize val_loss --param HERE=1,2\n{TRAIN}", "llr", "lr"),
        (
            f"%%experiment --minimize lr --param lr=1,2 --start lr=1 --start lr=2 HERE\n{TRAIN}",
            "--trials 1",
            "--trials",
        ),
        (f"HERE\n{TRAIN}", "%%step", "%%step"),
        (f"%%tfjob --out HERE\n{TRAIN}", "val_los", "val"),
    ],
    ids=["option", "objective", "no-param", "param", "budget", "step-name", "output"],
)
def test_a_refused_cell_runs_with_what_the_hint_gives(kernel, cell, wrong, start):
    error = kernel.fail(cell.replace("HERE", wrong))

    assert not kernel.finish(kernel.start(cell.replace("HERE", advice(error, start)))).error


def test_a_cell_that_uses_mlt_unimported_is_told_the_import(kernel):
    kernel.run("del mlt")
    cell = "%%tfjob\nmlt.log(loss=1)"

    kernel.run(advice(kernel.fail(cell), "import"))
    kernel.run(cell)


def test_a_range_that_was_meant_to_be_real_is_pointed_out(kernel):
    kernel.run("%%experiment --minimize loss --param rate=0..1 --trials 3 --as run\nloss = rate")

    assert advice(kernel.value("run.findings[0].hint"), "rate=") == "rate=0.0..1.0"


def test_a_trial_that_prints_as_the_hint_says_has_a_score(kernel):
    line = f"{SEARCH} --minimize error --param size=3,4 --as run\nsize = 0\n"
    printed = advice(kernel.fail(f"{line}print(size)"), "error=").replace("VALUE", "{size}")

    kernel.run(f"{line}print(f'{printed}')")
    assert kernel.value("run.best.value == size")


def test_the_hint_of_a_failed_run_brings_back_what_it_had(kernel):
    kernel.run(advice(kernel.fail("%%tfjob\nprecious = 42\n1 / 0"), "%mltrain attach"))

    assert kernel.value("precious") == 42


def test_the_hint_of_a_wait_that_ran_out_stops_the_run(kernel):
    run = mlt.tfjob("import time; time.sleep(1000)")
    with pytest.raises(mlt.Error) as raised:
        run.wait(timeout=0.1)

    kernel.run("%" + advice(raised.value.hint, "mltrain stop"))
    assert run.status == "Stopped"
