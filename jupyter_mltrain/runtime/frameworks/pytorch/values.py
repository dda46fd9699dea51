"""Moves PyTorch's values and its global state between processes."""

from __future__ import annotations

import random
from typing import Any

import torch

from ...values.support import Generator, Pickling, Updating, ValueSupport
from . import devices, modules, tensors


class PyTorchValues(ValueSupport):
    """Moves tensors, the random state and the default dtype."""

    def reduce(self, dump: Pickling, value: Any) -> Any:
        if tensors.is_dense(value):
            return tensors.reduce(dump, value)
        if type(value) is torch.device:
            return devices.reduce(value)
        return modules.reduce(dump, value)

    def update_in_place(self, update: Updating, original: Any, copy: Any) -> Any:
        if tensors.is_dense(copy):
            return tensors.update_in_place(update, original, copy)
        return copy if issubclass(type(copy), torch.Tensor) else NotImplemented

    def lasting_state(self, value: Any) -> dict[str, Any] | None:
        if not issubclass(type(value), torch.nn.Module):
            return None
        return {name: each for name, each in vars(value).items() if name != "training"}

    def capture_state(self) -> dict[str, Any]:
        return {"torch": (torch.get_rng_state().tolist(), str(torch.get_default_dtype()))}

    def restore_state(self, state: dict[str, Any]) -> None:
        if "torch" not in state:  # a fork would otherwise repeat the warm server's numbers
            _seed_from(str(state["random"]))
            return
        generator, dtype = state["torch"]
        torch.set_rng_state(torch.tensor(generator, dtype=torch.uint8, device="cpu"))
        torch.set_default_dtype(getattr(torch, dtype.removeprefix("torch.")))

    def settings(self) -> dict[str, Any]:
        return {"torch": str(torch.get_default_dtype())}

    def generator(self) -> Generator:
        is_seeded = torch.initial_seed() < 2**32  # its own seeds, and ours, are larger
        state = torch.get_rng_state().tolist()
        return Generator("torch", state, is_seeded, shows_draws=not torch.cuda.is_initialized())

    def branch_random_state(self, label: str) -> None:
        drawn = torch.rand(1, device="cpu").item()
        _seed_from(f"{drawn} {label}")


def _seed_from(text: str) -> None:
    torch.manual_seed(random.Random(text).getrandbits(63))
