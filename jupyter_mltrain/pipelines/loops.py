"""Works out what the items of `--for-each` share, so that the step ends as a loop would."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from ..capture.interface import Interface
from ..config.parsers import Text
from ..errors import Error

# These can be called in the notebook without changing anything there.
_HARMLESS_FUNCTIONS = {"set", "frozenset", "list", "tuple", "sorted", "zip", "str"}
_SET_METHODS = {"union", "intersection", "difference", "symmetric_difference"}
_HARMLESS_METHODS = {"unique", "dropna", "tolist", "keys", "values", "split", *_SET_METHODS}


def carried(interface: Interface) -> set[str]:
    """Return the inputs that the code's text updates, as `scores.append(x)` and `n += 1` do."""
    replaced = interface.rebound & interface.surely
    definitions = interface.imports.keys() | interface.definitions.keys()
    made_anew = interface.rebound - interface.required
    updated = (interface.assigns | interface.deletes) - made_anew - definitions
    return (updated | (interface.changes - replaced)) & interface.reads


def are_items_shared(items: Any) -> bool:
    """Tell whether a variable may hold the items too, as it does not those of `[A(), B()]`."""
    if not isinstance(items, Text):
        return True
    nodes = list(ast.walk(ast.parse(items, mode="eval")))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return any(isinstance(node, ast.Name) and node not in called for node in nodes)


def set_built_by(items: str) -> ast.expr | None:
    """Return the part of a list's expression that may build a set, whose order the items have."""
    node = ast.parse(items, mode="eval").body
    match node:
        case ast.Call(func=ast.Name(id="list" | "tuple"), args=[inner]):
            return set_built_by(ast.unparse(inner))
        case ast.Call(func=ast.Name(id="set" | "frozenset")) | ast.Set() | ast.SetComp():
            return node
        case ast.BinOp(op=ast.Sub() | ast.BitAnd() | ast.BitOr() | ast.BitXor()):
            return node
        case ast.Call(func=ast.Attribute(attr=method)) if method in _SET_METHODS:
            return node
    return None


def order_in_notebook(node: ast.expr, values: dict[str, Any]) -> list[Any] | None:
    """Return the items of a set in this process's order, if it can be built from these values."""
    for part in ast.walk(node):
        match part:
            case ast.Call(func=ast.Name(id=name)) if name in _HARMLESS_FUNCTIONS - values.keys():
                pass
            case ast.Call(func=ast.Attribute(attr=name)) if name in _HARMLESS_METHODS:
                pass
            case ast.Call():
                return None
            case ast.Name(id=name) if isinstance(values.get(name), Iterator):
                return None
    try:
        found = eval(ast.unparse(node), dict(values))
    except Exception:  # as when it reads what a step assigns
        return None
    return list(found) if isinstance(found, (set, frozenset)) else None


def check_item_is_kept(title: str, item: str, items: Any, interface: Interface) -> None:
    """Refuse a step that changes its items in place, as their list would not show it."""
    if item in interface.changes - interface.rebound and are_items_shared(items):
        raise Error(
            "changed-in-loop",
            f"The step `{title}` changes its item `{item}` in place. Each item is a copy, so the "
            "list that it comes from would not change as it does in a loop.",
            f"Start the step with `{item} = copy.deepcopy({item})`. The changed items are then "
            f"gathered in `{item}`.",
        )
