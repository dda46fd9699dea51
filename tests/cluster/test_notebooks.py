"""Notebooks on a cluster: under papermill, and as the job."""

import pytest
from support import kube
from support.commands import accuracy_of_example, mltrain
from support.files import outputs_of, write_notebook

import jupyter_mltrain as mlt


@pytest.mark.thorough
@kube.takes_turns
def test_the_example_with_gpus(namespace, monkeypatch):
    monkeypatch.setenv("MLTRAIN_IMAGE", kube.given("IMAGE_TENSORFLOW"))
    monkeypatch.setenv("MLTRAIN_ALLOW", "no-gpu")
    assert accuracy_of_example("cluster.ipynb") > 88
    assert [replica.status for replica in mlt.get("on-gpus").replicas] == ["Succeeded"] * 2


@pytest.mark.thorough
@kube.takes_turns
def test_each_trial_of_a_notebook_brings_its_executed_copy_back(namespace, monkeypatch):
    monkeypatch.setenv("MLTRAIN_IMAGE", kube.given("IMAGE_NOTEBOOK"))
    monkeypatch.setenv("MLTRAIN_ALLOW", "no-gpu")
    cells = [
        "%load_ext jupyter_mltrain\nprint('size', size)",
        "assert size == 1, 'too big'\ncost = 5",
    ]
    write_notebook("tune.ipynb", *cells, parameters="size = 9")
    mltrain("run", "tune.ipynb", "--gpus", 1, "--param", "size=1,2", "--minimize", "cost")
    trials = {trial.parameters["size"]: trial for trial in mlt.get("tune").trials}
    assert (trials[1].value, trials[2].status) == (5, "Failed")
    assert outputs_of(trials[1].artifacts[0].path)[0].text == "size 1\n"
    assert outputs_of(trials[2].artifacts[0].path)[-1].evalue == "too big"


def test_an_image_without_papermill_or_an_index_says_so(namespace):
    run = mlt.tfjob(write_notebook("a.ipynb", "a = 1"), env={"PIP_NO_INDEX": "1"})
    with pytest.raises(mlt.RunFailed, match="needs papermill and IPython"):
        run.wait()
