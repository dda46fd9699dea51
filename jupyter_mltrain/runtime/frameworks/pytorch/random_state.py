"""Carries the state of PyTorch's generators, without starting a GPU in a notebook."""

from __future__ import annotations

import random
from typing import Any

import torch

from ...job import Job
from ...values.support import Pickling, Updating
from . import devices


class _GpuState:
    """Sets the state of the GPU's generator, once PyTorch starts to use a GPU."""

    def __init__(self, state: list[int]) -> None:
        self.state = state

    def __call__(self) -> None:
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        generator.set_state(_as_tensor(self.state))


def of_gpu() -> list[int] | None:
    """Return the state of the GPU's generator, or None if it is as the seed leaves it."""
    if torch.cuda.is_initialized():
        state: list[int] = torch.cuda.get_rng_state().tolist()
        return state
    # A job's state waits in the place of the seed, so `torch.manual_seed` replaces it.
    waiting, _ = torch.cuda._lazy_seed_tracker.manual_seed_all_cb or (None, None)
    return waiting.state if isinstance(waiting, _GpuState) else None


def restore(of_cpu: list[int], of_gpu: list[int] | None) -> None:
    torch.set_rng_state(_as_tensor(of_cpu))
    if of_gpu:
        torch.cuda._lazy_call(_GpuState(of_gpu), seed_all=True)
    elif Job.current or not torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(torch.initial_seed())


def seed_from(text: str) -> None:
    torch.manual_seed(random.Random(text).getrandbits(63))


def _as_tensor(state: list[int]) -> Any:
    return torch.tensor(state, dtype=torch.uint8, device="cpu")


def reduce_generator(dump: Pickling, generator: Any) -> Any:
    if generator is torch.default_generator:  # which `torch.manual_seed` returns
        return getattr, (torch, "default_generator")
    is_on_gpu = generator.device.type == "cuda"
    state = bytes(generator.get_state().tolist())
    return _make_generator, (state, generator.initial_seed(), is_on_gpu)


def _make_generator(state: bytes, seed: int, was_on_gpu: bool) -> Any:
    """Rebuild a generator. One that leaves a GPU keeps only its seed, as the algorithms differ."""
    generator = torch.Generator(devices.for_gpu_values() if was_on_gpu else "cpu")
    if was_on_gpu and generator.device.type == "cpu":
        return generator.manual_seed(seed)
    return generator.set_state(_as_tensor(list(state)))


def update_generator(update: Updating, original: Any, copy: Any) -> Any:
    if type(original) is not type(copy) or original.device != copy.device:
        return copy
    update.writes.append(lambda: original.set_state(copy.get_state()))
    return original
