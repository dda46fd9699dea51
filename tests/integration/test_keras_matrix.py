"""Unchanged Keras 3 `fit` on several workers equals one process at the same batch size."""

import functools
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support.files import ROOT
from support.runs import codes

import jupyter_mltrain as mlt

pytestmark = pytest.mark.timeout(900)

# Read as text: collecting the tests should not import TensorFlow.
SOURCE = (ROOT / "tests/support/keras_cases.py").read_text()
NAMES = [block.partition("(")[0] for block in SOURCE.split("@case\ndef ")[1:]]
UNEVEN = [name for name in NAMES if "last_batch" in name or "loss" in name or "own" in name]
TOLERANCE = {"mixed_float16": 1e-4}

EVERY_CASE = """
import pickle, sys
sys.path.insert(0, {tests!r})
import jupyter_mltrain as mlt, keras_cases
results = {{name: keras_cases.run_case(name) for name in {names!r}}}
with open({folder!r} + f"/{{mlt.replica().rank}}.pickle", "wb") as file:
    pickle.dump(results, file)
"""


@pytest.fixture(scope="module")
def results_on(tmp_path_factory):
    @functools.cache
    def results(workers):
        folder = tmp_path_factory.mktemp("matrix")
        names = UNEVEN if workers == 3 else NAMES
        code = EVERY_CASE.format(tests=str(ROOT / "tests/support"), names=names, folder=str(folder))
        if workers == 1:  # plain Python, with nothing of the runtime in it
            subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
        else:
            assert codes(mlt.tfjob(code, workers=workers, out="mlt").wait()) == []
        return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(workers)]

    return results


@pytest.mark.parametrize(
    ("workers", "name"), [*((2, name) for name in NAMES), *((3, name) for name in UNEVEN)]
)
def test_equals_one_process(results_on, workers, name):
    expected = results_on(1)[0][name]
    chief, *others = (results[name] for results in results_on(workers))
    tolerance = TOLERANCE.get(name, 1e-5)

    assert chief["weights"]
    for got, wanted in zip(chief["weights"], expected["weights"], strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance)
    assert chief["history"].keys() == expected["history"].keys()
    for metric, values in expected["history"].items():
        np.testing.assert_allclose(chief["history"][metric], values, tolerance, tolerance)
    for got, wanted in zip(chief["extra"], expected["extra"], strict=True):
        np.testing.assert_allclose(got, wanted, tolerance, tolerance)
    for other in others:
        np.testing.assert_equal(other["weights"], chief["weights"])
        np.testing.assert_equal(other["history"], chief["history"])


WIDE_CASE = """
import os, pathlib, sys
sys.path.insert(0, {tests!r})
import jupyter_mltrain as mlt, keras_cases
if mlt.replica().rank == {unable}:
    del os.memfd_create
weights = keras_cases.run_case("wide_eager")["weights"]
boards = pathlib.Path("/proc/self/smaps").read_text().split("/memfd:gradients")[1:]
kilobytes = [int(board.split("Rss:")[1].split()[0]) for board in boards]
"""


@pytest.mark.parametrize(("unable", "boards"), [(None, 2), (1, 0)])
def test_large_gradients_go_through_memory_if_every_worker_can(results_on, unable, boards):
    code = WIDE_CASE.format(tests=str(ROOT / "tests/support"), unable=unable)
    outputs = mlt.tfjob(code, workers=2, out=["weights", "kilobytes"]).wait().outputs

    assert [size > 500 for size in outputs["kilobytes"]] == [True] * boards
    expected = results_on(1)[0]["wide_eager"]["weights"]
    for got, wanted in zip(outputs["weights"], expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5)
