"""Tells one fit from another at the same line, as code may skip a fold whose result is on disk.

It never asks a dataset of the code's own for a row, which may be slow or draw random numbers.
"""

from __future__ import annotations

import enum
import numbers
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ...fits import digest
from . import samples

_CLOCK = 1e9  # a larger float is likely to be `time.time()`, which a retry has anew
_DEPTH = 6
_ITEMS = 128
_LEAST_ITEMS = 4
_KEYS = 8


def of_settings(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the numbers and the choices. Other text may be a path that each run has anew."""
    settings: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, float) and value > _CLOCK:
            continue
        if isinstance(value, numbers.Real):
            settings[str(name)] = float(value)
        elif isinstance(value, enum.Enum):
            settings[str(name)] = value.name
        elif isinstance(value, str) and value.isidentifier():
            settings[str(name)] = digest(value)  # it may be a token
    return settings


def of_rows(value: Any, depth: int = _DEPTH, items: int = _ITEMS) -> Any:
    """Return a sample of what a loader, a dataset or an array holds, as JSON data."""
    try:
        return _sample(value, depth - 1, items) if depth else None
    except Exception:  # any object may be among them
        return None


def of_held_rows(owner: Any) -> list[Any]:
    """Sample the data in a module's attributes. Its lists may be what an earlier fit has noted."""
    held = [each for each in vars(owner).values() if not isinstance(each, torch.Tensor)]
    marks = ("__array__", "with_format")
    return [
        of_rows(each)
        for each in held
        if isinstance(each, (Dataset, DataLoader)) or any(hasattr(type(each), m) for m in marks)
    ]


def _sample(value: Any, depth: int, items: int) -> Any:
    if isinstance(value, str):
        return value.rpartition("/")[2]  # its folder may be a temporary one
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, torch.Tensor):
        return [list(value.shape), samples.checksum([value])]
    if isinstance(value, DataLoader):
        parts = [value.dataset, getattr(value.sampler, "indices", None)]
    elif isinstance(value, Mapping):
        parts = [value[key] for key in sorted(value, key=str)[:_KEYS]]
    elif hasattr(value, "with_format"):  # of `datasets`; this drops its transform
        return _spaced(value.with_format(None), len(value), depth, items)
    elif isinstance(value, (list, tuple, range)) or hasattr(value, "__array__"):
        return _spaced(getattr(value, "iloc", value), len(value), depth, items)
    elif isinstance(value, Dataset) or hasattr(value, "__getitem__"):
        # A single value may describe the machine, and a dict may be a cache.
        unsteady = (str, numbers.Real, dict)
        parts = [each for each in vars(value).values() if not isinstance(each, unsteady)]
    else:
        return None
    return [of_rows(each, depth, items) for each in parts]


def _spaced(rows: Any, length: int, depth: int, items: int) -> list[Any]:
    """Sample about so many rows. The more there are, the less is taken of each."""
    indices = range(0, length, length // items + 1)
    of_each = max(items // max(len(indices), 1), _LEAST_ITEMS)
    return [length, *(of_rows(rows[index], depth, of_each) for index in indices)]
