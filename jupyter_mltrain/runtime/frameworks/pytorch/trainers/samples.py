"""Takes a few elements of tensors, by which they can be compared at little cost."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any

import torch

_ELEMENTS = 1024


def sample(tensor: Any) -> Any:
    """Return a copy of evenly spaced elements, on the tensor's own device."""
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):  # a DTensor
        tensor = tensor.to_local()
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)
    stride = (len(flat) // _ELEMENTS) | 1  # odd, so that it does not stay in one column
    return flat[::stride].clone()


def on_cpu(tensor: Any) -> Any:
    """Return a tensor's sample as finite numbers of one type."""
    return sample(tensor).cpu().float().nan_to_num()


def checksum(tensors: Iterable[Any], start: int = 0) -> int:
    """Return a checksum of the tensors' samples."""
    for tensor in filter(can_sample, tensors):
        start = zlib.crc32(repr(on_cpu(tensor).tolist()).encode(), start)
    return start


def can_sample(tensor: Any) -> bool:
    if not isinstance(tensor, torch.Tensor) or torch.nn.parameter.is_lazy(tensor):
        return False
    is_special = tensor.is_meta or tensor.is_nested or tensor.is_quantized
    return tensor.layout == torch.strided and not is_special


def is_shard(parameter: Any) -> bool:
    """Tell whether each worker has another part of this parameter, as under FSDP."""
    if hasattr(parameter, "placements"):  # a DTensor
        return not all(placement.is_replicate() for placement in parameter.placements)
    marks = ("_fsdp_flattened", "_is_flat_param", "tensor_model_parallel")
    return any(getattr(parameter, mark, False) for mark in marks)
