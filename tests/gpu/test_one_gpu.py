"""Jobs on a real GPU. This process stands for a notebook that does not use the GPU itself."""

import copy
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support.runs import codes, failure_of
from support.waiting import until

import jupyter_mltrain as mlt
from jupyter_mltrain.views import wording

torch = pytest.importorskip("torch")

DEVICE = os.environ.get("TEST_DEVICE")
HAS_GPU = DEVICE == "cuda"
ROWS = torch.randn(32, 8, generator=torch.Generator().manual_seed(0))


def start(code, name=None, gpus=1, **options):
    return mlt.pytorchjob(code, name, gpus=gpus, **options)


def findings(run):
    """On a CPU, every job rightly says that it sees no GPU."""
    return [code for code in codes(run) if HAS_GPU or code != "gpu-not-seen"]


def make_model():
    torch.manual_seed(0)
    layers = [
        torch.nn.Linear(8, 8),
        torch.nn.BatchNorm1d(8),
        torch.nn.Tanh(),
        torch.nn.Linear(8, 8),
    ]
    layers[3].weight = layers[0].weight
    return torch.nn.Sequential(*layers)


def train(model, optimizer, device):
    for rows in ROWS.to(device).split(8):
        optimizer.zero_grad()
        (model(rows) - rows).square().mean().backward()
        optimizer.step()


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)


def assert_alike(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), atol=1e-4, rtol=1e-3)


def test_a_job_sees_its_gpu_and_a_job_without_one_sees_none():
    def look():
        return {"count": torch.cuda.device_count(), "sum": torch.ones(3, device=DEVICE).sum()}

    run = start(look).wait()
    assert (run.outputs["count"], run.outputs["sum"].item()) == (int(HAS_GPU), 3)
    assert run.replicas[0].gpus == [os.environ["CUDA_VISIBLE_DEVICES"]]
    assert findings(run) == []
    assert start(lambda: torch.cuda.device_count(), "none", gpus=0).wait().outputs["result"] == 0


def test_a_model_comes_back_to_the_cpu_and_returns_to_the_gpu_with_its_optimizer():
    model, here = make_model(), make_model()
    here_optimizer = sgd(here)

    def first():
        device = torch.device(DEVICE)
        optimizer = sgd(model.to(device))
        train(model, optimizer, device)
        return {"trained": model, "optimizer": optimizer, "device": device}

    outputs = start(first).wait().outputs
    trained, optimizer, device = outputs["trained"], outputs["optimizer"], outputs["device"]
    for each in ((trained, optimizer, device), (here, here_optimizer, "cpu")):
        train(*each)
    train(here, here_optimizer, "cpu")
    assert_alike(trained, here)
    assert trained[3].weight is trained[0].weight
    assert not torch.cuda.is_initialized()

    def second():
        train(trained, optimizer, device)
        return {"trained": trained, "place": trained[0].weight.device.type}

    outputs = start(second).wait().outputs
    train(here, here_optimizer, "cpu")
    assert outputs["place"] == DEVICE
    assert_alike(outputs["trained"], here)


def test_a_notebook_that_uses_the_gpu_has_its_own_objects_updated_there():
    pytest.importorskip("IPython")
    script = f"""
        from IPython.core.interactiveshell import InteractiveShell
        for cell in [
            "%load_ext jupyter_mltrain\\nimport torch",
            "model = torch.nn.Linear(2, 1).to({DEVICE!r}); weight = model.weight",
            "before = weight.detach().clone(); torch.manual_seed(1)",
            "%%pytorchjob --gpus 1\\nmodel.weight.data += 1\\n"
            "drawn = torch.rand(2, device={DEVICE!r})",
            "assert weight is model.weight and torch.equal(weight, before + 1)",
            "assert weight.device.type == drawn.device.type == {DEVICE!r}",
            "after = torch.rand(2, device={DEVICE!r}); torch.manual_seed(1)",
            "assert all(torch.equal(t, torch.rand(2, device={DEVICE!r})) for t in (drawn, after))",
        ]:
            InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
    """
    variables = os.environ | {"IPYTHONDIR": "ipython"}
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], env=variables, check=True)


def test_the_notebooks_seed_reaches_the_gpu():
    def draw():
        first = torch.rand(4, device=DEVICE)
        torch.manual_seed(7)
        return torch.equal(first, torch.rand(4, device=DEVICE))

    torch.manual_seed(7)
    assert start(draw).wait().outputs["result"]


def test_mixed_precision_trains_and_its_scaler_comes_back():
    model, here = make_model(), make_model()
    train(here, sgd(here), "cpu")

    def in_half_precision():
        optimizer = sgd(model.to(DEVICE))
        scaler = torch.amp.GradScaler(DEVICE, init_scale=8.0, growth_interval=2)
        for rows in ROWS.to(DEVICE).split(8):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.float16):
                predicted = model(rows)
            scaler.scale((predicted - rows).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()
        return {"trained": model, "scaler": scaler, "predicted": predicted}

    outputs = start(in_half_precision).wait().outputs
    assert (outputs["predicted"].dtype, outputs["scaler"].get_scale()) == (torch.float16, 32)
    torch.testing.assert_close(outputs["trained"][0].weight, here[0].weight, atol=0.01, rtol=0)


def test_code_that_joins_a_group_over_nccl_gets_its_model_back():
    model, here = make_model(), make_model()
    train(here, sgd(here), "cpu")

    def distributed():
        torch.distributed.init_process_group("nccl" if HAS_GPU else "gloo")
        wrapped = torch.nn.parallel.DistributedDataParallel(model.to(DEVICE))
        train(wrapped, sgd(wrapped), DEVICE)
        return wrapped

    assert_alike(start(distributed).wait().outputs["result"], here)


@pytest.mark.parametrize("tries_nccl", [True, False])
def test_an_unchanged_loop_on_two_workers_equals_one_without_nccl(tries_nccl):
    """NCCL refuses two ranks on one GPU, so its probe fails and the workers fall back on Gloo."""
    model = make_model().insert(3, torch.nn.Dropout(0.2))

    def alone_and_together():
        trained = copy.deepcopy(model).to(DEVICE)
        train(trained, sgd(trained), DEVICE)
        return trained

    shared = {"CUDA_VISIBLE_DEVICES": os.environ["CUDA_VISIBLE_DEVICES"]}
    variables = shared if tries_nccl else shared | {"MLTRAIN_NCCL": "0"}
    one = start(alone_and_together).wait()
    two = start(alone_and_together, gpus=0, workers=2, env=variables).wait()

    assert two.plan["mode"] == "data-parallel"
    assert ("nccl-unavailable" in codes(two)) == (HAS_GPU and tries_nccl)
    assert_alike(two.outputs["result"], one.outputs["result"])


def test_the_tile_shows_use_and_memory_while_a_second_job_waits_for_the_gpu():
    def keep_busy():
        held = torch.zeros(2**28 if HAS_GPU else 1, device=DEVICE)
        square = torch.ones((4096, 4096) if HAS_GPU else (1, 1), device=DEVICE)
        while not Path("go").exists():
            (square @ square).sum().item()
        return held.nbytes

    def is_shown_at_work():
        assert not first.status.is_final, first.logs()
        devices = first.replicas[0].devices
        return devices and (devices[0]["percent"] or 0) >= 50 and devices[0]["used"] >= 1024

    first = start(keep_busy)
    until(is_shown_at_work)
    tile = wording.replica_details(first.replicas[0])
    assert re.search(r"\d+% busy, [\d.]+/\d+ GiB", tile), tile

    second = start(lambda: torch.ones(1, device=DEVICE), "second")
    until(lambda: first.name in second._live.snapshot().reason)
    assert second.status == "Pending"
    Path("go").touch()
    assert second.wait().replicas[0].gpus == first.wait().replicas[0].gpus


def test_running_out_of_memory_is_named_and_frees_the_gpu():
    def ask_too_much():
        kept = make_model().to(DEVICE)
        if not HAS_GPU:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
        size = torch.cuda.get_device_properties(0).total_memory
        return kept, torch.empty(2 * size, dtype=torch.uint8, device=DEVICE)

    run = start(ask_too_much)
    error = failure_of(run)

    assert (error.code, "GPU" in error.hint) == ("out-of-memory", True)
    assert_alike(run.partial_outputs["kept"], make_model())
    assert start(lambda: torch.ones(1, device=DEVICE).item(), "next").wait().outputs["result"] == 1
