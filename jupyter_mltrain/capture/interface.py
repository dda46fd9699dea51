"""Finds what a step reads and what it leaves, as far as can be told without running it."""

from __future__ import annotations

import ast
import contextlib
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeGuard

from ..runtime import frameworks
from ..runtime.bundle import FUNCTION_NAME
from ..runtime.values import bytecode, pack
from . import distribution, scope
from .checks import PROVIDED
from .dependencies import words_of_values
from .earlier_cells import DEFINITIONS
from .module_changes import MUTATING_METHODS
from .sources import Code

# These leave traces in a model, which mean nothing.
_READING_METHODS = {"predict", "predict_proba", "predict_on_batch", "evaluate", "summary", "save"}


@dataclass
class Interface:
    """Lists the names that a step takes from other steps and gives to them."""

    reads: set[str] = field(default_factory=set)
    required: set[str] = field(default_factory=set)  # the reads that it cannot do without
    assigns: set[str] = field(default_factory=set)  # with those that it changes in place
    surely: set[str] = field(default_factory=set)  # what it always assigns
    changes: set[str] = field(default_factory=set)  # in place
    rebound: set[str] = field(default_factory=set)  # given a new value, as `+=` does not
    deletes: set[str] = field(default_factory=set)  # with `del`
    imports: dict[str, str] = field(default_factory=dict)  # what each name stands for
    definitions: dict[str, set[str]] = field(default_factory=dict)  # what each reads
    words: set[str] = field(default_factory=set)  # from which its framework is told
    consults: set[str] = field(default_factory=set)  # the models that it only asks
    carries: set[str] = field(default_factory=set)  # what each of its items updates for the next


def interface_of(code: Code) -> Interface:
    """Work out a step's interface from its code and from the functions that it calls."""
    usage = scope.analyse(code.tree)
    values = code.values()
    scope.read_names_in_variables(usage, values)
    packing = pack.Packing(usage.needs, code.namespace, values, frameworks.value_support())
    dumps = packing.dumps.values()
    for dump in dumps:
        for function in dump.functions:
            usage.assigns.update(bytecode.global_writes(function.__code__))
    trees: list[ast.AST] = [code.tree, *usage.inside_magics]
    nodes = [node for tree in trees for node in _top_level(tree)]

    reads = {*usage.needs, *packing.read_by, *packing.mentioned, *code.program.arguments} - {
        FUNCTION_NAME
    }
    required = {*usage.required, *code.program.arguments}
    required -= {FUNCTION_NAME, *code.defaults, *PROVIDED}
    modules = {name for name in reads if isinstance(values.get(name), ModuleType)}
    builtins = PROVIDED - values.keys()
    changed = {name for node in nodes for name in _changed_by(node)} & reads
    changed -= modules | builtins
    sent = {name: values[name] for name in packing.dumps}
    references = {reference for dump in dumps for reference in dump.references}
    interface = Interface(
        reads=reads,
        required=required,
        assigns=usage.assigns | changed,
        surely=usage.bound,
        changes=changed,
        rebound=_rebound_by(nodes),
        deletes={node.id for node in nodes if _is_name(node, ast.Del)},
        imports={name: path for node in nodes for name, path in _imported_by(node)},
        definitions={node.name: _read_by(node) for node in nodes if isinstance(node, DEFINITIONS)},
        words=distribution.words_in(trees) | words_of_values(sent, references),
        consults={name for node in nodes for name in _consulted_by(node)},
    )
    if code.program.kind == "function":
        returned = _returned_by(values[FUNCTION_NAME])
        interface.assigns = returned
        interface.surely = returned
    return interface


def assigned_in(source: str) -> set[str]:
    """Return the names that a cell assigns or changes in place."""
    try:
        tree = ast.parse(source)
        changed = {name for node in _top_level(tree) for name in _changed_by(node)}
        return scope.analyse(tree).assigns | changed
    except (SyntaxError, ValueError):
        return set()


def _top_level(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield every node of the tree, without the insides of definitions."""
    for node in ast.iter_child_nodes(tree):
        yield node
        if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
            yield from _top_level(node)


def _is_name(node: ast.AST, context: type) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, context)


def _rebound_by(nodes: list[ast.AST]) -> set[str]:
    """Return the names that these nodes assign in any other way than with `+=` and its like."""
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    return {node.id for node in nodes if _is_name(node, ast.Store) and node not in updated}


def _changed_by(node: ast.AST) -> Iterator[str]:
    """Yield the name whose value the node changes in place, if there is one."""
    match node:
        case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
            owner = node.value
            while isinstance(owner, (ast.Attribute, ast.Subscript)):
                owner = owner.value
            if isinstance(owner, ast.Name):
                yield owner.id
        case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method)):
            if method in MUTATING_METHODS or "inplace=True" in map(ast.unparse, node.keywords):
                yield name


def _consulted_by(node: ast.AST) -> Iterator[str]:
    """Yield the name of the model that the node only reads from, if there is one."""
    match node:
        case ast.Attribute(value=ast.Name(id=name), attr=method) if method in _READING_METHODS:
            yield name


def _imported_by(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Yield each name that an import binds, with the dotted path that it stands for."""
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        module = getattr(node, "module", None)
        for alias in node.names:
            name = (alias.asname or alias.name).partition(".")[0]
            path = f"{module}.{alias.name}" if module else alias.name
            yield name, path


def _read_by(definition: ast.stmt) -> set[str]:
    """Return the globals that a function or a class reads."""
    code = compile(ast.Module([definition], []), "", "exec")
    return set(bytecode.global_reads(code))


def _returned_by(function: Any) -> set[str]:
    """Return the keys of the dicts that a function returns. Anything else is its `result`."""
    names: set[str] = set()
    with contextlib.suppress(OSError, TypeError, SyntaxError):
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        for value in (node.value for node in _top_level(tree) if isinstance(node, ast.Return)):
            match value:
                case ast.Dict(keys=keys):
                    names |= {str(key.value) for key in keys if isinstance(key, ast.Constant)}
                case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
                    names |= {keyword.arg for keyword in keywords if keyword.arg}
                case ast.expr():
                    names.add("result")
    return names
