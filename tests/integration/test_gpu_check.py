"""`mltrain doctor --gpu`. With no GPU at hand, its jobs are also run on the CPU."""

import json

from support.commands import mltrain

import jupyter_mltrain as mlt
from jupyter_mltrain.diagnostics import gpus


def test_it_says_that_this_machine_has_no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = mltrain("doctor", "--gpu", "--json", status=1)

    [finding] = json.loads(done.stdout)["findings"]
    assert finding["severity"] == "error"
    assert "GPU" in finding["message"]
    assert "--gpu" in mltrain("doctor", "--gpu", "job.yaml", status=2).stderr
    assert "--gpu" in mltrain("doctor", "--image", "python:3.11", status=2).stderr


def test_it_compares_two_workers_with_one():
    report = gpus.examine({"gpus": 0}, size={"rows": 16, "width": 4})

    assert report.ok, report
    messages = [finding.message for finding in report.findings]
    assert messages[0] == "TensorFlow trained on the CPU."
    assert "Two workers reached the same losses as one." in messages
    assert "rows a second" in messages[-1]
    assert mlt.get("gpu-check").plan["split"] == "batch"
