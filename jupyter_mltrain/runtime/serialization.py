"""Turns dataclasses into JSON data and back, going by the types of their fields.

Reading checks every value, passes over unknown keys, and gives a missing key its field's default.
A dataclass can define two static methods: `migrate(stored)` returns data of an earlier release as
it is written today, and `class_for(stored)` returns the subclass that the data stands for.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, Union, cast, get_args, get_origin

T = TypeVar("T")
_Reader = Callable[[Any], Any]

# These go in the `metadata` of a field, and can be joined with `|`.
INLINE = {"is_inline": True}  # its own fields are stored among those of its owner
OMIT_DEFAULT = {"omits_default": True}  # its key is left out while it has its default

_NOT_FINITE = ("nan", "inf", "-inf")
# The types that JSON data has for each simple annotation. A whole number stays an int.
_SIMPLE: dict[Any, tuple[type, ...]] = {
    str: (str,),
    bool: (bool,),
    int: (int,),
    float: (float, int),
    type(None): (type(None),),
}


class MalformedData(ValueError):
    """JSON data does not have the shape that its type declares."""


def stored_as(key: str) -> dict[str, Any]:
    """Return the metadata of a field whose stored key is not its name."""
    return {"key": key}


def json_number(value: float) -> float | str:
    """Return NaN and infinity as text, because JSON has neither. `float` reads the text back."""
    return value if math.isfinite(value) else str(value)


def to_json(value: object) -> Any:
    """Return a value as dicts, lists and simple values."""
    if type(value) in _SIMPLE:
        return value
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_json(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return to_json(stored_fields(value))
    return value


def from_json(kind: type[T], data: object) -> T:
    """Build a value of this type from JSON data, or raise `MalformedData`."""
    return cast(T, _reader(cast(Any, kind))(data))


def prepare_reader(kind: Any) -> None:
    """Do now what the first `from_json` of this type would."""
    _reader(kind)


class _Field(NamedTuple):
    """How one field of a dataclass is stored."""

    name: str
    key: str
    is_inline: bool
    omits_default: bool
    declared: dataclasses.Field[Any]


@functools.cache
def _fields(kind: Any) -> list[_Field]:
    return [
        _Field(
            name=field.name,
            key=field.metadata.get("key", field.name),
            is_inline=field.metadata.get("is_inline", False),
            omits_default=field.metadata.get("omits_default", False),
            declared=field,
        )
        for field in dataclasses.fields(kind)
    ]


def stored_fields(record: Any) -> dict[str, Any]:
    """Return a dataclass's values by their stored keys. Unlike `to_json`, it converts none."""
    data = {}
    for name, key, is_inline, omits_default, declared in _fields(record.__class__):
        value = getattr(record, name)
        if is_inline:
            data.update(stored_fields(value))
        elif not (omits_default and value == declared.default):
            data[key] = value
    return data


@functools.cache
def _reader(kind: Any) -> _Reader:
    """Return the function that reads one type. It is made once, as a log has millions of values."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda data: data
    if kind in _SIMPLE:
        return functools.partial(_read_simple, kind)
    if origin is Union:
        return functools.partial(_read_union, [_reader(member) for member in arguments])
    if origin is list:
        return functools.partial(_read_list, _reader(arguments[0]))
    if origin is tuple:
        return _tuple_reader(arguments)
    if origin is dict:
        return functools.partial(_read_dict, _reader(arguments[1]))
    if issubclass(kind, enum.Enum):
        return functools.partial(_read_enum, kind)
    if issubclass(kind, dict):  # a subclass of `dict[str, X]`
        read_items = _reader(kind.__orig_bases__[0])
        return lambda data: kind(read_items(data))
    if "class_for" in vars(kind):
        return lambda data: _record_reader(kind.class_for(_checked(dict, data)))(data)
    return _record_reader(kind)


def _checked(kind: type[T], data: object) -> T:
    if not isinstance(data, kind):
        raise _unexpected(kind, data)
    return data


def _unexpected(kind: type, data: object) -> MalformedData:
    """Return the error for a value of the wrong type. It omits the value, which may be secret."""
    return MalformedData(f"expected {kind.__name__}, found {type(data).__name__}")


def _read_simple(kind: type, data: Any) -> Any:
    if type(data) in _SIMPLE[kind]:
        return data
    if kind is float and data in _NOT_FINITE:
        return float(data)
    raise _unexpected(kind, data)


def _read_enum(kind: type[enum.Enum], data: Any) -> Any:
    try:
        return kind(data)
    except ValueError:
        raise _unexpected(kind, data) from None


def _read_union(readers: list[_Reader], data: Any) -> Any:
    """Return the data as the first member that it fits."""
    problems = []
    for read in readers:
        try:
            return read(data)
        except MalformedData as problem:
            problems.append(str(problem))
    raise MalformedData("; or ".join(problems))


def _read_list(read_item: _Reader, data: Any) -> list[Any]:
    return list(map(read_item, _checked(list, data)))


def _read_dict(read_item: _Reader, data: Any) -> dict[str, Any]:
    return {key: read_item(item) for key, item in _checked(dict, data).items()}


def _tuple_reader(kinds: tuple[Any, ...]) -> _Reader:
    """Return the function that reads a tuple with one item of each of these types."""
    readers = [_reader(kind) for kind in kinds]

    def read(data: Any) -> tuple[Any, ...]:
        if type(data) is list and tuple(map(type, data)) == kinds:  # nothing to convert
            return tuple(data)
        if len(_checked(list, data)) != len(kinds):
            raise MalformedData(f"expected {len(kinds)} items, found {len(data)}")
        return tuple(read_item(item) for read_item, item in zip(readers, data))

    return read


@functools.cache
def _record_reader(kind: Any) -> _Reader:
    """Return the function that reads a dataclass."""
    migrate = getattr(kind, "migrate", None)
    parts = []
    for field in _fields(kind):
        field_type = _type_of(kind, field.name)
        unconverted_types = _SIMPLE.get(field_type, ())
        key = None if field.is_inline else field.key
        parts.append((field.name, key, unconverted_types, _reader(field_type), field.declared))

    def read(data: Any) -> Any:
        if not isinstance(data, dict):
            raise _unexpected(kind, data)
        if migrate:
            data = migrate(data)
        record = object.__new__(kind)  # `__init__` does not take every field
        values = record.__dict__
        try:
            for name, key, unconverted_types, read_value, declared in parts:
                if key in data:
                    value = data[key]
                    values[name] = value if type(value) in unconverted_types else read_value(value)
                elif key is None:
                    values[name] = read_value(data)
                else:
                    values[name] = _default_of(declared)
        except MalformedData as problem:
            raise MalformedData(f"{kind.__name__}.{name}: {problem}") from None
        return record

    return read


def _default_of(field: dataclasses.Field[Any]) -> Any:
    if field.default is not dataclasses.MISSING:
        return field.default
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    raise MalformedData("it is missing")


def _type_of(kind: type, name: str) -> Any:
    """Evaluate a field's annotation. `typing.get_type_hints` refuses `X | Y` on Python 3.9."""
    owner = next(base for base in kind.__mro__ if name in getattr(base, "__annotations__", ()))
    annotation = owner.__annotations__[name]
    if not isinstance(annotation, str):
        return annotation
    source = ast.unparse(_SpellOutUnions().visit(ast.parse(annotation)))
    return eval(source, {**vars(sys.modules[owner.__module__]), "Union": Union})


class _SpellOutUnions(ast.NodeTransformer):
    """Rewrites `X | Y` as `Union[X, Y]`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        members = ast.Tuple([self.visit(node.left), self.visit(node.right)], ast.Load())
        return ast.Subscript(ast.Name("Union", ast.Load()), members, ast.Load())
