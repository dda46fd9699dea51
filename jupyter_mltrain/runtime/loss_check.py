"""Points out a loss that has stopped being a number."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from .events import Finding

CODE = "loss-not-finite"

_HINT = (
    "Training rarely recovers from that. Look for NaN in the data and for labels out of range, "
    "lower the learning rate, or clip the gradients."
)


def in_logs(logs: Mapping[str, Any], epoch: int) -> Finding | None:
    """Return a finding about the first such loss among the metrics of a step in this epoch."""
    for name, value in logs.items():
        if _is_lost(name, value):
            return _finding(name, value, f"in epoch {epoch}")
    return None


def in_points(points: Mapping[str, tuple[int, float]], *, by_fit: bool) -> Finding | None:
    """Return a finding about the first such loss among the steps and values that were logged."""
    for name, (step, value) in points.items():
        if _is_lost(name, value):
            return _finding(name, value, f"in epoch {step}" if by_fit else f"at step {step}")
    return None


def _is_lost(name: str, value: Any) -> bool:
    if not isinstance(value, float) or math.isfinite(value):
        return False
    # Infinity is a usual start for a `best_loss`.
    return name == "loss" or (math.isnan(value) and "loss" in name.lower())


def _finding(name: str, value: float, when: str) -> Finding:
    state = "NaN" if math.isnan(value) else "infinite"
    return Finding(CODE, f"`{name}` became {state} {when}.", _HINT)
