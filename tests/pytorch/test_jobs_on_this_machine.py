"""DistributedDataParallel, its ports and the doctor's check, on this machine."""

from support.files import write
from support.ports import NOBODY, answer, ports_of
from support.pytorch_ddp import DDP, SETUP, check_it_equals_one_process
from support.runs import codes
from support.waiting import gate, until

import jupyter_mltrain as mlt
from jupyter_mltrain.diagnostics import gpus


def test_ddp_equals_one_process(notebook):
    notebook.run(SETUP)
    notebook.run(f"%%pytorchjob --workers 2 --as run\n{DDP}")
    check_it_equals_one_process(notebook)
    assert notebook.value("run.kind, run.findings") == ("pytorchjob", [])
    assert "only workers" in notebook.fail("%%pytorchjob --ps 1\npass")


def test_workers_that_are_told_to_train_apart_say_so(notebook):
    notebook.run(SETUP)
    notebook.run(
        "%%pytorchjob --workers 2 --strategy none --as run\ntrain(model, optimizer, slice(None))"
    )
    assert notebook.value("[f.code for f in run.findings]") == ["separate-copies"]


def test_the_worker_that_raises_is_blamed_and_not_the_one_that_waits(notebook):
    error = notebook.fail(
        "%%pytorchjob --workers 2\nimport torch.distributed as dist\n"
        "dist.init_process_group('gloo')\nassert dist.get_rank() == 0, 'bad batch'\ndist.barrier()"
    )
    assert "worker-1 raised AssertionError: bad batch" in error


def test_no_other_user_gets_in():
    join = "import torch.distributed as dist\ndist.init_process_group('gloo')\nprint('joined')\n"
    run = mlt.pytorchjob(f"{join}{gate()}dist.barrier()", workers=2)
    until(lambda: run.logs().count("joined") == 2 or run.status.is_final)
    # The store's and each worker's own for Gloo. They would wait for a request, and not hang up.
    assert [answer(port, NOBODY) for port in ports_of(run)] == [b""] * 3
    write("go", "")
    assert codes(run.wait()) == ["connection-refused"] * 2


def test_the_doctors_check_of_gpus_trains_with_pytorch():
    said = str(gpus.examine({"gpus": 0, "framework": "pytorch"}, {"rows": 16, "width": 4}))
    assert "PyTorch trained on the CPU." in said
    assert "Two workers reached the same losses as one." in said
