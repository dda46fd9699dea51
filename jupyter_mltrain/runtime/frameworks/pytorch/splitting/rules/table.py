"""Finds the rule for one of PyTorch's functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from ..operations import Operation

Rule = Callable[[Operation], Any]
R = TypeVar("R", bound=Rule)

RULES: dict[Any, Rule] = {}
# These are worth splitting even if their input is whole. The rest only keep a split going.
COSTLY: set[Any] = set()

_NAMESPACES = (torch, torch.Tensor, torch.nn.functional, torch.special)


def rule(names: str, *, is_costly: bool = False) -> Callable[[R], R]:
    """Make the decorated function the rule for the functions, methods and properties so named."""

    def register(function: R) -> R:
        for each in functions_named(names):
            RULES[each] = function
            if is_costly:
                COSTLY.add(each)
        return function

    return register


def functions_named(names: str) -> Iterator[Any]:
    """Yield what a `TorchFunctionMode` is given for these names, with their forms in place."""
    for name in names.split():
        for namespace in _NAMESPACES:
            for spelling in (name, f"{name}_"):
                value = getattr(namespace, spelling, None)
                if callable(value):
                    yield value
                elif value is not None and hasattr(value, "__get__"):
                    yield value.__get__
