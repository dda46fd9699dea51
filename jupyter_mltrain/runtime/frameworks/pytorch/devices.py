"""Decides where a value from a GPU arrives, and remembers the GPU for one that arrives without."""

from __future__ import annotations

from typing import Any

import torch

from ...values import loading
from ...values.support import Pickling

# An attribute of the storage, so that views have it too and `torch.save` does not keep it.
_WAS_ON_GPU = "_mltrain_was_on_gpu"
# Arrives in place of a GPU's device where there is no GPU to use. It is known by its identity.
_CPU_FOR_GPU = torch.device("cpu")


def for_gpu_values() -> Any:
    """Return the device for the values being loaded that were on a GPU."""
    # A notebook's GPU is left alone, unless the notebook is using it already.
    wants_gpu = loading.current.get().in_job or torch.cuda.is_initialized()
    if wants_gpu and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return _CPU_FOR_GPU


def reduce(dump: Pickling, device: Any) -> Any:
    """Return how to rebuild a `torch.device`, so that it goes where the tensors go."""
    if device.type == "cuda" or device is _CPU_FOR_GPU:
        return for_gpu_values, ()
    return NotImplemented


def belongs_on_gpu(tensor: Any) -> bool:
    """Tell whether a dense tensor is on a GPU, or has left one only to come to this process."""
    return bool(tensor.is_cuda or getattr(tensor.untyped_storage(), _WAS_ON_GPU, False))


def note_whether_on_gpu(tensor: Any, was_on_gpu: bool) -> None:
    setattr(tensor.untyped_storage(), _WAS_ON_GPU, was_on_gpu)
