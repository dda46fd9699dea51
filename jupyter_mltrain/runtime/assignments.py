"""Finds what source code assigns and reads, as dotted names.

The dotted name of both `cfg.lr` and `cfg["lr"]` is "cfg.lr", as `--set` spells it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def top_level(body: list[ast.stmt]) -> Iterator[tuple[list[ast.stmt], ast.stmt]]:
    """Yield the statements that always run, each with the block that holds it."""
    for statement in list(body):
        if isinstance(statement, (ast.With, ast.If)) and _always_runs_its_body(statement):
            yield from top_level(statement.body)
        else:
            yield body, statement


def _always_runs_its_body(statement: ast.With | ast.If) -> bool:
    if isinstance(statement, ast.With):
        return True
    return ast.unparse(statement.test) == "__name__ == '__main__'"


def assigned_pairs(statement: ast.AST) -> Iterator[tuple[ast.expr, Any]]:
    """Yield each target of an assignment or a class statement, with the node of its value.

    `a, b = 1, 2` is taken apart. In `a, b = pair`, the values are None.
    """
    if isinstance(statement, ast.ClassDef):
        yield ast.Name(statement.name, ast.Store()), statement
    elif isinstance(statement, ast.AnnAssign) and statement.value:
        yield statement.target, statement.value
    elif isinstance(statement, ast.Assign):
        for target in statement.targets:
            yield from _unpacked(target, statement.value)


def _unpacked(target: ast.expr, value: Any) -> Iterator[tuple[ast.expr, Any]]:
    if isinstance(target, ast.Starred):
        yield target.value, None
    elif isinstance(target, (ast.Tuple, ast.List)):
        items = getattr(value, "elts", ())
        if len(items) != len(target.elts):
            items = [None] * len(target.elts)
        for part, item in zip(target.elts, items):
            yield from _unpacked(part, item)
    else:
        yield target, value


def dotted_name(node: Any) -> str | None:
    """Return the dotted name of a variable, or of a key or an attribute of one."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        owner, key = node.value, node.attr
    elif isinstance(node, ast.Subscript):
        owner, key = node.value, getattr(node.slice, "value", None)  # type: ignore[assignment]
    else:
        return None
    name = dotted_name(owner)
    return f"{name}.{key}" if name and isinstance(key, str) else None


def callee(node: Any) -> str:
    """Return the last word of what a node calls, or "" if it is no call."""
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "id", None) or getattr(function, "attr", ""))


def variable_of(name: str) -> str:
    """Return the variable that a dotted name starts with."""
    return name.partition(".")[0]


def is_within(name: str, outer: str) -> bool:
    """Tell whether a dotted name is `outer`, or a part of it."""
    return f"{name}.".startswith(f"{outer}.")


def overlap(first: str, second: str) -> bool:
    """Tell whether one of two dotted names is within the other."""
    return is_within(first, second) or is_within(second, first)


def names_in(node: ast.AST, context: type) -> set[str]:
    """Return the variables that a node reads (`ast.Load`) or assigns (`ast.Store`)."""
    found = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return {name.id for name in found if isinstance(name.ctx, context)}


def dotted_reads(node: ast.AST, skip: Callable[[ast.AST], bool] | None = None) -> Iterator[str]:
    """Yield the longest dotted names that a node reads from outside, except in parts to `skip`."""
    pending: list[tuple[Any, frozenset[str]]] = [(node, frozenset())]
    while pending:
        part, local = pending.pop()
        if skip and skip(part):
            continue
        if name := dotted_name(part):
            if isinstance(part.ctx, ast.Load) and variable_of(name) not in local:
                yield name
            continue
        inner = local | _local_names(part)
        for child in _children(part):
            # The defaults of arguments are worked out outside their function.
            pending.append((child, local if isinstance(child, ast.arguments) else inner))


def _children(node: ast.AST) -> list[ast.AST]:
    """Return the nodes inside one. A method may read all of its object, and `get` one key."""
    if isinstance(node, ast.AugAssign):
        return [ast.parse(ast.unparse(node.target)), node.value]
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return list(ast.iter_child_nodes(node))
    owner = node.func.value
    if node.func.attr == "get" and node.args:
        owner = ast.Subscript(owner, node.args[0], ast.Load())
    return [owner, *node.args, *node.keywords]


def _local_names(node: ast.AST) -> set[str]:
    """Return the names that a function or a comprehension has for itself."""
    if isinstance(node, FUNCTIONS):
        parts = list(ast.walk(node))
        arguments = {part.arg for part in parts if isinstance(part, ast.arg)}
        shared = {name for part in parts if isinstance(part, ast.Global) for name in part.names}
        return (arguments | names_in(node, ast.Store)) - shared
    loops = getattr(node, "generators", ())
    return {name for loop in loops for name in names_in(loop.target, ast.Store)}
