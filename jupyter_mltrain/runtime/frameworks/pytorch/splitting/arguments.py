"""Checks that the workers apply the same functions to their rows, with the same arguments.

Weights and inputs are compared before a call. But `forward` can also read an attribute or a global,
or draw from any generator. If those differed, each worker's rows would come from another model.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from .....errors import Error
from . import meetings
from .group import Group

_VALUES = 1 << 10  # that are compared of each tensor
_PRIME = 2654435761
_FLOATS = (float, np.floating)
_EXACT = (int, np.integer, str, slice, type(None), type(...))


class Arguments:
    """What the operations of one call are given, apart from this worker's rows."""

    def __init__(self, group: Group, compared: Compared) -> None:
        self.compared = compared
        self._group = group
        # These may have been computed, so they need only agree within rounding.
        self._numbers: list[float] = []
        self._samples: list[Any] = []

    def note_call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """Note a function and its plain arguments. The next exchange compares the exact ones."""
        exact = [function.__name__]
        for value in _flat(args):
            if isinstance(value, _FLOATS):
                self._numbers.append(float(value))
            elif isinstance(value, _EXACT):
                exact.append(value)
        # Keyword floats are settings, such as `eps`. Comparing them exactly saves an exchange.
        exact += [each for each in _flat(kwargs.values()) if isinstance(each, _EXACT + _FLOATS)]
        self._group.note_trace(zlib.crc32(repr(exact).encode()))

    def note_whole(self, tensor: Any) -> None:
        """Note a tensor of which each worker has a copy."""
        number = self.compared.number_of(tensor)
        if number is not None:
            self._group.note_trace(number)
        elif tensor.numel():
            self._samples.append(tensor.detach().take(_places(tensor.numel(), tensor.device)))

    def require_same(self) -> None:
        """Raise unless all workers have noted the same values."""
        if not (self._numbers or self._samples):
            return
        numbers = torch.tensor(self._numbers, dtype=torch.float64, device="cpu")
        own = [meetings.summaries(numbers[:, None])]
        for device in dict.fromkeys(sample.device for sample in self._samples):
            alike = [each.real for each in self._samples if each.device == device]
            own.append(meetings.summaries(torch.stack([each.double() for each in alike])))
        totals, tolerances = self._group.gather(torch.cat(own)).unbind(2)
        if ((totals - totals[0]).abs() > tolerances[0]).any():
            raise Error(
                "workers-diverged",
                "The model's `forward` uses a tensor or a number that differs between the "
                "workers, so they cannot share its batch.",
                "Seed the generators that it draws from, as in `np.random.default_rng(0)`. If the "
                "model keeps a state between calls, such as `self.hidden`, call it on every "
                "worker, also to evaluate it. Or train with `--workers 1`.",
            )


class Compared:
    """The tensors that the workers have agreed on before a call, for as long as none changes."""

    def __init__(self, state: list[Any], inputs: list[Any]) -> None:
        self._state = {id(each): (n, _version(each)) for n, each in enumerate(state)}
        # By address, so that a reshaped input is found too.
        numbered = enumerate(inputs, len(state))
        self._inputs = {_memory(each): (n, _version(each)) for n, each in numbered}
        self._kept = state, [each.detach() for each in inputs]  # so no id or address is reused

    def number_of(self, tensor: Any) -> int | None:
        """Return the number by which all workers know a tensor, if it is one of these."""
        found = self._state.get(id(tensor)) or self._inputs.get(_memory(tensor))
        return found[0] if found and found[1] == _version(tensor) else None


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _memory(tensor: Any) -> tuple[int, int, bool]:
    return tensor.data_ptr(), tensor.numel(), tensor.is_contiguous()


def _flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, (list, tuple)):
            yield from value
        else:
            yield value


@functools.lru_cache(maxsize=256)
def _places(count: int, device: Any) -> Any:
    """Return where to sample so many values: everywhere if they are few, and else scattered."""
    return torch.arange(_VALUES, device=device) * _PRIME % count
