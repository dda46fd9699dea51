"""Tells the doctor whether this machine has what local runs need."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator

from ...manifests.document import Diagnosis, Severity
from ...views import wording
from ..diagnoses import passed
from . import gpus


def diagnose() -> Iterator[Diagnosis]:
    found = [
        name
        for name in ("tensorflow", "keras", "torch", "tensorboard")
        if importlib.util.find_spec(name)
    ]
    message = f"This machine has {wording.counted(len(gpus.present()), 'GPU')}, and "
    if {"tensorflow", "torch"} & {*found}:
        yield passed("local", f"{message}{', '.join(found)}.")
    else:
        hint = "For local jobs, install the extra `tensorflow` or `pytorch`."
        yield Diagnosis(Severity.NOTE, "missing-package", f"{message}no framework.", hint)
