"""The example notebooks that need PyTorch, through papermill."""

import pytest
from support.commands import accuracy_of_example

import jupyter_mltrain as mlt


@pytest.mark.thorough
def test_the_unchanged_loop():
    assert accuracy_of_example("pytorch.ipynb") > 88


@pytest.mark.thorough
def test_fine_tuning_finds_a_learning_rate_that_sorts_new_requests():
    assert accuracy_of_example("fine-tuning.ipynb") > 80
    assert len(mlt.get("topics").trials) == 4
