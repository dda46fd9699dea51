"""A model that trains under DistributedDataParallel, and its twin that trains in the notebook."""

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


def check_it_equals_one_process(kernel):
    assert kernel.value("gap()") < 1e-5
    assert kernel.value("wrapped is model and weight is model.out.weight")
    assert kernel.value("len(run.history['loss'])") == 5
    # The optimizer came back too, so training carries on as if it had all happened here.
    kernel.run("train(model, optimizer, slice(None))\ntrain(here, reference, slice(None))")
    assert kernel.value("gap()") < 1e-5
