"""Pickles the modules that pickle alone cannot carry, and readies a module for its update."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.utils import parametrize

from ...values.pickler import CannotTravel
from ...values.support import Pickling
from . import compiled, devices, hooks, reducing, shards

_COMPILED_CALL = "_compiled_call_impl"  # which `module.compile()` sets


def reduce(dump: Pickling, module: Any) -> Any:
    """Return how to rebuild a module, or `NotImplemented` to leave that to pickle."""
    hooks.keep_ids(dump, vars(module))
    if options := compiled.options_to_send(vars(module).get(_COMPILED_CALL)):
        dump.postpone(_compile, module, options)
    is_parametrized = parametrize.is_parametrized(module)
    if not (is_parametrized or shards.is_sharded(module)):
        return NotImplemented
    kind = _own_class(module)
    state = shards.whole_state(module, _state_of(module))
    if is_parametrized:
        return _make_parametrized, (kind, list(module.parametrizations)), state
    return reducing.make_empty, (kind,), state


def _own_class(module: Any) -> Any:
    """Return a module's class, below those that parametrizing and sharding make on the spot."""
    makers = (parametrize.__name__, "torch.distributed.fsdp")
    return next(base for base in type(module).__mro__ if not base.__module__.startswith(makers))


def _state_of(module: Any) -> dict[str, Any]:
    """Return the attributes that a module's class has it pickle."""
    state = getattr(_own_class(module), "__getstate__", vars)(module)
    return dict(state if isinstance(state, dict) else vars(module))


def _make_parametrized(kind: type, names: list[str]) -> Any:
    module = reducing.make_empty(kind)
    parametrize._inject_new_class(module)
    for name in names:
        parametrize._inject_property(module, name)
    return module


def _compile(module: Any, options: dict[str, Any]) -> None:
    module.compile(**compiled.usable(options))


def reduce_distributed(dump: Pickling, wrapper: Any) -> Any:
    """Reduce a wrapper that belongs to its group of processes to the module inside."""
    return reducing.as_another(wrapper.module)


def refuse_group(dump: Pickling, group: Any) -> Any:
    raise CannotTravel("a group of processes")


def reduce_data_parallel(dump: Pickling, wrapper: Any) -> Any:
    dump.postpone(_use_own_device, wrapper, any(map(_is_on_gpu, wrapper.parameters())))
    return reduce(dump, wrapper)


def _is_on_gpu(parameter: Any) -> bool:
    return devices.belongs_on_gpu(parameter.data)


def _use_own_device(wrapper: Any, was_on_gpu: bool) -> None:
    """Have a `DataParallel` call its module on the one device that its tensors have come to."""
    device = devices.for_gpu_values() if was_on_gpu else torch.device("cpu")
    wrapper.device_ids = [device.index] if device.type == "cuda" else []
    wrapper.output_device = device.index
    wrapper.src_device_obj = device


def lasting_state(module: Any) -> dict[str, Any]:
    """Return a module's attributes, without those that merely using it changes."""
    if compiled.is_compiled(module):
        return {"inside": module._orig_mod}
    state = _state_of(module)
    return {name: each for name, each in state.items() if name != "training"}


def is_updatable(original: Any) -> bool:
    """Tell whether a value is a module to update in place, which a compiled or DDP one is not."""
    kind = type(original)
    if not issubclass(kind, torch.nn.Module) or compiled.is_compiled(original):
        return False
    return not issubclass(kind, torch.nn.parallel.DistributedDataParallel)


def prepare_update(original: Any, copy: Any) -> None:
    """Give a module the class of its copy, and take away the attributes that the copy has lost.

    Pruning, weight norm and lazy layers change these, and an old `weight` would hide the new one.
    """
    for name in _state_of(original).keys() - vars(copy).keys():
        vars(original).pop(name, None)
    object.__setattr__(original, "__class__", type(copy))
