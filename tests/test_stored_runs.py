"""What a released version stored opens whole. Never change the folders under `stored/`."""

import json
import shutil
from pathlib import Path

from support import ROOT, mltrain

import jupyter_mltrain as mlt
from jupyter_mltrain.records.folder import FORMAT


def test_every_format_has_a_stored_run():
    stored = {path.name for path in (ROOT / "tests/stored").iterdir()}
    assert stored == {f"format-{number}" for number in range(1, FORMAT + 1)}


def test_a_pipeline_of_format_3_opens(own_home):
    shutil.copytree(ROOT / "tests/stored/format-3", own_home)
    run = mlt.get("stored", trust=True)

    assert (run.status, run.parameters["rate"]) == ("Succeeded", 0.5)
    assert {name: step.status for name, step in run.steps.items()} == {
        "prepare": "Succeeded",
        "measure": "Succeeded",
        "publish": "Skipped",
    }
    assert dict(run.outputs) == {"sizes": [1, 2], "area": [0.5, 1.0]}
    assert [item.outputs["area"] for item in run.steps["measure"].items] == [0.5, 1.0]
    assert run.logs() == "[prepare] hello\n"
    assert run.name in mltrain("list").stdout


def test_a_search_of_format_2_opens(own_home):
    shutil.copytree(ROOT / "tests/stored/format-2", own_home)
    run = mlt.get("stored", trust=True)

    assert (run.status, run.parameters) == ("Succeeded", {"rate": 0.5})
    assert [(t.params, t.status, t.value) for t in run.trials] == [
        ({"size": 1, "kind": "a"}, "Succeeded", 0.25),
        ({"size": 2, "kind": "a"}, "Failed", None),
        ({"size": 3, "kind": "a"}, "Succeeded", 0.75),
    ]
    assert (dict(run.outputs), run.history) == (
        {"kind": "a", "size": 1, "step": 2},
        {"loss": [0.5, 0.25]},
    )
    assert "AssertionError" in run.trials[1].logs()
    assert list(run.plot().data[0].y) == [0.5, 0.25]
    assert run.name in mltrain("list").stdout


def test_a_job_of_format_1_opens(own_home):
    shutil.copytree(ROOT / "tests/stored/format-1", own_home)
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
