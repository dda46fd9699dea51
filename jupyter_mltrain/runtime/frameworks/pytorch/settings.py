"""Carries PyTorch's global switches that bear on results."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class _Setting(NamedTuple):
    default: Any
    get: Callable[[], Any]
    set: Callable[[Any], object]


def _of_cudnn(name: str, default: bool) -> _Setting:
    place = (torch.backends.cudnn, name)
    return _Setting(default, functools.partial(getattr, *place), functools.partial(setattr, *place))


# The names are stored.
_SETTINGS = {
    "deterministic": _Setting(
        0, torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode
    ),
    "matmul_precision": _Setting(
        "highest", torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    ),
    "anomalies": _Setting(False, torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "cudnn": _of_cudnn("enabled", True),
    "cudnn_benchmark": _of_cudnn("benchmark", False),
    "cudnn_deterministic": _of_cudnn("deterministic", False),
    "cudnn_tf32": _of_cudnn("allow_tf32", True),
}


def capture() -> dict[str, Any]:
    values = {}
    for name, setting in _SETTINGS.items():
        with contextlib.suppress(RuntimeError):  # once `fp32_precision` has been set, say
            values[name] = setting.get()
    return values


def changed() -> dict[str, Any]:
    """Return those that are not as PyTorch starts."""
    return {name: value for name, value in capture().items() if value != _SETTINGS[name].default}


def restore(values: dict[str, Any]) -> None:
    for name, present in capture().items():
        if values.get(name, present) != present:
            _SETTINGS[name].set(values[name])
