"""Real DistributedDataParallel in pods, from a kernel that has a CPU build of PyTorch."""

import json
import site

import pytest
from support import kube
from support.files import ROOT, write
from support.kernels import Notebook
from support.pytorch_ddp import DDP, SETUP, check_it_equals_one_process

import jupyter_mltrain as mlt


@pytest.fixture
def start_kernel(tmp_path, monkeypatch):
    """PyTorch's Python, with this project's packages behind its own."""
    python = kube.given("TORCH_PYTHON")
    paths = [*site.getsitepackages(), str(ROOT)]
    write("site/sitecustomize.py", f"import sys\nsys.path += {paths!r}")
    spec = {"argv": [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]}
    spec |= {"display_name": "torch", "env": {"PYTHONPATH": str(tmp_path / "site")}}
    write("jupyter/kernels/torch/kernel.json", json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    return lambda: Notebook("torch")


@pytest.mark.thorough
@pytest.mark.parametrize("engine", ["job", "pytorchjob", "trainjob"])
@kube.takes_turns
def test_ddp_has_one_process_for_each_gpu(engine, namespace, start_kernel):
    if engine not in kube.served():
        pytest.skip(f"The cluster has no operator for {engine}.")
    options = f"--engine {engine} --image {kube.given('IMAGE_TORCH')} --workers 2 --gpus 2"
    options += " --allow no-gpu"
    with start_kernel() as kernel:
        kernel.run(SETUP)
        kernel.run(f"%%pytorchjob {options} --as run\n{DDP}")
        check_it_equals_one_process(kernel)

    lines = [line for line in mlt.get("pytorchjob").logs().splitlines() if " 4 " in line]
    assert sorted(lines) == [f"[worker-{rank // 2}] {rank} 4 {rank % 2} 0,1" for rank in range(4)]
