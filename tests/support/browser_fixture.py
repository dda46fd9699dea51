"""The fixture `browser`, which each conftest.py gives the scope that it needs."""

import os

import pytest

from support.lab import CHROMIUM, NO_CHROMIUM, chromium


def launch_browser():
    if not (CHROMIUM or os.environ.get("CI")):
        pytest.skip(NO_CHROMIUM)
    with chromium() as launched:
        yield launched
