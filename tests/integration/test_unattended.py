"""Notebooks that nobody watches: under papermill, nbconvert and `jupyter execute`."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
import scrapbook
from support.commands import papermill
from support.files import outputs_of, write_notebook
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

LOAD = "%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt"
AWKWARD = """a "b" 'c' {d} $e"""
RUNNERS = {
    "papermill": ["papermill", "in.ipynb", "out.ipynb"],
    "nbconvert": ["jupyter-nbconvert", "--execute", "--to=notebook", "--output=out", "in.ipynb"],
    "execute": ["jupyter-execute", "--output=out", "in.ipynb"],
}


def start(runner):
    program, *words = RUNNERS[runner]
    return subprocess.Popen(
        [Path(sys.executable).with_name(program), *words],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's `&` ignores it
    )


def test_parameters_reach_code_and_options_and_the_results_are_data():
    cell = """
        %%tfjob fed --on {target} --workers {workers} --description {note} --strategy none
        mlt.log(loss=lr * 2)
        echo = note
    """
    search = "%%experiment tuned --minimize cost --param size=1..3\ncost = abs(size - 2)"
    defaults = "lr, workers, target, note = 1.0, 1, 'cluster', ''"
    write_notebook("in.ipynb", LOAD, cell, search, "print(echo)", parameters=defaults)
    given = {"lr": 1e-05, "workers": 2, "target": "local", "note": AWKWARD}
    log = papermill("in.ipynb", *(word for pair in given.items() for word in ("-p", *pair)))

    run, scraps = mlt.get("fed"), scrapbook.read_notebook("out.ipynb").scraps
    told = scraps["fed"].data
    assert (told["name"], told["status"]) == (run.name, "Succeeded")
    assert (told["parameters"], told["metrics"]) == (
        {"lr": 1e-05, "note": AWKWARD},
        {"loss": 2e-05},
    )
    assert scraps["tuned"].data["metrics"] == {"cost": 0}
    assert outputs_of("out.ipynb")[-1].text == f"{AWKWARD}\n"
    assert any(run.name in line and "Succeeded" in line for line in log.splitlines())
    record = run._live.record
    assert (record.description, len(run.replicas)) == (AWKWARD, 2)
    assert (record.notebook, record.notebook_parameters) == (str(Path.cwd() / "out.ipynb"), given)


@pytest.mark.parametrize("runner", RUNNERS)
def test_each_runner_waits_and_keeps_the_final_view(runner):
    cell = f"%%tfjob {runner}\nfor loss in (3, 2):\n    mlt.log(loss=loss)"
    write_notebook("in.ipynb", LOAD, cell, "print(loss)")
    process = start(runner)
    assert process.wait() == 0, process.stderr.read()
    outputs = outputs_of("out.ipynb")
    [view] = [output["data"] for output in outputs if "data" in output]
    assert "Succeeded" in view["text/html"]
    assert "svg" in view["text/html"]
    assert not any("widget-view" in form for form in view)
    assert outputs[-1].text == "2\n"
    assert scrapbook.read_notebook("out.ipynb").scraps[runner].data["metrics"] == {"loss": 2}
    assert Path(mlt.get(runner)._live.record.notebook).parent == Path.cwd()


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_failed_run_fails_the_runner_with_its_cause(runner):
    write_notebook("in.ipynb", LOAD, "%%tfjob broken\nraise ValueError('bad' + ' batch')")
    process = start(runner)
    assert "ValueError: bad batch" in process.communicate()[1]
    assert process.returncode == 1
    if runner == "papermill":  # the others write nothing then
        assert "bad batch" in outputs_of("out.ipynb")[-1].evalue
        assert scrapbook.read_notebook("out.ipynb").scraps["broken"].data["status"] == "Failed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("cell", ["%%tfjob endless\n{}", "mlt.tfjob({!r}, 'endless').wait()"])
def test_a_signal_to_papermill_stops_the_run(cell, number):
    write_notebook("in.ipynb", LOAD, cell.format(f"open('begun', 'w').close()\n{gate()}"))
    process = start("papermill")
    until(Path("begun").exists)
    process.send_signal(number)
    process.communicate()
    until(lambda: mlt.get("endless").status == "Stopped")
