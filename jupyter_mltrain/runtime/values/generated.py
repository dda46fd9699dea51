"""The methods of dataclasses and named tuples have no source, so the receiver generates its own."""

from __future__ import annotations

import collections
import dataclasses
import inspect
from types import FunctionType
from typing import Any

_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_DATACLASS_TABLES = ("__dataclass_fields__", "__dataclass_params__")
_TUPLE_METHODS = ("__new__", "_make", "_replace", "__replace__", "__repr__", "_asdict")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")


def leave_out(cls: type, fill: Any, state: Any) -> tuple[Any, ...]:
    """A function that fills the class and its arguments, from cloudpickle's."""
    members, slots = state
    if "__dataclass_params__" in members and "__slots__" not in members:
        own = {n: v for n, v in members.items() if n not in _DATACLASS_TABLES and not _is_made(v)}
        if own.get("__hash__", 0) is None:
            del own["__hash__"]
        options = {
            name: getattr(members[_DATACLASS_TABLES[1]], name) for name in _DATACLASS_OPTIONS
        }
        annotated = members.get("__annotations__") or getattr(cls, "__annotations__", {})
        fields = {
            name: _describe(field)
            for name, field in members[_DATACLASS_TABLES[0]].items()
            if name in annotated
        }
        return _fill_dataclass, (own, slots), fill, options, fields
    if issubclass(cls, tuple) and "_field_defaults" in members:
        made = (*_TUPLE_METHODS, "__getnewargs__")
        own = {n: v for n, v in members.items() if not (n in made and _is_made(v))}
        return _fill_tuple, (own, slots), fill
    return fill, state


def _is_made(member: Any) -> bool:
    function = inspect.unwrap(getattr(member, "__func__", member)) if callable(member) else None
    function = function or getattr(member, "__func__", None)
    if type(function) is not FunctionType:
        return False
    library = (dataclasses.__file__, collections.__file__)
    return function.__code__.co_filename in ("<string>", *library)


def _describe(field: Any) -> tuple[str, dict[str, Any]]:
    options = {name: getattr(field, name, dataclasses.MISSING) for name in _FIELD_OPTIONS}
    given = {name: value for name, value in options.items() if value is not dataclasses.MISSING}
    return field._field_type.name, {**given, "metadata": dict(field.metadata)}


def _fill_dataclass(
    cls: Any, state: Any, fill: Any, options: dict[str, bool], fields: dict[str, Any]
) -> None:
    fill(cls, state)
    annotations, known = state[0].get("__annotations__", {}), vars(dataclasses.Field)
    # By their kinds, as annotations may be text that names modules which the receiver lacks.
    kinds = {"_FIELD": object, "_FIELD_INITVAR": dataclasses.InitVar}
    cls.__annotations__ = {n: kinds[kind] for n, (kind, _) in fields.items() if kind in kinds}
    for name in cls.__annotations__:
        given = {option: value for option, value in fields[name][1].items() if option in known}
        setattr(cls, name, dataclasses.field(**given))
    dataclasses.dataclass(cls, **options)
    cls.__annotations__ = annotations
    for name in annotations.keys() & cls.__dataclass_fields__.keys():
        cls.__dataclass_fields__[name].type = annotations[name]


def _fill_tuple(cls: Any, state: Any, fill: Any) -> None:
    members = state[0]
    defaults = list(members["_field_defaults"].values())
    model: Any = collections.namedtuple  # a call that type checkers would want to follow
    twin = model(cls.__name__, members["_fields"], defaults=defaults, rename=True)
    for name in vars(twin).keys() & {*_TUPLE_METHODS, "__getnewargs__"}:
        setattr(cls, name, vars(twin)[name])
    fill(cls, state)
