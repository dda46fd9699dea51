"""A loop that was written for one process gives the same result on several workers, or an error."""

from pathlib import Path

import pytest
from support import loop_cases
from support.kernels import Notebook

SUPPORT = Path(loop_cases.__file__).parent
OVER_GLOO = "--env MLTRAIN_SHARED_MEMORY=0"  # as on several machines
SETUP = """
    import copy, os, numpy as np, torch, jupyter_mltrain as mlt
    from torch import nn
    torch.manual_seed(0)
    x, y = torch.randn(24, 4), torch.randint(3, (24,))
    first = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))

    def train(model, x=x, y=y, steps=3):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        return model

    def gap(model, other):
        pairs = zip(model.state_dict().values(), other.state_dict().values())
        return max((a - b).abs().max().item() for a, b in pairs)

    alone = train(copy.deepcopy(first))
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    for name in ("loop_cases.py", "rule_cases.py"):
        (folder / name).write_text((SUPPORT / name).read_text())
    with Notebook() as kernel:
        kernel.run(f"%cd -q {folder}\n%load_ext jupyter_mltrain\nimport loop_cases")
        kernel.run(SETUP)
        yield kernel


@pytest.fixture
def kernel(shared):
    shared.run("model = copy.deepcopy(first)")
    return shared


WORKERS = [
    "2",
    pytest.param("3", marks=pytest.mark.thorough),
    pytest.param(f"3 {OVER_GLOO}", marks=pytest.mark.thorough, id="gloo"),
]


@pytest.fixture(scope="module", params=WORKERS)
def results(shared, request):
    """The numbers of every case, from one process and from several workers."""
    shared.run(f"names = {list(loop_cases.CASES)}\nexpected = loop_cases.run(names)")
    shared.run(f"%%pytorchjob --workers {request.param} --as run\nactual = loop_cases.run(names)")
    assert shared.value("run.plan['split'] == 'call' and run.plan['mode']") == "data-parallel"
    return shared.value("expected, actual")


@pytest.mark.parametrize("name", loop_cases.CASES)
def test_it_equals_one_process(results, name):
    expected, actual = results
    tolerance = 1e-3 if "autocast" in name else 1e-5
    assert actual[name] == pytest.approx(expected[name], rel=tolerance, abs=tolerance)


@pytest.mark.thorough
def test_every_rule_gives_what_the_whole_tensors_do(kernel):
    kernel.run(
        "%%pytorchjob --workers 2\nimport rule_cases\ncount, found = rule_cases.differences()"
    )
    assert kernel.value("found") == []
    assert kernel.value("count") > 3000


def test_each_worker_computes_its_rows_and_sums_gradients_during_the_backward_pass(kernel):
    kernel.run("""
        %%pytorchjob --workers 2 --out events
        wide = nn.Sequential(nn.Linear(4, 600), nn.Linear(600, 600), nn.Linear(600, 3))
        train(wide)
        with torch.profiler.profile(record_shapes=True) as profile:
            train(wide, steps=1)
            with torch.no_grad():
                wide(x)
        events = [(each.name, each.input_shapes) for each in profile.events()]
    """)
    events = kernel.value("events")
    assert [shapes[0][0] for name, shapes in events if name == "aten::linear"] == [12] * 6
    steps = [name for name, _ in events if name in ("AddmmBackward0", "_StartBackward")]
    layer, exchange = "AddmmBackward0", "_StartBackward"
    assert steps == [layer, layer, exchange, layer, exchange]  # a bucket has the second one's bias


def test_the_notebooks_model_is_trained_whatever_the_chief_does_alone(kernel):
    kernel.run("""
        %%pytorchjob --workers 2 --as run
        is_chief = mlt.replica().is_chief
        if not is_chief:
            torch.seed()
            nn.init.normal_(model[0].weight)
        train(model, steps=1)
        if is_chief:
            copy.deepcopy(model)(x[:8])
        train(model, steps=1)
        for _ in range(20):
            torch.save(model.state_dict(), "model.pt")
            model.load_state_dict(torch.load("model.pt"))
        if is_chief:
            with torch.no_grad():
                copy.deepcopy(model)(x)
        train(model, steps=1)
        files = [name for name in os.listdir() if "saving" in name or name == "model.pt"]
    """)
    assert kernel.value("gap(model, alone)") < 1e-5
    assert kernel.value("files, run.findings") == (["model.pt"], [])


def test_batch_norm_can_be_per_worker(kernel):
    line = f"%%pytorchjob --workers 2 --batch-norm per-worker {OVER_GLOO}"
    kernel.run(f"{line}\noutput = model(x).detach()")
    kernel.run("""
        halves = [copy.deepcopy(first) for _ in range(2)]
        expected = torch.cat([half(rows) for half, rows in zip(halves, x.chunk(2))])
        variance = sum(half[1].running_var for half in halves) / 2
    """)
    assert kernel.value("torch.allclose(output, expected, atol=1e-6)")
    assert kernel.value("torch.allclose(model[1].running_var, variance)")


def test_code_that_might_have_distributed_itself_is_split_and_can_still_join(kernel):
    kernel.run("""
        %%pytorchjob --workers 2 --as run
        train(model)
        torch.distributed.init_process_group()
        total = torch.ones(1)
        torch.distributed.all_reduce(total)
    """)
    assert kernel.value("gap(model, alone)") < 1e-5
    assert kernel.value("total.item()") == 2


UNSEEDED = "train(model, torch.tensor(np.random.default_rng().normal(size=(24, 4))).float())"
BY_RANK = "model[2].forward = lambda rows: rows.roll(mlt.replica().rank, 1)\ntrain(model)"
BY_HAND = """
for rows in x[mlt.replica().rank::2].chunk(2):
    model(rows).square().mean().backward()
    model[0].weight.data -= model[0].weight.grad
"""
BYPASSED = """
class Net(nn.Sequential):
    def forward(self, rows):
        self.hidden = self[0](rows)
        return self[1](self.hidden)
net = Net(nn.Linear(4, 4), nn.Linear(4, 1))
torch.autograd.grad(net(x).sum() + net.hidden.sum(), net.hidden)
"""


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        ("", UNSEEDED, "different inputs or losses"),
        ("", "train(model, y=(y + mlt.replica().rank) % 3)", "different inputs or losses"),
        ("", BY_HAND, "different inputs or losses"),
        ("", "if mlt.replica().is_chief: train(model)", "rank 1 has reached the end of the code"),
        (OVER_GLOO, BY_RANK, "different ways inside"),
        ("", BYPASSED, "gradient of an activation"),
        ("--input own", "train(model)", "`--input own` does not apply"),
        ("", "train(model, x[:, :3])", "shapes cannot be multiplied"),
    ],
    ids=[
        "inputs",
        "labels",
        "no-optimizer",
        "chief-alone",
        "forward",
        "activation",
        "own-input",
        "mistake",
    ],
)
def test_what_would_not_equal_one_process_fails_and_says_why(kernel, options, code, said):
    assert said in " ".join(kernel.fail(f"%%pytorchjob --workers 2 {options}\n{code}").split())


def test_separate_copies_can_be_asked_for(kernel):
    kernel.run("%%pytorchjob --workers 2 --strategy none --as run\ntrain(model, x + os.getpid());")
    assert kernel.value("[finding.code for finding in run.findings]") == ["separate-copies"]
