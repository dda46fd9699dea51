"""Tells the doctor whether this machine has what local runs need."""

from __future__ import annotations

from collections.abc import Iterator

from ...manifests.document import Diagnosis
from ...views import wording
from ..diagnoses import passed
from . import framework_checks, gpus


def diagnose() -> Iterator[Diagnosis]:
    """Yield how many GPUs this machine has, and whether its frameworks work."""
    gpu_count = wording.counted(len(gpus.present()), "GPU")
    yield passed("local", f"This machine has {gpu_count}.")
    yield from framework_checks.examine()
