"""The examples of the manual's guides to clusters."""

import pytest
from support.files import ROOT
from support.manual import follow


@pytest.mark.thorough
@pytest.mark.parametrize("guide", ["cluster", "storage"])
def test_a_guide_shows_what_its_example_does(guide, namespace, kernel):
    namespace.add_claim("shared")
    follow(ROOT / f"docs/guides/{guide}.md", kernel)
