"""Gives the code the values of `--set` and of a trial.

A dotted name, such as `cfg.lr`, is set in a copy of `cfg`. So the notebook's own object keeps its
value, and a model that holds on to the copy keeps the value that it was built with.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from ..errors import Error, did_you_mean
from . import assignments, fields
from .assignments import is_within, overlap, variable_of
from .bundle import FUNCTION_NAME, Program
from .fields import MISSING
from .path_text import PathText

_PIN_FUNCTION = "__mltrain_overrides__"


def variables(values: Mapping[str, Any], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variables that these values change. A config that is absent is left out."""
    changed = {}
    for variable in dict.fromkeys(map(variable_of, values)):
        value = _overridden(namespace.get(variable, MISSING), variable, values)
        if value is not MISSING:
            changed[variable] = value
    return changed


def whole_variables(values: Mapping[str, Any], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variables that these values replace, without the configs that they change."""
    return variables({name: values[name] for name in values if "." not in name}, namespace)


def _overridden(current: Any, name: str, values: Mapping[str, Any]) -> Any:
    """Return what the dotted `name` holds once it has those of the values that are within it."""
    if name in values:
        current = _like(current, values[name])
    changes = {}
    for key in _keys_below(name, values):
        before = fields.get(current, key)
        after = _overridden(before, f"{name}.{key}", values)
        if before is not MISSING and not _is_same(before, after):
            changes[key] = after
    return fields.replaced(current, changes) if changes else current


def _keys_below(name: str, values: Mapping[str, Any]) -> list[str]:
    below = (other[len(name) + 1 :] for other in values if other.startswith(f"{name}."))
    return list(dict.fromkeys(map(variable_of, below)))


def _is_same(before: Any, after: Any) -> bool:
    is_scalar = type(before) is type(after) and isinstance(before, (int, float, str))
    return before is after or (is_scalar and before == after)


def _like(current: Any, value: Any) -> Any:
    """Return a value with its paths as `Path`s. Text that replaces a path is one too."""
    if isinstance(value, PathText) or (isinstance(value, str) and isinstance(current, PurePath)):
        return Path(os.path.expanduser(value))  # noqa: PTH111 (pathlib raises on an unknown user)
    if type(value) in (list, tuple):
        example = current[0] if type(current) in (list, tuple) and current else None
        return type(value)(_like(example, item) for item in value)
    if type(value) is dict:
        return {key: _like(None, item) for key, item in value.items()}
    return value


def _check_exist(current: Any, name: str, wanted: list[str]) -> None:
    """Raise if the value of the dotted `name` lacks one of the wanted fields."""
    for field in wanted:
        *outer_keys, key = field[len(name) + 1 :].split(".")
        config = fields.get(current, *outer_keys)
        if fields.get(config, key) is MISSING:
            known = [str(each) for each in fields.own(config)]
            message = f"`{field}` cannot be set: `{name}` has no such key or attribute."
            hint = f"{did_you_mean(key, known)}It has: {', '.join(known) or 'none'}."
            raise Error("unknown-parameter", message, hint)


def prepare_call(
    program: Program, namespace: dict[str, Any], step_values: dict[str, Any]
) -> dict[str, Any]:
    """Set the fields of the configs that a function reads, and return its arguments."""
    signature = inspect.signature(namespace[FUNCTION_NAME])
    defaults = {name: signature.parameters[name].default for name in program.arguments}
    dotted = {name: value for name, value in program.overrides.items() if "." in name}
    given = whole_variables(program.overrides, defaults) | step_values
    arguments = {name: value for name, value in given.items() if name in defaults}
    for name, value in variables(dotted, namespace | defaults | arguments).items():
        _check_exist(value, name, [field for field in dotted if is_within(field, name)])
        holder = arguments if name in defaults else namespace
        holder[name] = value
    return arguments


@contextlib.contextmanager
def applied(values: dict[str, Any], namespace: dict[str, Any], tree: ast.Module) -> Iterator[None]:
    """Pin the values in the tree, and lend the namespace copies of its configs while that runs."""
    pins = _Pins(values, tree)
    namespace[_PIN_FUNCTION] = pins.value_for
    dotted = {name: value for name, value in values.items() if "." in name}
    copies = variables(dotted, namespace)
    originals = {name: namespace[name] for name in copies}
    loans: list[_Loan] = []
    for name, copy in copies.items():
        pins.check(copy, name)
        loans += _loans(originals[name], copy, name, dotted)
    namespace.update(copies)
    try:
        yield
    finally:
        for loan in loans:
            loan.write_back()
        for name, copy in copies.items():
            if namespace.get(name) is copy:
                namespace[name] = originals[name]


class _Loan:
    """A copy of a config that the code works on in place of the original."""

    def __init__(self, original: Any, copy: Any) -> None:
        self._original = original
        self._copy = copy
        self._at_start = fields.own(copy)

    def write_back(self) -> None:
        """Make those changes to the original that the code itself has made to the copy."""
        at_end = fields.own(self._copy)
        for key, value in at_end.items():
            is_pythons_own = str(key).startswith("__")
            if value is not self._at_start.get(key, MISSING) and not is_pythons_own:
                fields.put(self._original, key, value)
        for key in (self._at_start.keys() - at_end.keys()) & fields.own(self._original).keys():
            fields.remove(self._original, key)


def _loans(original: Any, copy: Any, name: str, values: dict[str, Any]) -> Iterator[_Loan]:
    """Yield a loan for a config that has been copied, and for each such config inside it."""
    if copy is not original and name not in values:
        yield _Loan(original, copy)
        for key in _keys_below(name, values):
            inner = fields.get(original, key), fields.get(copy, key)
            yield from _loans(*inner, f"{name}.{key}", values)


class _Pins:
    """Assigns each value again, right after the code's first assignment of its name.

    So `--set lr=…` wins over `lr = 0.01`, but not over `lr = lr / 2`. `cfg.lr` is pinned after
    both `cfg = …` and `cfg.lr = …`.
    """

    def __init__(self, values: dict[str, Any], tree: ast.Module) -> None:
        self._values = values
        self._pinned: dict[str, list[str]] = {}  # by the dotted name of the assignment's target
        if values:
            self._insert(tree.body, "")

    def _insert(self, body: list[ast.stmt], prefix: str) -> None:
        """Insert the pins in the top level, or in a class whose dotted name is the `prefix`."""
        for block, statement in assignments.top_level(body):
            if isinstance(statement, ast.ClassDef):
                self._insert(statement.body, f"{prefix}{statement.name}.")
            for target, _ in assignments.assigned_pairs(statement):
                name = prefix + (assignments.dotted_name(target) or "")
                if name not in self._pinned:
                    self._pinned[name] = self._replaced_by(statement, name)
                    if self._pinned[name]:
                        block.insert(block.index(statement) + 1, _pin(target, name, statement))

    def _replaced_by(self, statement: ast.stmt, target: str) -> list[str]:
        """Return the names whose values an assignment replaces without reading them."""
        names = [name for name in self._values if is_within(name, target)]
        if not names or isinstance(statement, ast.ClassDef):
            return names
        reads = [read for read in assignments.dotted_reads(statement) if is_within(read, target)]
        return [name for name in names if not any(overlap(name, read) for read in reads)]

    def value_for(self, target: str, assigned: Any) -> Any:
        """Return what a target holds in place of what the code has assigned to it."""
        self.check(assigned, target)
        values = {name: self._values[name] for name in self._pinned[target]}
        return _overridden(assigned, target, values)

    def check(self, config: Any, name: str) -> None:
        """Raise if a config lacks a field that is to be set, and that the code does not add."""
        inner = [pinned for target, pinned in self._pinned.items() if target.startswith(f"{name}.")]
        added = {field for pinned in inner for field in pinned}
        wanted = [field for field in self._values if field.startswith(f"{name}.")]
        _check_exist(config, name, [field for field in wanted if field not in added])


def _pin(target: ast.expr, name: str, statement: ast.stmt) -> ast.stmt:
    """Return the statement that assigns a target again, on the line of the code's own."""
    written = ast.unparse(target)
    pin = ast.parse(f"{written} = {_PIN_FUNCTION}({name!r}, {written})").body[0]
    for node in ast.walk(pin):
        ast.copy_location(node, statement)
    return pin


def pinned_names(program: Program) -> list[str]:
    """Return the overridden variables that the code assigns, as they are among its outputs."""
    assigned = {
        assignments.dotted_name(target)
        for _, statement in assignments.top_level(ast.parse(program.source).body)
        for target, _ in assignments.assigned_pairs(statement)
    }
    return [name for name in map(variable_of, program.overrides) if name in assigned]


def as_cell(values: dict[str, Any], namespace: dict[str, Any]) -> str:
    """Return the source of a notebook's injected cell. Papermill's own turns tuples into text."""
    lines = ["# Parameters"]
    for name, value in whole_variables(values, namespace).items():
        lines.append(f"{name} = {_as_source(value)}")
    for name, value in values.items():
        if "." in name:
            lines.append(f"# The cell above has run with {name} = {value!r}")
    return "\n".join(lines) + "\n"


def _as_source(value: Any) -> str:
    if isinstance(value, PurePath):
        return f"__import__('pathlib').Path({str(value)!r})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, dict):
        pairs = (f"{_as_source(key)}: {_as_source(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_source, value))}]"
    if isinstance(value, tuple):
        items = ", ".join(map(_as_source, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    return repr(value)
