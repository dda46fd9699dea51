"""Gathers on the chief the models that are sharded across workers, so that they travel whole.

Only the chief stores outputs, and by then its peers may have left. So all workers gather when the
code ends, or before it destroys their group. The job's own objects stay as they are.
"""

from __future__ import annotations

import collections
import gc
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed

from ... import memory
from ...values.pickler import CannotTravel
from ..patching import replaces_everywhere
from . import devices, hooks, reducing

# What FSDP puts on a module, beside hooks.
_MARKS = ("_is_fsdp_managed_module", "_fsdp_use_orig_params", "_flat_param", "__composable_api")

# By id: each object that has been gathered, and what travels in its place. For a module, that
# is its parameters by name.
_wholes: dict[int, tuple[Any, Any]] = {}
_why_not_gathered = "are gathered only from a model or its optimizer, once the code has ended"


def gather_before_leaving() -> None:
    """Gather whenever the code is about to destroy its group of processes."""
    if not torch.distributed.is_available():
        return

    @replaces_everywhere(torch.distributed.destroy_process_group)
    def destroy(original: Callable[..., Any], group: Any = None) -> Any:
        is_whole_group = group in (None, torch.distributed.group.WORLD)
        if is_whole_group and sys.exc_info()[0] is None:  # after an error, the peers are elsewhere
            gather()
        return original(group)


def gather() -> None:
    """Gather every sharded model, with its gradients and optimizers. All workers call this."""
    global _why_not_gathered
    has_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    may_shard = sys.modules.keys() & {"torch.distributed.fsdp", "torch.distributed.tensor"}
    if not (has_group and may_shard and _find(torch.nn.Module, _holds_shards)):
        return
    gc.collect()  # or the workers may differ in their garbage
    modules = sorted(_find(torch.nn.Module, _holds_shards), key=_gathering_order)
    try:
        if why_not := _why_cannot_gather(modules):
            _why_not_gathered = why_not
            return
        optimizers = _find(torch.optim.Optimizer, lambda each: "state" in vars(each))
        for module in modules:
            if _is_fsdp_wrapper(module):
                _gather_flat_parameters(module, optimizers)
            else:
                _gather_dtensors(module, optimizers)
    except Exception as error:  # the job has succeeded all the same
        _why_not_gathered = f"could not be gathered ({error})"


def _find(kind: type, is_wanted: Callable[[Any], bool]) -> list[Any]:
    objects = gc.get_objects()
    kinds = {each for each in set(map(type, objects)) if issubclass(each, kind)}
    return [each for each in objects if type(each) in kinds and is_wanted(each)]


def _is_fsdp_wrapper(module: Any) -> bool:
    return any(base.__name__ == "FullyShardedDataParallel" for base in type(module).__mro__)


def _holds_shards(module: Any) -> bool:
    """Tell whether a module has been sharded or split, and has yet to be gathered."""
    if id(module) in _wholes or "_modules" not in vars(module):
        return False
    return _is_fsdp_wrapper(module) or bool(_ids_of_sharding_hooks(module))


def _ids_of_sharding_hooks(module: Any) -> list[int]:
    table = vars(module).get("_forward_pre_hooks", {})
    return [key for key, hook in table.items() if hooks.is_for_sharding(hook)]


def _gathering_order(module: Any) -> tuple[Any, ...]:
    """Return a key that orders the modules alike on every worker, the outer ones first."""
    return -len(list(module.modules())), _ids_of_sharding_hooks(module), _signature(module)


def _signature(module: Any) -> str:
    return " ".join(f"{name}:{type(part).__name__}" for name, part in module.named_modules())


def _why_cannot_gather(modules: list[Any]) -> str | None:
    """Return why the workers cannot gather these modules. They all get the same answer."""
    size = torch.distributed.get_world_size()
    local = {id(each): _local(each) for module in modules for each in module.parameters()}
    used, total = memory.of_machine()
    # With gradients and Adam's two moments.
    has_room = not total or 4 * size * sum(each.nbytes for each in local.values()) < total - used
    wrappers = [_signature(module) for module in modules if _is_outermost_wrapper(module, modules)]
    answers: list[Any] = [None] * size
    torch.distributed.all_gather_object(answers, (list(map(_signature, modules)), has_room))
    if any(signatures != answers[0][0] for signatures, _ in answers):
        return "could not be gathered, as the workers hold different models"
    if len(set(wrappers)) < len(wrappers):
        return "could not be gathered, as the workers cannot tell two equal models apart"
    return None if answers[0][1] else "do not fit in the chief's memory"


def _is_outermost_wrapper(module: Any, modules: list[Any]) -> bool:
    inside_another = any(module in other.modules() for other in modules if other is not module)
    return _is_fsdp_wrapper(module) and not inside_another


def _local(tensor: Any) -> Any:
    return tensor.to_local() if _is_dtensor(tensor) else tensor


def _is_dtensor(value: Any) -> bool:
    return type(value).__name__ == "DTensor"


def _gather_dtensors(model: Any, optimizers: list[Any]) -> None:
    """Gather a model of `fully_shard` or of tensor parallelism."""
    if id(model) in _wholes:
        return
    for module in model.modules():
        if hasattr(type(module), "reshard"):  # a forward pass alone leaves the root unsharded
            module.reshard()
    for parameter in filter(_is_dtensor, model.parameters()):
        whole = _keep_parameter(parameter, parameter.detach().full_tensor())
        if parameter.grad is not None:
            whole.grad = _on_chief(parameter.grad.full_tensor())
        owners = [each for each in optimizers if parameter in each.state]
        for optimizer in sorted(owners, key=lambda each: type(each).__name__):
            for value in filter(_is_dtensor, optimizer.state[parameter].values()):
                _wholes[id(value)] = (value, _on_chief(value.full_tensor()))
    _wholes.update((id(module), (module, module._parameters)) for module in model.modules())


def _gather_flat_parameters(wrapper: Any, optimizers: list[Any]) -> None:
    """Gather a model in `FullyShardedDataParallel`, which keeps its parameters in flat ones."""
    if id(wrapper) in _wholes:
        return
    with type(wrapper).summon_full_params(wrapper, writeback=False):
        for module in wrapper.modules():
            own = {name: each for name, each in module._parameters.items() if each is not None}
            wholes = {name: _keep_parameter(each, each.detach()) for name, each in own.items()}
            _wholes[id(module)] = (module, {**module._parameters, **wholes})
    for optimizer in sorted(optimizers, key=lambda each: type(each).__name__):
        stepped = {id(each) for group in optimizer.param_groups for each in group["params"]}
        shards = [each for each in wrapper.parameters() if id(each) in stepped]
        if wrapper._use_orig_params and shards:
            _gather_flat_state(optimizer, shards, wrapper.process_group)


def _gather_flat_state(optimizer: Any, shards: list[Any], group: Any) -> None:
    """Gather an optimizer's state. On a CPU, FSDP's own `optim_state_dict` gives wrong moments."""
    # It may have the parameters of another model too.
    _, state = _wholes.get(id(optimizer.state), (None, None))
    if state is None:
        state = collections.defaultdict(dict, optimizer.state)
    for shard in shards:
        own = {
            name: value.cpu() if torch.is_tensor(value) else value
            for name, value in optimizer.state.get(shard, {}).items()
        }
        parts: list[Any] = [None] * torch.distributed.get_world_size(group)
        torch.distributed.all_gather_object(parts, own, group)
        if torch.distributed.get_rank() == 0 and any(parts):
            _, whole = _wholes[id(shard)]
            state[shard] = {
                name: _join([part[name] for part in parts if name in part], whole)
                for name in next(filter(None, parts))
            }
    _wholes[id(optimizer.state)] = (optimizer.state, state)


def _join(pieces: list[Any], whole: Any) -> Any:
    """Return one entry of a parameter's state from the workers' pieces, which are in order."""
    first = pieces[0]
    if not torch.is_tensor(first) or first.dim() == 0:  # such as the count of steps
        return first
    is_sharded = first.numel() < whole.numel()
    return (torch.cat(pieces) if is_sharded else first).view(whole.shape)


def _keep_parameter(shard: Any, elements: Any) -> Any:
    """Return the parameter that travels in place of a shard. Tied ones share theirs."""
    if id(shard) not in _wholes:
        _wholes[id(shard)] = (shard, torch.nn.Parameter(_on_chief(elements), shard.requires_grad))
    return _wholes[id(shard)][1]


def _on_chief(tensor: Any) -> Any:
    """Return a copy in the chief's memory, as its GPU has no room. The others keep nothing."""
    if torch.distributed.get_rank() != 0:
        return torch.empty(0, dtype=tensor.dtype, device="cpu")
    copy = tensor.to("cpu", copy=True)
    devices.note_whether_on_gpu(copy, tensor.is_cuda)
    return copy


def reduce(value: Any) -> Any:
    """Reduce a shard of a tensor or of an optimizer's state to the whole. Refuse any other."""
    if id(value) in _wholes and not issubclass(type(value), torch.nn.Module):
        return reducing.as_another(_wholes[id(value)][1])
    if not issubclass(type(value), torch.Tensor):
        return NotImplemented
    if _is_dtensor(value) and all(each.is_replicate() for each in value.placements):
        return reducing.as_another(value.to_local())
    if "_is_flat_param" in vars(value):
        raise CannotTravel("a flat parameter of FSDP, which `use_orig_params=True` avoids")
    if _is_dtensor(value) or "_fsdp_flattened" in vars(value):
        raise _not_gathered()
    return NotImplemented


def is_sharded(module: Any) -> bool:
    return "_is_fsdp_managed_module" in vars(module) or id(module) in _wholes


def whole_state(module: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Return a module's state as it would be if it had never been sharded."""
    if not is_sharded(module):
        return state
    if id(module) not in _wholes:
        raise _not_gathered()
    _, parameters = _wholes[id(module)]
    kept = {
        name: value
        for name, value in state.items()
        if not (name.startswith(_MARKS) or name in parameters or _is_sharded_method(value))
    }
    return kept | {"_parameters": parameters}


def _is_sharded_method(value: Any) -> bool:
    """Tell whether `register_fsdp_forward_method` has made it."""
    return type(value).__name__ == "method" and hooks.is_for_sharding(value)


def _not_gathered() -> CannotTravel:
    return CannotTravel(f"sharded across the workers, and its shards {_why_not_gathered}")
