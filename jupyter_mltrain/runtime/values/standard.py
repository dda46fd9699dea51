"""Pickles what the standard library makes of users' functions and classes, where pickle cannot."""

from __future__ import annotations

import functools
import typing
import weakref
from types import DynamicClassAttribute, FunctionType
from typing import Any

from .functions import Reduced

WEAK_MAPPINGS = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary)

_DISPATCHER_CODE = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


def reduce(value: Any) -> Any:
    """Return how to rebuild a value, or `NotImplemented` for one that needs no help."""
    kind = type(value)
    if issubclass(kind, functools.cached_property):
        state = {name: part for name, part in vars(value).items() if name != "lock"}
        return _make_cached_property, (kind, value.func), state
    if kind is functools.singledispatchmethod:  # its attributes differ between versions of Python
        return kind, (value.func,), dict(value.dispatcher.registry), None, None, register_all
    if kind is DynamicClassAttribute:
        return kind, (value.fget, value.fset, value.fdel, value.__doc__)
    if kind in WEAK_MAPPINGS:
        return kind, (), None, None, iter(list(value.items()))
    if issubclass(kind, BaseException):
        return _reduce_exception(value)
    if kind.__module__ == "typing" and getattr(value, "__module__", "") == "__main__":
        return _reduce_type_name(value)
    return NotImplemented


def _make_cached_property(kind: Any, function: Any) -> Any:
    made = kind.__new__(kind)
    functools.cached_property.__init__(made, function)
    return made


def _reduce_exception(error: BaseException) -> Any:
    """Reduce an exception whose own `__init__` may not take its `args`, as pickle assumes."""
    kind = type(error)
    has_own_init = type(kind.__init__) is FunctionType
    is_pickled_by_default = all(
        getattr(kind, name) is getattr(BaseException, name)
        for name in ("__reduce__", "__reduce_ex__")
    )
    if has_own_init and is_pickled_by_default:
        return _make_exception, (kind, error.args), vars(error)
    return NotImplemented


def _make_exception(kind: Any, arguments: tuple[Any, ...]) -> Any:
    return kind.__new__(kind, *arguments)


def _reduce_type_name(value: Any) -> Any:
    """Reduce the names of `typing` that pickle would look for in the receiver's `__main__`."""
    kind = type(value)
    if kind.__name__ == "NewType":
        return typing.NewType, (value.__name__, value.__supertype__), {"__module__": "__main__"}
    if kind.__name__ in ("ParamSpec", "TypeVarTuple"):
        return kind, (value.__name__,), {"__module__": "__main__"}
    return NotImplemented


def is_dispatcher(value: Any) -> bool:
    """Tell whether a value was made by `functools.singledispatch`."""
    return type(value) is FunctionType and value.__code__ is _DISPATCHER_CODE


def reduce_dispatcher(dispatcher: Any) -> Reduced:
    arguments = (dispatcher.__wrapped__,)
    return functools.singledispatch, arguments, dict(dispatcher.registry), None, None, register_all


def register_all(dispatcher: Any, registry: dict[type, Any]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
