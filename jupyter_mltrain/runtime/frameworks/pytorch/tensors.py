"""Pickles tensors, and updates them in place.

A tensor's memory travels as a NumPy array. So it is not copied on the way, and tensors and arrays
that share memory still do on arrival.
"""

from __future__ import annotations

import importlib.util
import weakref
import zlib
from typing import Any, NamedTuple

import torch

from ...values import arrays, loading
from ...values.support import Pickling, Updating
from . import devices, hooks

_HAS_NUMPY = importlib.util.find_spec("numpy") is not None
_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
# NumPy lacks some of PyTorch's types, so elements travel as integers of their size.
_CARRIERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}

# The arrays that loaded tensors lie in, by `_place_of`. A tensor leaves in the array that it came
# in, which links its memory to the notebook's.
_arrived: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


class _Form(NamedTuple):
    """Says how an array's elements make a tensor. It is stored, so fields may only be added."""

    dtype: Any
    shape: tuple[int, ...]
    order: tuple[int, ...]  # the tensor's dimension for each of the array's
    was_on_gpu: bool


def is_dense(value: Any) -> bool:
    """Tell whether a value is a tensor that has its elements in one ordinary buffer."""
    kind = type(value)
    if not (_HAS_NUMPY and issubclass(kind, torch.Tensor)):
        return False
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or _pickles_itself(kind):
        return False
    with torch._C.DisableTorchFunctionSubclass():
        is_special = value.is_quantized or value.is_meta or value.is_nested
        return value.layout == torch.strided and not is_special


def _pickles_itself(kind: type) -> bool:
    """Tell whether a class of tensors from outside PyTorch says how it is to be pickled."""
    if kind in (torch.Tensor, torch.nn.Parameter):
        return False
    own = [base for base in kind.__mro__[:-1] if base.__module__.partition(".")[0] != "torch"]
    return any(vars(base).keys() & {"__reduce_ex__", "__reduce__", "__getstate__"} for base in own)


def reduce(dump: Pickling, tensor: Any) -> Any:
    """Return how to rebuild a dense tensor, with its class, attributes, gradient and hooks."""
    if not is_dense(tensor):
        return NotImplemented
    with torch._C.DisableTorchFunctionSubclass():
        array, form = _as_array(tensor.data)
        # Observers of quantization grow such a tensor, which memory of NumPy's does not allow.
        needs_own_memory = _is_one_element(tensor.data)
        arguments = (array, form, type(tensor), tensor.requires_grad, needs_own_memory)
        state = _state_of(tensor)
    hooks.keep_ids(dump, state)
    state = {name: part for name, part in state.items() if _is_worth_sending(name, part)}
    return _make_tensor, arguments, state or None, None, None, _set_state


def _is_worth_sending(name: str, part: Any) -> bool:
    if part is None or name == "grad":
        return part is not None
    return bool(hooks.of_the_user(part) if name in _HOOKS else part)


def _is_one_element(data: Any) -> bool:
    return bool(data.untyped_storage().nbytes() <= data.element_size())


def _as_array(data: Any) -> tuple[Any, _Form]:
    """Return a tensor's elements in the order of its memory, which keeps `channels_last`, say."""
    order = tuple(sorted(range(data.dim()), key=lambda dimension: -data.stride(dimension)))
    form = _Form(data.dtype, tuple(data.shape), order, devices.belongs_on_gpu(data))
    for dimension, length in enumerate(form.shape):
        if length > 1 and data.stride(dimension) == 0:  # as `expand` leaves it
            data = data.narrow(dimension, 0, 1)
    if _is_one_element(data):
        data = data.clone()
    data = data.permute(order).cpu().resolve_conj().resolve_neg()
    array = data.view(_CARRIERS[data.element_size()]).numpy()
    return _arrived.get(_place_of(array), array), form


def _place_of(array: Any) -> tuple[Any, ...]:
    steps = [stride for stride, length in zip(array.strides, array.shape) if length > 1]
    return arrays.address(array), array.shape, array.itemsize, *steps


def _state_of(tensor: Any) -> dict[str, Any]:
    """Return what a tensor holds beside its elements."""
    has_gradient = tensor.is_leaf or tensor.retains_grad
    state = {"__dict__": dict(vars(tensor)), "grad": tensor.grad if has_gradient else None}
    return state | {name: getattr(tensor, name, None) for name in _HOOKS}


def _set_state(tensor: Any, state: dict[str, Any]) -> None:
    vars(tensor).clear()
    vars(tensor).update(state.get("__dict__", {}))
    with torch._C.DisableTorchFunctionSubclass():
        gradient = state.get("grad")
        tensor.grad = None
        if gradient is not None and gradient.shape == tensor.shape:
            tensor.grad = gradient.to(tensor.device, tensor.dtype)
        for name in _HOOKS:
            if state.get(name) is not getattr(tensor, name, None):
                setattr(tensor, name, state.get(name))


def _make_tensor(
    array: Any, form: _Form, kind: type, requires_grad: bool, needs_own_memory: bool
) -> Any:
    device = devices.for_gpu_values() if form.was_on_gpu else torch.device("cpu")
    is_copied = needs_own_memory or device.type != "cpu"
    data = _from_array(array, form, device if is_copied else None)
    tensor = torch.Tensor._make_subclass(kind, data, requires_grad)
    if not is_copied:
        _arrived[_place_of(array)] = array
        loading.current.get().repairs.append((_lay_in_array, (tensor, array, form)))
    return tensor


def _from_array(array: Any, form: _Form, copy_to: Any = None) -> Any:
    """Return the tensor that lies in an array, or a copy of it on a device."""
    if not array.flags.writeable:
        array = array.copy()
    data = torch.from_numpy(array).view(form.dtype)
    if copy_to:
        data = data.to(copy_to, copy=True)
    data = data.permute([form.order.index(dimension) for dimension in range(data.dim())])
    if data.shape != form.shape:
        data = data.expand(form.shape)
    devices.note_whether_on_gpu(data, form.was_on_gpu)
    return data


def _lay_in_array(target: tuple[Any, Any, _Form], _: dict[str, str]) -> None:
    """Move a tensor to its array. After an update in place, that may be the notebook's memory."""
    tensor, array, form = target
    with torch._C.DisableTorchFunctionSubclass():
        if tensor.is_cpu and tensor.data_ptr() != arrays.address(array):
            tensor.data = _from_array(array, form)


def update_in_place(update: Updating, original: Any, copy: Any) -> Any:
    """Return the tensor to use for a copy, which is the original if that can take its place."""
    if not is_dense(copy):
        return copy
    with torch._C.DisableTorchFunctionSubclass():
        target = original if is_dense(original) and not original.is_inference() else copy
        state = _state_of(copy)
        if target is not copy:
            update.writes.append(_assignment(original, copy))
    state = {name: update.adopt(part) for name, part in state.items()}
    update.last_writes.append(lambda: _set_state(target, state))
    return target


def _assignment(original: Any, copy: Any) -> Any:
    """Return a function that gives the original tensor the copy's elements and class."""
    old, new = original.data, copy.data
    if not (old.is_cpu or old.is_cuda):  # such as Apple's GPU, which no job has
        new = new.to(old.device)
    is_alike = (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device)
    # Memory that has come as an array is written as one, and `_lay_in_array` moves back to it.
    keeps_memory = is_alike and 0 not in old.stride() and (not new.is_cpu or _is_one_element(new))
    # Compared before anything is written: an unchanged view must not undo a change to its base.
    has_changed = keeps_memory and not torch.equal(old, new)

    def assign() -> None:
        with torch._C.DisableTorchFunctionSubclass():
            if original.is_leaf:
                original.requires_grad_(False)  # or it could not become one of integers
            if not keeps_memory:
                original.data = new
            elif has_changed:
                old.copy_(new)
            devices.note_whether_on_gpu(original, devices.belongs_on_gpu(new))
            if original.is_leaf:
                original.requires_grad_(copy.requires_grad)
            original.__class__ = type(copy)  # a lazy parameter becomes an ordinary one

    return assign


def contents(tensor: Any) -> Any:
    """Return what a dense tensor is made of, alike in any process."""
    with torch._C.DisableTorchFunctionSubclass():
        array, form = _as_array(tensor.data.contiguous())
        return str(form.dtype), form.shape, tensor.requires_grad, zlib.crc32(array.tobytes())


def _tensor(array: Any, properties: tuple[Any, ...], was_on_gpu: bool) -> Any:
    """Rebuild a tensor or a parameter from its bytes, as earlier releases stored it."""
    dtype, shape, requires_grad, is_parameter = properties
    elements = array.view(f"V{dtype.itemsize}").reshape(shape)
    carrier = torch.empty(0, dtype=_CARRIERS[dtype.itemsize], device="cpu").numpy().dtype
    form = _Form(dtype, shape, tuple(range(len(shape))), was_on_gpu)
    kind = torch.nn.Parameter if is_parameter else torch.Tensor
    return _make_tensor(elements.view(carrier), form, kind, requires_grad, False)
