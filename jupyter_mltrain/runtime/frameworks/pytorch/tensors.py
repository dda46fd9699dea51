"""Pickles PyTorch's values. Tensors go as buffers, and arrive on a device that the receiver has."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from ...values import loading
from ...values.pickler import CannotTravel

_HAS_NUMPY = importlib.util.find_spec("numpy") is not None


def is_tensor(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def reduce(value: Any) -> Any:
    """Return how to rebuild a value of PyTorch, or `NotImplemented` to leave that to pickle."""
    kind = type(value)
    if is_tensor(value) and _HAS_NUMPY and _is_dense(value):
        flat = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
        flat = flat.as_strided((flat.numel(),), (1,))  # a lone element keeps any stride
        is_parameter = kind is torch.nn.Parameter
        properties = (value.dtype, tuple(value.shape), value.requires_grad, is_parameter)
        array = flat.view(torch.uint8).numpy()
        return _tensor, (array, properties, value.is_cuda), vars(value) or None
    if issubclass(kind, torch.nn.parallel.DistributedDataParallel):
        return _same, (value.module,)  # the wrapper belongs to its group of processes
    if kind.__name__ == "OptimizedModule" and "_orig_mod" in value._modules:
        return _same, (value._orig_mod,)
    if kind.__name__ == "ProcessGroup":
        raise CannotTravel("a group of processes")
    return NotImplemented


def _is_dense(tensor: Any) -> bool:
    """Tell whether a tensor has its elements in one ordinary buffer."""
    is_special = tensor.is_quantized or tensor.is_meta or tensor.is_nested
    return tensor.layout == torch.strided and not is_special and tensor.numel() > 0


def _same(value: Any) -> Any:
    """Return the model that a pickle holds in place of its wrapper."""
    return value


def _tensor(array: Any, properties: tuple[Any, ...], was_on_gpu: bool) -> Any:
    """Rebuild a tensor or a parameter from its bytes."""
    dtype, shape, requires_grad, is_parameter = properties
    tensor = torch.from_numpy(array).view(dtype).reshape(shape).detach()
    # A notebook's GPU is left alone, unless the notebook is using it already.
    wants_gpu = loading.current.get().in_job or torch.cuda.is_initialized()
    if was_on_gpu and wants_gpu and torch.cuda.is_available():
        tensor = tensor.cuda()
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def can_assign(original: Any, copy: Any) -> bool:
    """Tell whether the original tensor can take the copy's values in place."""
    if type(original) is not type(copy) or not (_is_dense(original) and _is_dense(copy)):
        return False
    return (original.shape, original.dtype) == (copy.shape, copy.dtype)


def assignment(original: Any, copy: Any) -> Callable[[], None]:
    """Return a function that gives the original tensor the copy's values."""
    # Compared before anything is written: an unchanged view must not undo a change to its base.
    has_changed = not torch.equal(original, copy.to(original.device))

    def assign() -> None:
        if has_changed:
            original.detach().copy_(copy.detach())
        if original.is_leaf:
            original.requires_grad_(copy.requires_grad)

    return assign
