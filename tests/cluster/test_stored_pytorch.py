"""The PyTorch job that a released version stored opens whole, and runs again."""

import json
import os
import site
import subprocess

from stored.homes import unpack
from support import kube
from support.files import ROOT, write

SCRIPT = """
import json, torch
import jupyter_mltrain as mlt

def describe(run):
    model, rows = run.outputs["wrapped"], run.outputs["rows"]
    return {
        "types": [type(model).__name__, type(model.weight).__name__, str(rows.dtype)],
        "predicted": model(rows).tolist(),
        "is_seeded": torch.equal(run.outputs["drawn"], expected),
        "history": run.history,
    }

torch.manual_seed(0)
expected = torch.rand(2)
run = mlt.get("stored-pytorch")
print(json.dumps([describe(run), describe(run.clone(rate=0.125).wait())]))
"""


def test_a_stored_pytorch_job_opens_and_its_clone_trains(own_home, tmp_path):
    python = kube.given("TORCH_PYTHON")
    unpack(own_home, python)
    paths = [*site.getsitepackages(), str(ROOT)]
    write("site/sitecustomize.py", f"import sys\nsys.path += {paths!r}")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}

    done = subprocess.run([python, "-c", SCRIPT], env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    both = {
        "types": ["Net", "Parameter", "torch.bfloat16"],
        "is_seeded": True,
        "history": {"loss": [1.0]},
    }
    assert json.loads(done.stdout) == [
        both | {"predicted": [0.5] * 4},
        both | {"predicted": [0.75] * 4},
    ]
