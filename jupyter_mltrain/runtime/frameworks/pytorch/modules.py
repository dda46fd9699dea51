"""Pickles the modules that pickle alone cannot carry."""

from __future__ import annotations

from typing import Any

import torch

from ...values.pickler import CannotTravel
from ...values.support import Pickling
from . import hooks
from .tensors import _same


def reduce(dump: Pickling, value: Any) -> Any:
    """Return how to rebuild a module, or `NotImplemented` to leave that to pickle."""
    kind = type(value)
    if issubclass(kind, torch.nn.parallel.DistributedDataParallel):
        return _same, (value.module,)  # the wrapper belongs to its group of processes
    if kind.__name__ == "OptimizedModule" and "_orig_mod" in value._modules:
        return _same, (value._orig_mod,)
    if kind.__name__ == "ProcessGroup":
        raise CannotTravel("a group of processes")
    if issubclass(kind, torch.nn.Module):
        hooks.keep_ids(dump, vars(value))
    return NotImplemented
