"""An unchanged PyTorch loop, with its workers on different nodes."""

import json
import subprocess

import pytest
from support import kube
from support.files import write

import jupyter_mltrain as mlt

LOOP = """
import torch
from torch import nn
torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(37, 4), torch.randint(3, (37,)))
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3))
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
for _ in range(2):
    for x, y in torch.utils.data.DataLoader(data, 16, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
torch.save(model.state_dict(), "/tmp/model.pt")
weights = [n for tensor in torch.load("/tmp/model.pt").values() for n in tensor.ravel().tolist()]
print(weights)
"""


def test_an_unchanged_loop_on_two_nodes_equals_one_process(namespace, tmp_path):
    if len(kube.nodes()) < 2:
        pytest.skip("The cluster has one node.")
    template = write("pod.json", json.dumps({"spec": kube.placed(apart=True)}))
    options = {"image": kube.given("IMAGE_TORCH"), "pod_template": str(template), "engine": "job"}
    run = mlt.pytorchjob(LOOP, workers=2, out=["weights"], **options)
    here = [kube.given("TORCH_PYTHON"), "-c", LOOP.replace("/tmp", str(tmp_path))]
    expected = json.loads(subprocess.check_output(here))

    assert run.wait().outputs["weights"] == pytest.approx(expected, abs=1e-5)
    assert run.plan["split"] == "call"
    assert len({replica.node for replica in run.replicas}) == 2
