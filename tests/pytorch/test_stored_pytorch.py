"""The PyTorch job that a released version stored opens whole, and runs again."""

import pytest
from stored.homes import unpack

import jupyter_mltrain as mlt

torch = pytest.importorskip("torch")


def test_a_stored_pytorch_job_opens_and_its_clone_trains(own_home):
    unpack(own_home)
    stored = mlt.get("stored-pytorch")
    drawn = torch.rand(2, generator=torch.Generator().manual_seed(0))

    for run, predicted in ((stored, 0.5), (stored.clone(rate=0.125).wait(), 0.75)):
        model, rows = run.outputs["wrapped"], run.outputs["rows"]
        assert (type(model).__name__, type(model.weight)) == ("Net", torch.nn.Parameter)
        assert rows.dtype == torch.bfloat16
        assert model(rows).tolist() == [predicted] * 4
        assert torch.equal(run.outputs["drawn"], drawn)
        assert run.history == {"loss": [1.0]}
