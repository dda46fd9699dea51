"""Finds the values that were worked out from a parameter before the run gave it another value."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..runtime.assignments import (
    FUNCTIONS,
    assigned_pairs,
    dotted_name,
    dotted_reads,
    is_within,
    names_in,
    overlap,
)

_CONSTRUCTORS = ("__init__", "__post_init__")
_COLLECTING_METHODS = ("append", "extend", "add", "write")


@dataclass(frozen=True)
class Origin:
    """The place where a value took in a parameter, and what to do about that."""

    place: str
    hint: str


def reads_any(node: ast.AST, names: Iterable[str]) -> bool:
    """Tell whether a node reads one of these dotted names, a part of one, or what holds one."""
    reads = set(dotted_reads(node))
    return any(overlap(read, name) for name in names for read in reads)


def in_earlier_cells(parameter: str, cells: list[str]) -> dict[str, Origin]:
    """Follow the cells in order, and return what depends on the parameter, by dotted name."""
    follower = _Follower(parameter)
    for number, cell in enumerate(cells):
        if follower.may_matter(cell):
            with contextlib.suppress(SyntaxError, ValueError):
                follower.follow(ast.parse(cell).body, f"Cell In[{number}]")
    return follower.derived


def in_constructors(parameter: str, trees: list[ast.AST]) -> dict[str, Origin]:
    """Return the attributes that an `__init__` works out from the field that is the parameter."""
    owner, _, key = parameter.rpartition(".")
    found = {}
    for node in (node for tree in trees for node in ast.walk(tree)):
        if owner and isinstance(node, ast.FunctionDef) and node.name == "__init__":
            pairs = [pair for part in node.body for pair in assigned_pairs(part) if pair[1]]
            values = {dotted_name(target) or "": value for target, value in pairs}
            if values.pop(f"self.{key}", None):
                origin = Origin("`__init__`", "Make it a property, so that it follows the value.")
                for name, value in values.items():
                    if name.startswith("self.") and reads_any(value, [key, f"self.{key}"]):
                        found[owner + name.removeprefix("self")] = origin
    return found


class _Follower:
    """Follows statements, and keeps what they have derived from one parameter."""

    def __init__(self, parameter: str) -> None:
        self._parameter = parameter
        self._readers: set[str] = set()  # functions and classes whose call reads what is derived
        self.derived: dict[str, Origin] = {}

    def may_matter(self, cell: str) -> bool:
        names = (self._parameter, *self._readers, *self.derived)
        return any(name.partition(".")[0] in cell for name in names)

    def follow(self, body: list[ast.stmt], cell: str) -> None:
        for statement in body:
            hint = f"Move line {statement.lineno} of that cell into the run's own code."
            origin = Origin(cell, hint)
            match statement:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    self._note_reader(statement.name, [statement])
                case ast.ClassDef():
                    self._follow_class(statement, origin)
                case ast.Assign() | ast.AnnAssign():
                    for target, value in assigned_pairs(statement):
                        self._assign(dotted_name(target), value or statement.value, origin)
                case ast.Expr(value=ast.Call(func=ast.Attribute() as method) as call):
                    self._follow_method(method, call, origin)
                case ast.For() if self._parameter in names_in(statement.target, ast.Store):
                    pass  # the loop has values of its own
                case _:
                    for block in _blocks(statement):
                        self.follow(block, cell)

    def _note_reader(self, name: str, functions: list[Any]) -> None:
        self._readers.discard(name)
        # A default that was bound at `def` is reported by itself.
        if any(self._depends(function, _is_signature) for function in functions):
            self._readers.add(name)

    def _follow_class(self, node: ast.ClassDef, origin: Origin) -> None:
        self._assign(node.name, ast.Tuple(node.bases, ast.Load()), origin)
        constructors = [part for part in node.body if getattr(part, "name", "") in _CONSTRUCTORS]
        self._note_reader(node.name, constructors)
        for target, value in (pair for part in node.body for pair in assigned_pairs(part)):
            name = f"{node.name}.{dotted_name(target)}"
            if value is not None:
                self._assign(name, value, origin)
                own_reads = {f"{node.name}.{read}" for read in dotted_reads(value)}
                if own_reads & {self._parameter, *self.derived}:
                    self.derived[name] = origin

    def _follow_method(self, method: ast.Attribute, call: ast.Call, origin: Origin) -> None:
        """Follow a call such as `model.compile(Adam(lr))`, which leaves the value in its object."""
        owner = dotted_name(method.value)
        arguments = [*call.args, *call.keywords]
        takes_it = any(reads_any(argument, [self._parameter]) for argument in arguments)
        is_kept = takes_it and method.attr not in _COLLECTING_METHODS
        if owner and is_kept and not overlap(owner, self._parameter):
            self.derived.setdefault(owner, origin)

    def _assign(self, name: str | None, value: Any, origin: Origin) -> None:
        if name is None or overlap(name, self._parameter):
            return
        if isinstance(value, ast.Lambda):
            self._note_reader(name, [value])
        parts = _keyed_parts(name, value)
        dependent = [key for key, part in parts.items() if self._depends(part, _is_function)]
        self.derived = {key: each for key, each in self.derived.items() if not is_within(key, name)}
        self.derived |= dict.fromkeys(dependent, origin)

    def _depends(self, node: ast.AST, skip: Callable[[ast.AST], bool]) -> bool:
        """Tell whether a node reads the parameter or what comes of it, outside parts to `skip`."""
        calls = {dotted_name(part.func) for part in ast.walk(node) if isinstance(part, ast.Call)}
        sources = {self._parameter, *self.derived, *(self._readers & calls)}
        reads = set(dotted_reads(node, skip))
        return any(overlap(read, source) for read in reads for source in sources)


def _is_function(node: ast.AST) -> bool:
    return isinstance(node, FUNCTIONS)


def _is_signature(node: ast.AST) -> bool:
    return isinstance(node, ast.arguments)


def _keyed_parts(name: str, value: ast.AST) -> dict[str, ast.AST]:
    """Return the expression of each key of a dict that is written out, or else the whole."""
    if isinstance(value, ast.Dict):
        keys = [getattr(key, "value", None) for key in value.keys]
        if all(isinstance(key, str) for key in keys):
            return {f"{name}.{key}": part for key, part in zip(keys, value.values, strict=True)}
    return {name: value}


def _blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    for part in ("body", "orelse", "finalbody"):
        yield getattr(statement, part, [])
