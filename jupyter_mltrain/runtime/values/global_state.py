"""Carries the process-wide state that code relies on: seeds, settings and layer names.

It goes out with a job and comes back with the outputs, so that seeding in one cell, or running a
cell twice, has the effect that it would have in one process.
"""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Iterable
from typing import Any

from . import library_settings, loggers, warning_filters
from .support import ValueSupport


def capture(supports: Iterable[ValueSupport]) -> bytes:
    """Return this process's global state as a pickle."""
    state: dict[str, Any] = {
        "random": random.getstate(),
        "loggers": loggers.capture(),
        "settings": library_settings.capture(),
        "warnings": warning_filters.capture(),
    }
    if "numpy" in sys.modules:
        kind, keys, *rest = sys.modules["numpy"].random.get_state()
        state["numpy"] = (kind, keys.tolist(), *rest)
    for support in supports:
        state.update(support.capture_state())
    return pickle.dumps(state, protocol=4)


def restore_loggers(data: bytes, *, with_files: bool) -> None:
    """Set up the loggers as they were captured. Without `with_files`, files become stderr."""
    loggers.restore(pickle.loads(data)["loggers"], with_files=with_files)


def restore_warning_filters(data: bytes) -> None:
    """Take on the notebook's filters in a job. A job's own are mostly those of its imports."""
    warning_filters.restore(pickle.loads(data).get("warnings", []))


def restore(data: bytes, supports: Iterable[ValueSupport]) -> None:
    """Take on the captured state, apart from the loggers and the warning filters."""
    state = pickle.loads(data)
    random.setstate(state["random"])
    if "numpy" in sys.modules:
        numpy_random = sys.modules["numpy"].random
        if "numpy" in state:
            numpy_random.set_state(state["numpy"])
        else:  # a fork would otherwise repeat the warm server's numbers in every run
            numpy_random.seed(list(state["random"][1]))
    if "settings" in state:
        library_settings.restore(state["settings"])
    for support in supports:
        support.restore_state(state)


def branch(label: str, supports: Iterable[ValueSupport]) -> None:
    """Go on with numbers that follow from the present state and the label, and differ by label."""
    random.seed(f"{random.random()} {label}")
    numpy = sys.modules.get("numpy")
    if numpy:
        generator = random.Random(f"{numpy.random.random()} {label}")
        numpy.random.seed(generator.getrandbits(32))
    for support in supports:
        support.branch_random_state(label)
