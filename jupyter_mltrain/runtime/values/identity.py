"""Tells which objects have an identity that matters, because they can change in place."""

from __future__ import annotations

import enum
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

_IMMUTABLE = (
    *(type(None), int, float, complex, str, bytes, tuple, frozenset, range, enum.Enum),
    *(type, CodeType, ModuleType, FunctionType, BuiltinFunctionType),
)


def is_mutable(value: Any) -> bool:
    """Tell whether a value can change in place."""
    kind = type(value)
    if issubclass(kind, _IMMUTABLE):
        return False
    return not kind.__module__.endswith(".dtypes")  # NumPy's and the frameworks'


def has_identity(value: Any) -> bool:
    """Tell whether it matters which object a value is. A path, say, is known by its value alone."""
    hashing: object = type(value).__hash__
    return is_mutable(value) and hashing in (None, object.__hash__)
