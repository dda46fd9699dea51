"""Moves PyTorch's values and its global state between processes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ...values.support import Generator, Pickling, Updating, ValueSupport
from . import (
    compiled,
    devices,
    hooks,
    loaders,
    modules,
    optimizers,
    random_state,
    settings,
    shards,
    tensors,
    trainer_values,
)

Reducer = Callable[[Pickling, Any], Any]


def _reduce_function(dump: Pickling, function: Any) -> Any:
    reduce = compiled.reduce if compiled.is_compiled(function) else optimizers.reduce_step
    return reduce(dump, function)


# By a class's package and name. A value gets that of the nearest of its base classes.
_REDUCERS: dict[str, Reducer] = {
    "builtins.function": _reduce_function,
    "collections.OrderedDict": hooks.reduce_table,
    "torch.Tensor": tensors.reduce,
    "torch.device": devices.reduce,
    "torch.Generator": random_state.reduce_generator,
    "torch.Module": modules.reduce,
    "torch.OptimizedModule": compiled.reduce,
    "torch.DataParallel": modules.reduce_data_parallel,
    "torch.DistributedDataParallel": modules.reduce_distributed,
    "torch.FullyShardedDataParallel": modules.reduce_distributed,
    "torch.ProcessGroup": modules.refuse_group,
    "torch.Optimizer": optimizers.reduce,
    "torch.GradScaler": optimizers.reduce_scaler,
    "torch.DataLoader": loaders.reduce_loader,
    "torch.DistributedSampler": loaders.reduce_distributed_sampler,
    **trainer_values.REDUCERS,
}
_PACKAGE_ALIASES = {"pytorch_lightning": "lightning", "lightning_fabric": "lightning"}


class PyTorchValues(ValueSupport):
    """Moves tensors, models, optimizers and trainers, the random state and the settings."""

    def __init__(self) -> None:
        self._reducers: dict[type, Reducer | None] = {}

    def reduce(self, dump: Pickling, value: Any) -> Any:
        whole = shards.reduce(value)
        if whole is not NotImplemented:
            return whole
        kind = type(value)
        if kind not in self._reducers:
            self._reducers[kind] = _reducer_for(kind)
        reducer = self._reducers[kind]
        return reducer(dump, value) if reducer else NotImplemented

    def update_in_place(self, update: Updating, original: Any, copy: Any) -> Any:
        kind = type(copy)
        if issubclass(kind, torch.Tensor):
            return tensors.update_in_place(update, original, copy)
        if kind is torch.Generator:
            return random_state.update_generator(update, original, copy)
        if compiled.is_compiled(copy):
            return compiled.update_in_place(update, original, copy)
        if issubclass(kind, torch.nn.Module) and modules.is_updatable(original):
            modules.prepare_update(original, copy)
        return NotImplemented

    def lasting_state(self, value: Any) -> dict[str, Any] | None:
        if not issubclass(type(value), torch.nn.Module):
            return None
        return modules.lasting_state(value)

    def contents(self, value: Any) -> Any:
        if type(value) is torch.Generator:  # a search moves it on, and it is no data
            return ["random"]
        return tensors.contents(value) if tensors.is_dense(value) else NotImplemented

    def capture_state(self) -> dict[str, Any]:
        return {
            "torch": (torch.get_rng_state().tolist(), str(torch.get_default_dtype())),
            "torch_gpu": random_state.of_gpu(),
            "torch_settings": settings.capture(),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        if "torch" not in state:  # a fork would otherwise repeat the warm server's numbers
            random_state.seed_from(str(state["random"]))
            return
        generator, dtype = state["torch"]
        random_state.restore(generator, state.get("torch_gpu"))
        torch.set_default_dtype(getattr(torch, dtype.removeprefix("torch.")))
        settings.restore(state.get("torch_settings", {}))

    def settings(self) -> dict[str, Any]:
        changed = [f"{name}={value}" for name, value in settings.changed().items()]
        return {"torch": " ".join([str(torch.get_default_dtype()), *changed])}

    def generator(self) -> Generator:
        is_seeded = torch.initial_seed() < 2**32  # its own seeds, and ours, are larger
        state = torch.get_rng_state().tolist()
        return Generator("torch", state, is_seeded, shows_draws=not torch.cuda.is_initialized())

    def branch_random_state(self, label: str) -> None:
        drawn = torch.rand(1, device="cpu").item()
        random_state.seed_from(f"{drawn} {label}")


def _reducer_for(kind: type) -> Reducer | None:
    for base in kind.__mro__:
        package = str(base.__module__).partition(".")[0]
        if reducer := _REDUCERS.get(f"{_PACKAGE_ALIASES.get(package, package)}.{base.__name__}"):
            return reducer
    return None
