"""Finds a run's parameters, the plain values that its code reads, and reads changes to them."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

from ..config import spaces, values
from ..config.parsers import Text
from ..config.values import UNKNOWN
from ..errors import Error, did_you_mean
from ..runtime.assignments import assigned_pairs, dotted_name, is_within, top_level
from ..runtime.bundle import Program
from ..runtime.masking import find_secrets
from ..runtime.path_text import PathText
from ..runtime.spaces import Space

_DEEPEST = 20
_MOST_BITS = 1600  # of a whole number, which makes about as many digits as the longest text
_LONGEST_LIST = 20
_LONGEST_TEXT = 500
_MOST_LISTED = 30
_SCALARS = (type(None), bool, int, float, str, PathText)


def is_plain(value: Any) -> bool:
    """Tell whether a value is a scalar or a short list of them, and so can be a parameter."""
    value = _as_builtin(value)
    if type(value) in (list, tuple):
        return len(value) <= _LONGEST_LIST and all(_is_scalar(_as_builtin(item)) for item in value)
    return _is_scalar(value)


def plain_ones(named: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that can be parameters, in Python's own types."""
    return {name: _as_builtin(value) for name, value in named.items() if is_plain(value)}


def _is_scalar(value: Any) -> bool:
    if type(value) in (str, PathText):
        return len(value) <= _LONGEST_TEXT
    if type(value) is int:
        return value.bit_length() <= _MOST_BITS
    return type(value) in _SCALARS


def _as_builtin(value: Any) -> Any:
    """Turn a NumPy scalar or a path, or those in a short list, into a plain value."""
    if type(value) in (list, tuple) and len(value) <= _LONGEST_LIST:
        return type(value)(
            item if type(item) in (list, tuple) else _as_builtin(item) for item in value
        )
    if issubclass(type(value), PurePath):
        return PathText(value)
    is_numpy_scalar = any(base.__name__ == "generic" for base in type(value).__mro__)
    return value.item() if is_numpy_scalar else value


def examples(named: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values whose types typed text follows. Of a large one, only the start is kept."""
    found = {name: _example(value) for name, value in named.items()}
    return {name: value for name, value in found.items() if value is not UNKNOWN}


def _example(value: Any, depth: int = 2) -> Any:
    length = _LONGEST_LIST if depth else 0
    if type(value) in (list, tuple):
        return type(value)(_example(item, depth - 1) for item in value[:length])
    if type(value) is dict:
        first = itertools.islice(value.items(), length)
        return {key: _example(item, depth - 1) for key, item in first if type(key) in _SCALARS}
    if type(value) is str:
        return value[:_LONGEST_TEXT]
    return _as_builtin(value) if is_plain(value) else UNKNOWN


def first_assignments(tree: ast.Module) -> dict[str, ast.expr | None]:
    """Return the variables that the top level assigns, with the expression where it is known."""
    found: dict[str, ast.expr | None] = {}
    for _, statement in top_level(tree.body):
        for target, value in assigned_pairs(statement):
            if isinstance(target, ast.Name):
                found.setdefault(target.id, value if isinstance(value, ast.expr) else None)
    return found


def literal(expression: Any) -> Any:
    """Return the value of a literal, or of a path that is made of one, or else `UNKNOWN`."""
    match expression:
        case ast.Call(args=[ast.Constant(value=str(text))], keywords=[]):
            is_path = dotted_name(expression.func) in ("Path", "pathlib.Path")
            return PathText(text) if is_path else UNKNOWN
        case ast.expr():
            with contextlib.suppress(ValueError, TypeError):
                return ast.literal_eval(expression)
    return UNKNOWN


def literals(
    assignments: Mapping[str, ast.expr | None], *, with_empty: bool = False
) -> dict[str, Any]:
    """Return the values of the assignments whose expressions are literals."""
    found = {name: literal(expression) for name, expression in assignments.items()}
    # An empty list is somewhere to collect results, not a setting.
    left_out = [UNKNOWN] if with_empty else [UNKNOWN, []]
    return {name: value for name, value in found.items() if value not in left_out}


def recorded(current: dict[str, Any], overrides: dict[str, Any], space: Space) -> dict[str, Any]:
    """Return a run's parameters, without the varied ones and the fields of a replaced config."""
    kept = {
        name: value
        for name, value in sorted(current.items())
        if not any(name != other and is_within(name, other) for other in overrides)
    }
    return {name: value for name, value in (kept | overrides).items() if name not in space}


def read_overrides(
    given: Mapping[str, Any], current: Mapping[str, Any], settable: Collection[str]
) -> dict[str, Any]:
    """Check the values of `--set`, and convert each to its parameter's type."""
    overrides = {}
    for name, value in given.items():
        check_settable(name, current, settable)
        overrides[name] = _read_value(name, current.get(name, UNKNOWN), values.read, value)
    return overrides


def read_space(
    given: Mapping[str, Any], current: Mapping[str, Any], settable: Collection[str]
) -> Space:
    """Build a search's space from the values of `--param`."""
    space = Space()
    for name, described in given.items():
        check_settable(name, current, settable)
        present = current.get(name, UNKNOWN)
        read = partial(_read_choice, name, present)
        space[name] = spaces.dimension(name, described, read, type(present))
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
        message = f"`{name}` cannot be set: the code never reads it as a parameter."
        raise Error("unknown-parameter", message, _other_names(name, current, settable))


def _other_names(name: str, current: Mapping[str, Any], settable: Collection[str]) -> str:
    """Return the hint for a name that cannot be set."""
    field = next((other for other in settable if other.endswith(f".{name}")), None)
    if field:
        owner = field.removesuffix(f".{name}")
        hint = f"It is a part of `{owner}`. Name it `{field}`, as in `--param {field}=…`"
        if "." not in owner and isinstance(current.get(owner), dict):
            hint += f', or write `{owner}["{name}"] = {name}` in the code'
        return f"{hint}."
    known = list(plain_ones(current))
    listed = ", ".join(known[:_MOST_LISTED]) + (", …" if len(known) > _MOST_LISTED else "")
    hint = did_you_mean(name, settable)
    hint += f"Its parameters are: {listed}." if known else "The code has no parameters."
    if "." in name:
        return f"{hint} A dotted name is a field of a dict, a dataclass, a namespace or a class."
    flag = name.replace("_", "-")
    return (
        f"{hint} Use the variable `{name}` in place of a fixed value, as in `f({name}={name})`. "
        "Using it in an earlier cell is not enough. A script that parses its own command line "
        f"gets it through the flag that it has for it, as in `-- --{flag} {{{name}}}`."
    )


def _read_choice(name: str, current: Any, value: Any) -> Any:
    """Read one value of a list. A trial gets a path as text, unless it replaces another path."""
    choice = _read_value(name, current, values.read_item, value)
    if isinstance(choice, PathText) and not isinstance(current, str):
        message = f"`{name}` does not hold a path, so a search cannot give it one."
        hint = f"List the paths as text, and write `Path({name})` in the code."
        raise Error("bad-parameter", message, hint)
    return choice


def _read_value(name: str, current: Any, read: Any, value: Any) -> Any:
    """Read typed text with `read`, and check that the result, or any other value, is plain data."""
    try:
        return _as_data(name, read(value, current) if isinstance(value, Text) else value)
    except values.Unreadable as error:
        hint = str(error)
    except RecursionError:
        hint = "Nest it less deeply."
    shown = "that value" if any(find_secrets(name, value)) else f"{value!r:.80}"
    present = f" is {current!r}, and" if isinstance(current, (int, float)) else ""
    raise Error("bad-parameter", f"`{name}`{present} cannot be set to {shown}.", hint)


def _as_data(name: str, value: Any, depth: int = 0) -> Any:
    """Return a value in Python's own types, or refuse one that is not plain data."""
    if depth > _DEEPEST:
        kind = "value that is nested so deeply"
    elif type(value) in (list, tuple):
        return type(value)(_as_data(name, item, depth + 1) for item in value)
    elif type(value) is dict and all(type(_as_builtin(key)) in _SCALARS for key in value):
        return {_as_builtin(key): _as_data(name, item, depth + 1) for key, item in value.items()}
    elif type(value) is int and not _is_scalar(value):
        kind = "number of so many digits"
    elif type(_as_builtin(value)) in _SCALARS:
        return _as_builtin(value)
    else:
        kind = "dict with such keys" if type(value) is dict else type(value).__name__
    raise Error(
        "bad-parameter",
        f"`{name}` cannot be set to a {kind}.",
        "A parameter holds numbers, text, paths and booleans, or lists, tuples and dicts of them. "
        "Assign anything else in the notebook.",
    )
