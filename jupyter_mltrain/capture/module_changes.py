"""Finds the attributes of the user's own modules that may have changed since their import.

The others are left to the job's import, as they may depend on the machine, like a path or a device.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from ..runtime.values.identity import has_identity
from ..runtime.values.module_state import Attribute, attributes_of, resolve
from . import parameters
from .earlier_cells import DEFINITIONS, History
from .local_modules import LocalModule

# Methods that change their object, in Python's containers and in the usual frameworks.
MUTATING_METHODS = {
    "append",
    "extend",
    "insert",
    "update",
    "add",
    "remove",
    "pop",
    "clear",
    "sort",
    "setdefault",
    "fit",
    "fit_transform",
    "fit_predict",
    "partial_fit",
    "set_params",
    "compile",
    "adapt",
    "load_weights",
    "set_weights",
    "train_on_batch",
    "load_state_dict",
}
_MAKES_A_GENERATOR = {"default_rng", "Generator", "RandomState", "Random"}


def find(
    modules: Mapping[str, LocalModule], history: History, sent: set[int]
) -> dict[str, Attribute]:
    """Return the attributes by title. `sent` has the ids of the objects that the variables hold."""
    traces = _Traces(history, sent)
    by_functions = {word for each in modules.values() for word in _changed_by_functions(each.tree)}
    found = {}
    for name, module in modules.items():
        literals = _literals(name, module.tree)
        generators = set(_seeded_generators(name, module.tree))
        for attribute in attributes_of(sys.modules[name]) if name in sys.modules else ():
            title, value = attribute.title, attribute.value
            if traces.is_shared(value) or title in generators:
                found[title] = attribute
            elif title in literals and _is_the_same(value, literals[title]):
                continue
            elif traces.may_have_changed(attribute, is_literal=title in literals) or (
                _is_data(value) and attribute.name in by_functions
            ):
                found[title] = attribute
    return found


class _Traces:
    """Knows, by id, the objects that the notebook's cells may have changed."""

    def __init__(self, history: History, sent: set[int]) -> None:
        self._sent = sent
        self._changed: set[int] = set()
        self._passed: set[int] = set()
        self._assigned: set[tuple[int, str | None]] = set()  # an owner and a name, or any name
        for cell in history.cells.values():
            for store in cell.stores:
                owners = history.objects_along(store.value)
                self._changed.update(map(id, owners))
                if owners and isinstance(store, ast.Attribute):
                    self._assigned.add((id(owners[-1]), store.attr))
            for method in cell.methods:
                owners = history.objects_along(method.value)
                is_container = bool(owners) and type(owners[-1]) in (dict, list, set)
                if method.attr in MUTATING_METHODS or not is_container:
                    self._changed.update(map(id, owners))
            for node in cell.setattr_owners:
                owners = history.objects_along(node)
                self._changed.update(map(id, owners))
                self._assigned.update((id(owner), None) for owner in owners[-1:])
            for node in cell.arguments:
                self._passed.update(map(id, history.objects_along(node)))

    def is_shared(self, value: Any) -> bool:
        """Tell whether a variable that is sent holds the same object."""
        return has_identity(value) and id(value) in self._sent

    def may_have_changed(self, attribute: Attribute, *, is_literal: bool) -> bool:
        """Tell whether a cell may have changed it. A literal is known to differ from its source."""
        value = attribute.value
        owner = id(resolve(attribute.owner))
        if (owner, attribute.name) in self._assigned:
            return True
        if (owner, None) in self._assigned and _is_data(value):
            return True
        is_traced = id(value) in self._changed or (is_literal and id(value) in self._passed)
        return is_traced and has_identity(value) and _is_data(value)


def _is_data(value: Any) -> bool:
    """Tell whether a value is neither a module nor something that a `def` or a `class` makes."""
    kind = type(value)
    return not issubclass(kind, (type, ModuleType)) and not hasattr(kind, "__get__")


def _is_the_same(value: Any, literal: Any) -> bool:
    return type(value) is type(literal) and repr(value) == repr(literal)


def _literals(title: str, scope: ast.Module | ast.ClassDef) -> dict[str, Any]:
    """Return, by title, the literals that a module and its classes start with."""
    assignments = parameters.first_assignments(ast.Module(scope.body, []))
    own = parameters.literals(assignments, with_empty=True)
    found = {f"{title}.{name}": value for name, value in own.items()}
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            found |= _literals(f"{title}.{node.name}", node)
    return found


def _seeded_generators(title: str, tree: ast.Module) -> Iterator[str]:
    """Yield the titles of a module's random generators that a new import would rewind."""
    for node in tree.body:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call):
                is_seeded = bool(call.args or call.keywords)
                if is_seeded and next(_words_of_chain(call.func), "") in _MAKES_A_GENERATOR:
                    yield f"{title}.{name}"


def _changed_by_functions(tree: ast.Module) -> Iterator[str]:
    """Yield the names and attributes of what a module's functions assign or change in place."""
    definitions = (node for node in tree.body if isinstance(node, DEFINITIONS))
    for node in (node for definition in definitions for node in ast.walk(definition)):
        match node:
            case ast.Global(names=names):
                yield from names
            case ast.Attribute(value=ast.Name(id="self")):
                pass  # an instance's own
            case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
                yield from _words_of_chain(node)
            case ast.Call(func=ast.Attribute(value=owner, attr=method)):
                if method in MUTATING_METHODS:
                    yield from _words_of_chain(owner)


def _words_of_chain(node: ast.expr) -> Iterator[str]:
    """Yield the name and the attributes of an expression such as `a.b[0].c`."""
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        if isinstance(node, ast.Attribute):
            yield node.attr
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id


def extends_others(tree: ast.Module) -> bool:
    """Tell whether importing a module seems to register or patch something, as a plug-in does.

    A script that is imported for its work, such as preparing files, may not run again.
    """
    imports = (node for node in ast.walk(tree) if isinstance(node, (ast.Import, ast.ImportFrom)))
    imported = {(each.asname or each.name).split(".")[0] for node in imports for each in node.names}
    for node in tree.body:
        match node:
            case ast.FunctionDef(decorator_list=[_, *_]) | ast.ClassDef():
                return True
            case ast.Assign(targets=[ast.Attribute() | ast.Subscript() as target]):
                if imported.intersection(_words_of_chain(target)):
                    return True
            case ast.Expr(value=ast.Call(func=function)):
                if next(_words_of_chain(function), "").startswith(("register", "add_")):
                    return True
    return False
