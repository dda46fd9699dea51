"""The example notebooks, through papermill. Others are in `cluster` and `pytorch`."""

import shutil

import pytest
import scrapbook
from support.commands import accuracy_of_example, papermill
from support.files import ROOT, outputs_of

import jupyter_mltrain as mlt

PLAIN = ["digits", "search", "parameter-servers", "submarine"]


def test_no_example_is_left_without_a_test():
    tested = {*PLAIN, "parameterized", "stuck-experiment", "pipeline", "cluster", "pytorch"}
    tested.add("fine-tuning")
    tested.add("nightly")  # in test_tracking.py
    assert {path.stem for path in (ROOT / "examples").glob("*.ipynb")} == tested


@pytest.mark.thorough  # in CI, tests/package runs the first two
@pytest.mark.parametrize("name", PLAIN)
def test_an_example_trains_a_good_model(name):
    assert accuracy_of_example(f"{name}.ipynb") > 88


@pytest.mark.thorough
def test_the_parameterized_example():
    assert accuracy_of_example("parameterized.ipynb", "-p", "workers", 1, "-p", "lr", 0.02) > 88
    told = scrapbook.read_notebook("out.ipynb").scraps["nightly"].data
    assert told["parameters"]["lr"] == 0.02
    assert len(mlt.get(told["name"]).replicas) == 1


@pytest.mark.thorough
def test_the_stuck_experiment_is_diagnosed_and_its_fix_runs():
    assert accuracy_of_example("stuck-experiment.ipynb") > 88
    assert "writes no summaries" in outputs_of("out.ipynb")[0]["data"]["text/plain"]


@pytest.mark.thorough
def test_the_pipeline_example_leaves_its_graph():
    papermill(shutil.copy(ROOT / "examples/pipeline.ipynb", "."))
    scraps = scrapbook.read_notebook("out.ipynb").scraps
    assert {scrap.data["status"] for scrap in scraps.values()} == {"Succeeded"}
    pages = [output.get("data", {}).get("text/html", "") for output in outputs_of("out.ipynb")]
    assert any("publish" in page and "svg" in page for page in pages)
