"""Decides whether the workers can share a call of a model, and gives them the chief's state.

The chief's process is the one whose results come back. So a call that is computed from its
weights, its random numbers and its inputs equals that of one process, whatever the others held.
"""

from __future__ import annotations

import numbers
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from . import meetings
from .buckets import has_hooks
from .group import Group
from .meetings import Point
from .operations import is_ordinary

_MOST_VALUES = 1024  # of each weight, in its checksum
_DEEPEST = 4  # levels of the containers and objects among the inputs


class Model:
    """The tensors of a module and of those inside it."""

    def __init__(self, module: Any) -> None:
        modules = list(module.modules())
        self.weights = _unique(each._parameters for each in modules)
        self.state = self.weights + _unique(each._buffers for each in modules)
        self.trainable = [weight for weight in self.weights if weight.requires_grad]
        is_lazy = any(map(torch.nn.parameter.is_lazy, self.state[len(self.weights) :]))
        self.is_ordinary = all(map(is_ordinary, self.weights)) and not is_lazy
        self._modes = [(type(each).__name__, each.training, _hooks(each)) for each in modules]

    def description(self) -> list[Any]:
        tensors = [(each.shape, each.dtype, each.requires_grad) for each in self.state]
        return [self._modes, tensors, list(map(has_hooks, self.trainable))]

    def checksums(self) -> list[int]:
        """Return a number for each tensor of the state. A GPU is waited for once for each dtype."""
        samples: dict[Any, list[tuple[int, Any]]] = {}
        for position, tensor in enumerate(self.state):
            if is_ordinary(tensor):
                sample = meetings.sample(tensor, _MOST_VALUES)
                samples.setdefault((sample.device, sample.dtype), []).append((position, sample))
        checksums = [0] * len(self.state)
        for alike in samples.values():
            data = torch.cat([sample for _, sample in alike]).cpu().view(torch.uint8).numpy()
            start = 0
            for position, sample in alike:
                checksums[position] = zlib.crc32(data[start : start + sample.nbytes])
                start += sample.nbytes
        return checksums


class Inputs:
    """The arguments of a call of a model."""

    def __init__(self, args: Any, kwargs: dict[str, Any]) -> None:
        self.tensors: list[Any] = []
        self.description: list[Any] = []  # all but the values of the tensors
        self.has_objects = False  # such as the cache of a language model that generates
        self._add([args, kwargs], _DEEPEST + 2)

    def _add(self, value: Any, depth: int) -> None:
        if isinstance(value, torch.Tensor):
            if is_ordinary(value):
                self.tensors.append(value)
                self.description.append((value.shape, value.dtype, value.requires_grad))
        elif value is None or isinstance(value, (numbers.Number, str)):
            self.description.append(value)
        elif isinstance(value, np.ndarray):
            self.description.append(
                value.shape if value.dtype.hasobject else zlib.crc32(value.tobytes())
            )
        elif depth and isinstance(value, (Mapping, list, tuple)):
            for each in value.values() if isinstance(value, Mapping) else value:
                self._add(each, depth - 1)
        elif depth and hasattr(value, "__dict__") and not callable(value):
            count = len(self.tensors)
            self._add([each for each in vars(value).values() if _may_hold_tensors(each)], depth)
            self.has_objects |= len(self.tensors) > count


def can_share(group: Group, point: Point, model: Model, inputs: Inputs, bucketed: int) -> bool:
    """Tell whether all workers make this call. For training, they then have the chief's state."""
    settings = (
        bucketed,
        torch.is_grad_enabled(),
        torch.is_autocast_enabled(),
        torch.is_autocast_enabled("cpu"),
    )
    description = zlib.crc32(repr([model.description(), inputs.description, settings]).encode())
    generators = _generators()
    checksums = model.checksums()
    checksums += [zlib.crc32(generator.get_state().numpy()) for generator in generators]
    state = zlib.crc32(repr(checksums).encode())
    table = meetings.meet(group, point, description, state, *meetings.summary(inputs.tensors))
    if table is None or any(row[0] != description for row in table):
        return False
    if meetings.differ([row[2:] for row in table]):
        return False
    if all(row[1] == state for row in table):
        return True
    if point is Point.EVALUATION:  # each worker may be scoring a model of its own
        return False
    _take_chiefs_state(group, model, generators, checksums)
    return True


def _take_chiefs_state(
    group: Group, model: Model, generators: list[Any], checksums: list[int]
) -> None:
    everyones = group.gather_objects(checksums)
    for tensor, *theirs in zip(model.state, *everyones):
        if len(set(theirs)) > 1:
            tensor.data.copy_(group.broadcast(tensor))
    states = group.gather_objects([generator.get_state().tolist() for generator in generators])
    for generator, state in zip(generators, states[0]):
        generator.set_state(torch.tensor(state, dtype=torch.uint8, device="cpu"))


def _generators() -> list[Any]:
    if not torch.cuda.is_initialized():
        return [torch.default_generator]
    return [torch.default_generator, torch.cuda.default_generators[torch.cuda.current_device()]]


def _hooks(module: Any) -> tuple[int, ...]:
    """Count a module's hooks. They cause exchanges, and the chief may be alone in having some."""
    forward = len(module._forward_pre_hooks), len(module._forward_hooks)
    return *forward, len(module._backward_pre_hooks), len(module._backward_hooks)


def _unique(tables: Any) -> list[Any]:
    found = {id(each): each for table in tables for each in table.values() if each is not None}
    return list(found.values())


def _may_hold_tensors(attribute: Any) -> bool:
    """An object's numbers and texts are left out, as they may be its address or its time."""
    return not isinstance(attribute, (numbers.Number, str))
