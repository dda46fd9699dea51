"""The code that a search's view offers for its best parameters."""

from types import SimpleNamespace

import pytest

from jupyter_mltrain.views import browser


@pytest.mark.parametrize(
    ("is_foreign", "dotted"), [(False, "# cfg.lr = 0.1"), (True, "cfg_lr = 0.1")]
)
def test_a_field_that_cannot_be_assigned_is_a_comment(is_foreign, dotted):
    state = SimpleNamespace(search=SimpleNamespace(is_foreign=is_foreign, targets=None))
    trial = SimpleNamespace(params={"cfg.lr": "0.1", "num-layers": "2"})

    assert browser._assignments(state, trial) == f"{dotted}\nnum_layers = 2"
