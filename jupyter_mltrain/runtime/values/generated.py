"""The methods of dataclasses and named tuples have no source, so the receiver generates its own."""

from __future__ import annotations

import collections
import dataclasses
import inspect
from types import FunctionType
from typing import Any

_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_DATACLASS_TABLES = ("__dataclass_fields__", "__dataclass_params__")
_TUPLE_METHODS = (
    "__new__",
    "_make",
    "_replace",
    "__replace__",
    "__repr__",
    "_asdict",
    "__getnewargs__",
)
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")


def leave_out(cls: type, fill: Any, state: Any) -> tuple[Any, ...]:
    """Return a function that fills the class, and its arguments, without the generated methods.

    `fill` and `state` are what cloudpickle would use.
    """
    members, slots = state
    if "__dataclass_params__" in members and "__slots__" not in members:
        return _reduce_dataclass(cls, fill, members, slots)
    if issubclass(cls, tuple) and "_field_defaults" in members:
        written = {
            name: member
            for name, member in members.items()
            if not (name in _TUPLE_METHODS and _is_generated(member))
        }
        return _fill_tuple, (written, slots), fill
    return fill, state


def _reduce_dataclass(cls: type, fill: Any, members: dict[str, Any], slots: Any) -> tuple[Any, ...]:
    written = {
        name: member
        for name, member in members.items()
        if name not in _DATACLASS_TABLES and not _is_generated(member)
    }
    if "__hash__" in written and written["__hash__"] is None:
        del written["__hash__"]
    parameters = members["__dataclass_params__"]
    options = {name: getattr(parameters, name) for name in _DATACLASS_OPTIONS}
    annotated = members.get("__annotations__") or getattr(cls, "__annotations__", {})
    fields = {
        name: _describe_field(field)
        for name, field in members["__dataclass_fields__"].items()
        if name in annotated
    }
    return _fill_dataclass, (written, slots), fill, options, fields


def _is_generated(member: Any) -> bool:
    """Tell whether a member of a class is a method that the standard library wrote."""
    function = None
    if callable(member):
        function = inspect.unwrap(getattr(member, "__func__", member))
    if not function:  # a `classmethod` is not callable
        function = getattr(member, "__func__", None)
    if type(function) is not FunctionType:
        return False
    return function.__code__.co_filename in ("<string>", dataclasses.__file__, collections.__file__)


def _describe_field(field: Any) -> tuple[str, dict[str, Any]]:
    """Return the kind of a dataclass's field, and the options that it was given."""
    options = {name: getattr(field, name, dataclasses.MISSING) for name in _FIELD_OPTIONS}
    given = {name: value for name, value in options.items() if value is not dataclasses.MISSING}
    return field._field_type.name, {**given, "metadata": dict(field.metadata)}


def _fill_dataclass(
    cls: Any, state: Any, fill: Any, options: dict[str, bool], fields: dict[str, Any]
) -> None:
    """Fill the class with its written members, and generate the rest."""
    fill(cls, state)
    members = state[0]
    annotations = members.get("__annotations__", {})
    known_options = vars(dataclasses.Field)
    # Annotations may be text that names modules which the receiver lacks, so go by the kinds.
    kinds = {"_FIELD": object, "_FIELD_INITVAR": dataclasses.InitVar}
    cls.__annotations__ = {name: kinds[kind] for name, (kind, _) in fields.items() if kind in kinds}
    for name in cls.__annotations__:
        _, given = fields[name]
        usable = {option: value for option, value in given.items() if option in known_options}
        setattr(cls, name, dataclasses.field(**usable))
    dataclasses.dataclass(cls, **options)
    cls.__annotations__ = annotations
    for name in annotations.keys() & cls.__dataclass_fields__.keys():
        cls.__dataclass_fields__[name].type = annotations[name]


def _fill_tuple(cls: Any, state: Any, fill: Any) -> None:
    """Give the class the methods of a new named tuple, and then its written members."""
    members = state[0]
    defaults = list(members["_field_defaults"].values())
    make_tuple: Any = collections.namedtuple  # a call that type checkers would want to follow
    template = make_tuple(cls.__name__, members["_fields"], defaults=defaults, rename=True)
    for name in vars(template).keys() & set(_TUPLE_METHODS):
        setattr(cls, name, vars(template)[name])
    fill(cls, state)
