"""The example of the manual's guide to PyTorch."""

import pytest
from support.files import ROOT
from support.manual import follow


@pytest.mark.thorough
def test_the_guide_shows_what_its_example_does(notebook):
    follow(ROOT / "docs/guides/pytorch.md", notebook)
