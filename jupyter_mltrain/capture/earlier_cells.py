"""Reads the cells that the kernel has run, for what they did to imported modules."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

from ..runtime.assignments import callee
from .history import cells_run
from .sources import current_shell

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_KEEP_ORDER = ("list", "tuple", "enumerate", "zip", "array")


class Import(NamedTuple):
    """One name that an import statement binds."""

    name: str
    path: str  # of what the name stands for: `a` for `import a.b`
    imported: str  # `a.b` for `import a.b` and for `from a import b`
    is_renamed: bool
    line: int


@dataclass
class Cell:
    """Holds what one cell says. Its lists are in the order of the code."""

    imports: list[Import] = field(default_factory=list)
    optional: set[str] = field(default_factory=set)  # names that it imports only if it can
    reads: set[str] = field(default_factory=set)
    assigned_at: dict[str, int] = field(default_factory=dict)  # the last line, by name
    stores: list[ast.Attribute | ast.Subscript] = field(default_factory=list)
    methods: list[ast.Attribute] = field(default_factory=list)  # that it calls, or decorates with
    arguments: list[ast.expr] = field(default_factory=list)  # of its calls
    setattr_owners: list[ast.expr] = field(default_factory=list)
    ordered_sets: list[str] = field(default_factory=list)  # see `ordered_sets_in`
    # Calls that are statements, and decorators with the name of their definition.
    calls: list[tuple[ast.expr, str | None]] = field(default_factory=list)
    certain: set[ast.expr] = field(default_factory=set)  # those that are in no branch or function


class Target(NamedTuple):
    """Something in an imported module, and its path, such as `pandas:DataFrame`."""

    path: str
    value: Any

    @property
    def package(self) -> str:
        return self.path.partition(":")[0].partition(".")[0]


class History:
    """Knows the cells that have run, by number, and what their imports have bound."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        is_the_notebooks = getattr(current_shell(), "user_ns", None) is namespace
        texts = cells_run() if is_the_notebooks else []
        self.cells = {number: _read_cell(text) for number, text in enumerate(texts)}
        self.namespace = namespace
        every_import = [each for cell in self.cells.values() for each in cell.imports]
        self.imports = [each for each in dict.fromkeys(every_import) if self._still_holds(each)]
        self._paths = {each.name: each.path for each in self.imports}

    def _still_holds(self, each: Import) -> bool:
        """Tell whether the import's name has been neither deleted nor assigned since."""
        target = _look_up(each.path.split("."))
        return target is not None and self.namespace.get(each.name) is target.value

    def target_of(self, node: ast.expr) -> Target | None:
        """Return what a chain of attributes stands for, if it starts at an imported name."""
        match node:
            case ast.Name(id=name) if name in self._paths:
                return _look_up(self._paths[name].split("."))
            case ast.Attribute(value=owner, attr=name) if target := self.target_of(owner):
                return _step(target, name)
        return None

    def objects_along(self, node: ast.expr) -> list[Any]:
        """Return what `a`, `a.b` and `a.b.c` are, without running any code."""
        match node:
            case ast.Name(id=name) if name in self.namespace:
                return [self.namespace[name]]
            case ast.Subscript(value=owner):
                return self.objects_along(owner)
            case ast.Attribute(value=owner, attr=name) if objects := self.objects_along(owner):
                return [*objects, inspect.getattr_static(objects[-1], name, None)]
        return []

    def place_of(self, module: str) -> str:
        """Say where a module was first imported."""
        imports = ((number, each) for number, cell in self.cells.items() for each in cell.imports)
        return next(place(number, each.line) for number, each in imports if each.imported == module)

    def is_assigned_after(self, name: str, number: int, line: int) -> bool:
        """Tell whether a variable has been assigned since this line of this cell."""
        return any(
            (later, cell.assigned_at[name]) > (number, line)
            for later, cell in self.cells.items()
            if name in cell.assigned_at
        )


def place(number: int, line: int) -> str:
    return f"Cell In[{number}], line {line}"


def _look_up(parts: list[str]) -> Target | None:
    """Follow a dotted path through the modules that are loaded."""
    target = Target(f"{parts[0]}:", sys.modules[parts[0]]) if parts[0] in sys.modules else None
    for name in parts[1:]:
        target = target and _step(target, name)
    return target


def _step(owner: Target, name: str) -> Target | None:
    try:
        value = getattr(owner.value, name)
    except Exception:  # a lazy attribute may raise anything
        return None
    is_in_a_module = owner.path.endswith(":")
    submodule = f"{owner.path[:-1]}.{name}"
    if is_in_a_module and isinstance(value, ModuleType) and sys.modules.get(submodule) is value:
        return Target(f"{submodule}:", value)
    return Target(f"{owner.path}{name}" if is_in_a_module else f"{owner.path}.{name}", value)


@functools.cache
def _read_cell(text: str) -> Cell:
    cell = Cell()
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return cell
    for node in ast.walk(tree):
        _note(cell, node)
    for statement in _always_run(tree.body):
        cell.certain.update(call for call, _ in _calls_of(statement))
    cell.ordered_sets += ordered_sets_in(tree)
    cell.calls.sort(key=lambda call: (call[0].lineno, call[0].col_offset))
    return cell


def _note(cell: Cell, node: ast.AST) -> None:
    cell.imports += imports_of(node)
    cell.calls += _calls_of(node)
    match node:
        case ast.Name(id=name, ctx=ast.Load()):
            cell.reads.add(name)
        case ast.Name(id=name):
            cell.assigned_at[name] = max(node.lineno, cell.assigned_at.get(name, 0))
        case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
            cell.stores.append(node)
        case ast.Call(func=ast.Name(id="setattr"), args=[owner, *_]):
            cell.setattr_owners.append(owner)
        case ast.Call(func=function, args=arguments):
            cell.methods += [function] if isinstance(function, ast.Attribute) else []
            cell.arguments += arguments
        case ast.Try() | ast.If():
            cell.optional.update(each.name for part in ast.walk(node) for each in imports_of(part))
    decorators = getattr(node, "decorator_list", ())
    cell.methods += [each for each in decorators if isinstance(each, ast.Attribute)]


def ordered_sets_in(tree: ast.AST) -> list[str]:
    """Return the text of each `set(...)` whose order the code takes, as `list(set(x))` does."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    reordered = {each for call in calls if callee(call) in ("sorted", "len") for each in call.args}
    return [
        ast.unparse(argument)
        for call in calls
        if callee(call) in _KEEP_ORDER and call not in reordered
        for argument in call.args
        if isinstance(argument, ast.Call) and callee(argument) == "set"
    ]


def imports_of(node: ast.AST) -> Iterator[Import]:
    match node:
        case ast.Import(names=aliases):
            for alias in aliases:
                package = alias.name.partition(".")[0]
                path = alias.name if alias.asname else package
                yield Import(
                    alias.asname or package, path, alias.name, bool(alias.asname), node.lineno
                )
        case ast.ImportFrom(module=str(module), names=aliases, level=0):
            for alias in aliases:
                path = f"{module}.{alias.name}"
                yield Import(
                    alias.asname or alias.name, path, path, bool(alias.asname), node.lineno
                )


def _calls_of(node: ast.AST) -> list[tuple[ast.expr, str | None]]:
    if isinstance(node, DEFINITIONS):
        return [(decorator, node.name) for decorator in node.decorator_list]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return [(node.value, None)]
    return []


def _always_run(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        yield statement
        if isinstance(statement, ast.Try):
            yield from _always_run(statement.body)
