"""Code that joins the workers by hand: one model, or a failure that says why."""

import pytest
from support.trainer_cases import DATA

pytest.importorskip("torch")

LOOP = """
net = nn.Linear(8, 2)
def train(model, loader, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1)
    for epoch in range(3):
        for xb, yb in loader:
            optimizer.zero_grad(); F.cross_entropy(model(xb), yb).backward(); optimizer.step()
def own_rows():
    return DataLoader(data, batch_size=8, sampler=DistributedSampler(data))
"""


@pytest.fixture
def notebook(notebook):
    notebook.run(DATA + LOOP)
    return notebook


def test_a_group_that_is_joined_and_not_used_fails_and_keeps_the_chiefs_copy(notebook):
    notebook.run("before = copy.deepcopy(net)")
    error = notebook.fail("""
        %%pytorchjob joined --workers 2 --as run
        torch.distributed.init_process_group()
        train(net, own_rows())
        torch.distributed.destroy_process_group()
    """)
    assert "separate-copies" in error
    assert "DistributedDataParallel" in error
    assert notebook.value("run.status, gap(net, before)") == ("Failed", 0)
    assert notebook.value("gap(run.partial_outputs['net'], before)") > 0.1


def test_workers_that_read_the_same_rows_are_told(notebook):
    notebook.run("""
        %%pytorchjob nosampler --workers 2 --as run
        torch.distributed.init_process_group()
        train(nn.parallel.DistributedDataParallel(net), DataLoader(data, 8, shuffle=True))
    """)
    assert notebook.value("run.status, codes(run)") == ("Succeeded", ["same-rows"])


def test_one_model_is_not_taken_for_separate_copies(notebook):
    notebook.run("""
        %%pytorchjob one --workers 2 --as run --out wrapped,sharded
        import torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.optim import ZeroRedundancyOptimizer
        from torch.nn.parallel import DistributedDataParallel
        dist.init_process_group()
        wrapped, shards, averaged = (copy.deepcopy(net) for _ in range(3))
        train(DistributedDataParallel(wrapped), own_rows())

        train(fully_shard(shards), own_rows())
        sharded = torch.cat([each.detach().full_tensor().flatten() for each in shards.parameters()])

        twins = DistributedDataParallel(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)))
        zero = ZeroRedundancyOptimizer(twins.parameters(), torch.optim.SGD, lr=0.1)
        train(twins, own_rows(), zero)
        if dist.get_rank() == 0:  # as when it alone takes a moving average
            for each in twins.parameters():
                each.data.mul_(0.5)

        train(averaged, own_rows())
        for each in averaged.parameters():
            dist.all_reduce(each.data)
    """)
    assert notebook.value("run.status, codes(run)") == ("Succeeded", [])
    assert notebook.value("gap(wrapped, net)") > 0.1
    assert notebook.value("float((flat(wrapped) - sharded).abs().max())") < 1e-5


@pytest.mark.thorough
@pytest.mark.parametrize(
    "code",
    [
        # The model is freed before the code ends.
        "train(nn.Linear(8, 2), own_rows())",
        # Only a part of it is wrapped.
        "body = nn.parallel.DistributedDataParallel(nn.Linear(8, 8))\n"
        "train(nn.Sequential(body, net), own_rows())",
        # It has no optimizer.
        "xb, yb = next(iter(own_rows())); F.cross_entropy(net(xb), yb).backward(); "
        "net.weight.data -= net.weight.grad",
    ],
)
def test_other_separate_copies_fail_unless_they_are_asked_for(notebook, code):
    cell = f"torch.distributed.init_process_group()\n{code}"
    assert "separate-copies" in notebook.fail(f"%%pytorchjob apart --workers 2\n{cell}")
    notebook.run(f"%%pytorchjob apart --workers 2 --strategy none --as run\n{cell}")
    assert notebook.value("run.status, codes(run)") == ("Succeeded", ["separate-copies"])
