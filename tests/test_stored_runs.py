"""What a released version stored opens whole. Never change the folders under `stored/`."""

import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, mltrain

import jupyter_mltrain as mlt
from jupyter_mltrain.store.folder import FORMAT


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_run_of_each_format_opens(number, own_home):
    shutil.copytree(ROOT / f"tests/stored/format-{number}", own_home)
    run = mlt.get("stored", trust=True)

    assert (run.status, run.parameters) == ("Succeeded", {"rate": 0.5})
    assert [(r.name, r.status) for r in run.replicas] == [
        ("worker-0", "Succeeded"),
        ("worker-1", "Succeeded"),
    ]
    assert run.history == {"loss": [0.5, 0.25]}
    assert run.logs("worker-1") == "hello\n"
    assert [finding.code for finding in run.findings] == ["ignored-locally"]
    assert json.loads(Path(run.artifacts[0].path).read_text())["rows"] == [[1]]
    assert run.outputs["box"].area() == 6
    assert run.outputs["scaled"](4) == 2
    assert run.outputs["array"].tolist() == [0, 1, 2]
    assert run.name in mltrain("list").stdout
