"""Real DistributedDataParallel, from a kernel that has a CPU build of PyTorch."""

import json
import os
import site
import subprocess

import pytest
from support import kube
from support.commands import accuracy_of_example
from support.files import ROOT, write
from support.kernels import Notebook
from support.ports import NOBODY, answer, ports_of
from support.runs import codes
from support.waiting import gate, until

import jupyter_mltrain as mlt

SETUP = """
%load_ext jupyter_mltrain
import copy, os, torch, torch.distributed as dist
import jupyter_mltrain as mlt
torch.manual_seed(0)
x, y = torch.randn(64, 8), torch.randint(3, (64,))

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = torch.nn.Linear(8, 16), torch.nn.Linear(16, 3)
    def forward(self, rows):
        return self.out(self.hidden(rows).tanh())

def train(model, optimizer, rows):
    for _ in range(5):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x[rows]), y[rows])
        loss.backward()
        optimizer.step()
        mlt.log(loss=loss.item())

model = Net()
here, weight = copy.deepcopy(model), model.out.weight
optimizer = torch.optim.Adam(model.parameters(), 0.01)
reference = torch.optim.Adam(here.parameters(), 0.01)
train(here, reference, slice(None))
gap = lambda: max((a - b).abs().max().item() for a, b in zip(model.parameters(), here.parameters()))
"""
DDP = """
dist.init_process_group("gloo")
print(*(os.environ[n] for n in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES")))
wrapped = torch.nn.parallel.DistributedDataParallel(model)
train(wrapped, optimizer, slice(dist.get_rank(), None, dist.get_world_size()))
"""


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


def check_it_equals_one_process(kernel):
    assert kernel.value("gap()") < 1e-5
    assert kernel.value("wrapped is model and weight is model.out.weight")
    assert kernel.value("len(run.history['loss'])") == 5
    # The optimizer came back too, so training carries on as if it had all happened here.
    kernel.run("train(model, optimizer, slice(None))\ntrain(here, reference, slice(None))")
    assert kernel.value("gap()") < 1e-5


def check_no_other_user_gets_in(kernel):
    join = "dist.init_process_group('gloo')\nprint('joined')\n"
    kernel.run(f"%%pytorchjob closed --workers 2 --detach\n{join}{gate()}dist.barrier()")
    run = mlt.get("closed")
    until(lambda: run.logs().count("joined") == 2 or run.status.is_final)
    # The store's and each worker's own for Gloo. They would wait for a request, and not hang up.
    assert [answer(port, NOBODY) for port in ports_of(run)] == [b""] * 3
    write("go", "")
    assert codes(run.wait()) == ["connection-refused"] * 2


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


def test_ddp_on_this_machine(start_kernel, own_home):
    with start_kernel() as kernel:
        kernel.run(SETUP)
        kernel.run(f"%%pytorchjob --workers 2 --as run\n{DDP}")
        check_it_equals_one_process(kernel)
        assert kernel.value("run.kind, run.findings") == ("pytorchjob", [])

        kernel.run("%%pytorchjob --workers 2 --as run\ntrain(model, optimizer, slice(None))")
        assert kernel.value("[f.code for f in run.findings]") == ["separate-copies"]

        check_no_other_user_gets_in(kernel)

        error = kernel.fail(
            "%%pytorchjob --workers 2\ndist.init_process_group('gloo')\n"
            "assert dist.get_rank() == 0, 'bad batch'\ndist.barrier()"
        )
        assert "worker-1 raised AssertionError: bad batch" in error
        assert "only workers" in kernel.fail("%%pytorchjob --ps 1\npass")


def test_the_doctors_check_of_gpus_trains_with_pytorch(start_kernel, own_home):
    with start_kernel() as kernel:
        kernel.run("""
            from jupyter_mltrain.diagnostics import gpus
            report = gpus.examine({"gpus": 0, "framework": "pytorch"}, {"rows": 16, "width": 4})
        """)
        said = kernel.value("str(report)")
        assert "PyTorch trained on the CPU." in said
        assert "Two workers reached the same losses as one." in said


def test_tensors_of_every_kind_come_back_equal(start_kernel, own_home):
    with start_kernel() as kernel:
        kernel.run(SETUP)
        kernel.run("""
            kinds = [x.bfloat16(), x.T, x[:1, 1], y > 1, torch.tensor(2.5), torch.empty(0, 3),
                     torch.randn(2, dtype=torch.cfloat).conj(), x.to_sparse(), torch.ones(10**6)]
            counts = torch.zeros(3)
            alias = counts
            torch.manual_seed(1)
        """)
        kernel.run(
            "%%pytorchjob\ncopies = [t.clone() for t in kinds]\ncounts += 1\nr = torch.rand(2)"
        )

        assert (
            kernel.value(
                "[a.dtype == b.dtype and torch.equal(a.to_dense(), b.to_dense())"
                " for a, b in zip(kinds, copies)]"
            )
            == [True] * 9
        )
        assert kernel.value("alias.tolist()") == [1, 1, 1]
        assert kernel.value("torch.manual_seed(1) and torch.equal(r, torch.rand(2))")


def test_the_example(start_kernel, own_home):
    assert accuracy_of_example("pytorch.ipynb", "--kernel", "torch") > 88


@pytest.mark.thorough
def test_a_keras_model_on_pytorch_trains_on_in_a_job_and_after_it(tmp_path):
    borrow_all_but_tensorflow = f"""
        import sys
        from importlib.machinery import PathFinder
        sys.path += {[str(ROOT), *site.getsitepackages()]!r}
        find = PathFinder.find_spec
        PathFinder.find_spec = lambda name, *rest: (
            None if name == "tensorflow" else find(name, *rest)
        )
    """
    script = """
        import keras, numpy, jupyter_mltrain as mlt
        x = numpy.ones((4, 1), "float32")
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(x, x, verbose=0)

        def train():
            model.fit(x, x, verbose=0)
            return {"trained": model}

        trained = mlt.tfjob(train, framework="pytorch").wait().outputs["trained"]
        trained.fit(x, x, verbose=0)
        print(int(trained.optimizer.iterations))
    """
    hook = write(tmp_path / "site/sitecustomize.py", borrow_all_but_tensorflow)
    variables = {"PYTHONPATH": str(hook.parent), "KERAS_BACKEND": "torch", "MLTRAIN_WARM": "0"}
    command = [kube.given("TORCH_PYTHON"), write(tmp_path / "train.py", script)]

    printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    assert printed.splitlines()[-1] == "3"
