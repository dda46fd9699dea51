"""Unchanged Keras 3 `fit` on several workers equals one process at the same batch size."""

import functools
import json
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.files import ROOT, write
from support.runs import codes

import jupyter_mltrain as mlt

pytestmark = pytest.mark.timeout(1500)

# Read as text: collecting the tests should not import TensorFlow.
SOURCE = (ROOT / "tests/support/keras_cases.py").read_text()
NAMES = re.findall(r"^@case.*\ndef (\w+)", SOURCE, re.M) + [f"random_{n}" for n in range(8)]
# `make test-oldest` leaves out some cases that are much like others.
NAMES = [name for name in NAMES if not re.search(os.environ.get("SKIPPED_CASES", "^$"), name)]
# Three workers have unequal shares. They also exchange over gRPC, where two use shared memory.
ON_THREE = [
    name for name in NAMES if re.search("last_batch|masked|^own_loop|dropout_and|pen", name)
]
TOLERANCE = {"mixed_float16": 1e-4}

EVERY_CASE = """
import pickle, sys
sys.path.insert(0, {tests!r})
import jupyter_mltrain as mlt, keras_cases
results = {{}}
for name in {names!r}:
    results[name] = keras_cases.run_case(name)
    mlt.log({{"finished " + name: 1}})
with open({folder!r} + f"/{{mlt.replica().rank}}.pickle", "wb") as file:
    pickle.dump(results, file)
"""


@pytest.fixture(scope="module")
def results_on(tmp_path_factory):
    def results(workers):
        folder = tmp_path_factory.mktemp("matrix")
        names = ON_THREE if workers == 3 else NAMES
        code = EVERY_CASE.format(tests=str(ROOT / "tests/support"), names=names, folder=str(folder))
        ways = {}
        if workers == 1:  # plain Python, with nothing of the runtime in it
            subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
        else:
            env = {"MLTRAIN_SHARED_MEMORY": str(int(workers == 2))}
            run = mlt.tfjob(code, workers=workers, out="mlt", env=env, timeout=1200).wait()
            assert set(codes(run)) <= {"poor-scaling"}
            ways = ways_taken(run)
        found = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(workers)]
        for name, way in ways.items():
            found[0][name]["way_taken"] = way
        return found

    # A future keeps a failure too, so that a broken job is not run again for each case.
    with ThreadPoolExecutor(1) as pool:
        started = functools.cache(functools.partial(pool.submit, results))
        yield lambda workers: started(workers).result()


def ways_taken(run):
    """The way of splitting that the chief had last reported when each case ended."""
    ways, way = {}, None
    for line in (run.folder / "events.jsonl").read_text().splitlines():
        event = json.loads(line)
        way = event["way"] if event["type"] == "split" else way
        if event.get("from") == "worker-0":
            ways.update(dict.fromkeys(re.findall(r'"finished (\w+)"', line), way))
    return ways


@pytest.mark.parametrize(
    ("workers", "name"), [*((2, name) for name in NAMES), *((3, name) for name in ON_THREE)]
)
def test_equals_one_process(results_on, workers, name):
    expected = results_on(1)[0][name]
    chief, *others = (results[name] for results in results_on(workers))
    tolerance = TOLERANCE.get(name, 1e-5)

    assert chief["weights"]
    assert chief["way_taken"] in expected["way"].split(" or ")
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
import pathlib, sys
sys.path.insert(0, {tests!r})
import jupyter_mltrain as mlt, keras_cases
weights = keras_cases.run_case("wide_eager")["weights"]
boards = pathlib.Path("/proc/self/smaps").read_text().split("/memfd:gradients")[1:]
kilobytes = [int(board.split("Rss:")[1].split()[0]) for board in boards]
"""
# Python imports this as it starts, before the workers connect.
ONE_CANNOT_SHARE = """
import json, os
create = os.memfd_create
def memfd_create(*args):
    if json.loads(os.environ.get("TF_CONFIG", "{{}}")).get("task", {{}}).get("index") == {unable}:
        raise OSError("not here")
    return create(*args)
os.memfd_create = memfd_create
"""


@pytest.mark.thorough
@pytest.mark.parametrize(("unable", "boards"), [(-1, 2), (1, 0)])
def test_large_gradients_go_through_memory_if_every_worker_can(
    results_on, unable, boards, monkeypatch
):
    site = write("site/sitecustomize.py", ONE_CANNOT_SHARE.format(unable=unable))
    monkeypatch.setenv("PYTHONPATH", str(site.parent.absolute()))
    monkeypatch.setenv("MLTRAIN_WARM", "no")
    code = WIDE_CASE.format(tests=str(ROOT / "tests/support"))
    outputs = mlt.tfjob(code, workers=2, out=["weights", "kilobytes"]).wait().outputs

    assert [size > 500 for size in outputs["kilobytes"]] == [True] * boards
    expected = results_on(1)[0]["wide_eager"]["weights"]
    for got, wanted in zip(outputs["weights"], expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5)
