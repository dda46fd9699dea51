"""Upstream schemas, samples and recorded traces. A test that needs them skips without them."""

import gzip
import json

import pytest

from support.files import ROOT

SHARED = ROOT.parent / "shared"


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"{path} is not at hand.")
    return SHARED / path


def recorded(trace):
    """What a real controller did, as records in order of time."""
    packed = shared(f"kubeflow/recorded/{trace}.jsonl.gz").read_bytes()
    return list(map(json.loads, gzip.decompress(packed).splitlines()))
