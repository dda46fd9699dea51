"""Finds a run's parameters, the plain values that its code reads, and reads changes to them."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

from ..config import spaces
from ..config.parsers import Text, flag
from ..errors import Error, did_you_mean
from ..runtime.bundle import Program
from ..runtime.execution import code
from ..runtime.spaces import Space

_LONGEST_LIST = 20
_LONGEST_TEXT = 500
_SCALARS = (type(None), bool, int, float, str)


def is_plain(value: Any) -> bool:
    """Tell whether a value is a scalar or a short list of them, and so can be a parameter."""
    value = _as_builtin(value)
    if type(value) in (list, tuple):
        return len(value) <= _LONGEST_LIST and all(_is_scalar(_as_builtin(item)) for item in value)
    return _is_scalar(value)


def plain_ones(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that can be parameters, in Python's own types."""
    return {name: _as_builtin(value) for name, value in values.items() if is_plain(value)}


def _is_scalar(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= _LONGEST_TEXT
    return type(value) in _SCALARS


def _as_builtin(value: Any) -> Any:
    """Turn a NumPy scalar, or those in a short list, into Python's."""
    if type(value) in (list, tuple) and len(value) <= _LONGEST_LIST:
        return type(value)(
            item if type(item) in (list, tuple) else _as_builtin(item) for item in value
        )
    is_numpy_scalar = any(base.__name__ == "generic" for base in type(value).__mro__)
    return value.item() if is_numpy_scalar else value


def assigned_pairs(statement: Any) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield each target of an assignment with its value, taking `a, b = 1, 2` apart."""
    for target in code.targets_of(statement):
        if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            yield from zip(target.elts, statement.value.elts, strict=False)
        else:
            yield target, statement.value


def first_assignments(tree: ast.Module) -> dict[str, ast.expr | None]:
    """Return the names that the top level assigns, with the expression where it is known."""
    found: dict[str, ast.expr | None] = {}
    for _, statement in code.top_level_assignments(tree.body):
        for target, value in assigned_pairs(statement):
            if isinstance(target, ast.Name):
                found.setdefault(target.id, value)
        for unpacked in code.assigned_names(statement):
            found.setdefault(unpacked, None)
    return found


def literals(
    assignments: Mapping[str, ast.expr | None], *, with_empty: bool = False
) -> dict[str, Any]:
    """Return the values of the assignments whose expressions are literals."""
    values = {}
    for name, expression in assignments.items():
        if expression is not None:
            with contextlib.suppress(ValueError, TypeError):
                values[name] = ast.literal_eval(expression)
    # An empty list is somewhere to collect results, not a setting.
    return {name: value for name, value in values.items() if with_empty or value != []}


def read_overrides(
    given: Mapping[str, Any], current: Mapping[str, Any], settable: Collection[str]
) -> dict[str, Any]:
    """Check the values of `--set`, and convert each to its parameter's type."""
    overrides = {}
    for name, value in given.items():
        check_settable(name, current, settable)
        overrides[name] = _read_value(name, current.get(name), value)
    return overrides


def read_space(
    given: Mapping[str, Any], current: Mapping[str, Any], settable: Collection[str]
) -> Space:
    """Build a search's space from the values of `--param`."""
    space = Space()
    for name, values in given.items():
        check_settable(name, current, settable)
        current_value = current.get(name)
        read = partial(_read_value, name, current_value)
        space[name] = spaces.dimension(
            name, values, read, is_fraction=isinstance(current_value, float)
        )
    return space


def check_varied(space: Space, program: Program) -> None:
    """Refuse a varied name that is no parameter, or that is also set."""
    for name in space:
        check_settable(name, {}, program.reads)
        if name in program.overrides:
            message = f"`{name}` is both varied by the search and given one value."
            raise Error("bad-parameter", message, "Leave it out of `--set`, or of `--param`.")


def check_settable(name: str, current: Mapping[str, Any], settable: Collection[str]) -> None:
    """Refuse a name that the code does not read as a parameter."""
    if name not in settable:
        known = f"Its parameters are: {', '.join(current)}." if current else "It has none."
        raise Error(
            "unknown-parameter",
            f"`{name}` cannot be set: the code never reads it as a parameter.",
            f"{did_you_mean(name, settable)}{known} A parameter is a variable: write "
            f"`config.{name} = {name}` in the code, or search a script with "
            f"`-- --{name} {{{name}}}`.",
        )


def _read_value(name: str, current: Any, value: Any) -> Any:
    if isinstance(value, Text):
        value = _parse_text(name, value, current)
    return _as_data(name, value)


def _parse_text(name: str, text: str, current: Any) -> Any:
    """Convert typed text to the type of the value that it replaces, where there is one."""
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError):
        value = str(text)
        if text.lstrip()[:1] in ("[", "(", "{") and not isinstance(current, str):
            message = f"The value given for `{name}` opens a bracket, but is not a list or a dict."
            raise Error("bad-parameter", message, "Write it as in Python: [1, 2].") from None
    if isinstance(current, str):
        return value if isinstance(value, str) or value is None else str(text)
    try:
        if isinstance(current, bool):
            return flag(text)
        if isinstance(current, (int, float)) and isinstance(value, str):
            return int(text) if text.strip().isdigit() else float(text)
    except ValueError:
        raise Error(
            "bad-parameter",
            f"`{name}` is {current!r}, and cannot be set to {str(text)!r}.",
            "Give true or false." if isinstance(current, bool) else "Give a number.",
        ) from None
    if isinstance(current, (list, tuple)) and value is not None:
        return type(current)(_as_items(value))
    return value


def _as_items(value: Any) -> list[Any]:
    """Return the items of a list, of comma-separated text, or of a single value."""
    if isinstance(value, (list, tuple)):
        return list(value)
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value]


def _as_data(name: str, value: Any) -> Any:
    """Return a value in Python's own types, or refuse one that is not plain data."""
    if type(value) in (list, tuple):
        return type(value)(_as_data(name, item) for item in value)
    if type(value) is dict:
        return {_as_data(name, key): _as_data(name, item) for key, item in value.items()}
    if type(_as_builtin(value)) in _SCALARS:
        return _as_builtin(value)
    raise Error(
        "bad-parameter",
        f"`{name}` cannot be set to a {type(value).__name__}.",
        "A parameter holds numbers, text and booleans, or lists and dicts of them. Assign "
        "anything else in the notebook.",
    )
