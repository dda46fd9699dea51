"""What a step reads and what it leaves, as far as can be told without running it."""

from __future__ import annotations

import ast
import contextlib
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from ..runtime import frameworks
from ..runtime.bundle import FUNCTION_NAME
from ..runtime.values import bytecode, pack
from . import distribution, scope
from .bundling import PROVIDED, words_of_values
from .sources import Code

# Methods that change their object, in Python's containers and in the usual frameworks.
_CHANGING = {
    *("append", "extend", "insert", "update", "add", "remove", "pop", "clear", "sort"),
    *("setdefault", "fit", "fit_transform", "fit_predict", "partial_fit", "set_params"),
    *("compile", "adapt", "load_weights", "set_weights", "train_on_batch", "load_state_dict"),
}
# These leave traces in a model, which mean nothing.
_CONSULTING = {"predict", "predict_proba", "predict_on_batch", "evaluate", "summary", "save"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass
class Interface:
    reads: set[str] = field(default_factory=set)
    required: set[str] = field(default_factory=set)  # the reads that it cannot do without
    assigns: set[str] = field(default_factory=set)  # with those that it changes in place
    surely: set[str] = field(default_factory=set)  # what it always assigns
    changes: set[str] = field(default_factory=set)  # in place
    imports: dict[str, str] = field(default_factory=dict)  # what each name stands for
    definitions: dict[str, set[str]] = field(default_factory=dict)  # what each reads
    words: set[str] = field(default_factory=set)  # from which its framework is told
    consults: set[str] = field(default_factory=set)  # the models that it only asks


def interface_of(code: Code) -> Interface:
    usage, values = scope.analyse(code.tree), code.values()
    packing = pack.Packing(usage.needs, code.namespace, values, frameworks.value_support())
    dumps = packing.dumps.values()
    functions = [function for dump in dumps for function in dump.functions]
    usage.assigns.update(name for f in functions for name in bytecode.global_writes(f.__code__))
    trees: list[ast.AST] = [code.tree, *usage.inside_magics]
    statements = [node for tree in trees for node in _top_level(tree)]
    reads = {*usage.needs, *packing.read_by, *code.program.arguments} - {FUNCTION_NAME}
    modules = {name for name in reads if isinstance(values.get(name), ModuleType)}
    changed = {name for node in statements for name in _changed_by(node)} & reads
    changed -= modules | PROVIDED - values.keys()
    references = {reference for dump in dumps for reference in dump.references}
    found = Interface(
        reads,
        {*usage.required, *code.program.arguments} - {FUNCTION_NAME, *code.defaults, *PROVIDED},
        usage.assigns | changed,
        usage.bound,
        changed,
        {name: what for node in statements for name, what in _imported_by(node)},
        {node.name: _read_by(node) for node in statements if isinstance(node, _DEFINITIONS)},
        distribution.words_in(trees)
        | words_of_values({name: values[name] for name in packing.dumps}, references),
    )
    methods = (n for n in statements if isinstance(n, ast.Attribute) and n.attr in _CONSULTING)
    found.consults = {node.value.id for node in methods if isinstance(node.value, ast.Name)}
    if code.program.kind == "function":
        found.assigns = found.surely = _returned_by(values[FUNCTION_NAME])
    return found


def assigned_in(source: str) -> set[str]:
    """Or changed in place, by a cell that has been run."""
    try:
        tree = ast.parse(source)
        changed = {name for node in _top_level(tree) for name in _changed_by(node)}
        return scope.analyse(tree).assigns | changed
    except (SyntaxError, ValueError):
        return set()


def seeds_in(cells: list[str], values: Mapping[str, Any]) -> dict[str, str]:
    """The last call of each seeding function in the cells that have been run, with its values."""
    found = {}
    for cell in (cell for cell in cells if "seed(" in cell):
        with contextlib.suppress(SyntaxError, ValueError):
            for call in (
                node for node in _top_level(ast.parse(cell)) if isinstance(node, ast.Call)
            ):
                if (function := ast.unparse(call.func)).endswith("seed"):
                    names = sorted(node.id for node in ast.walk(call) if isinstance(node, ast.Name))
                    given = [values[name] for name in names if type(values.get(name)) is int]
                    found[function] = f"{ast.unparse(call)} {given}"
    return found


def _top_level(tree: ast.AST) -> Iterator[ast.AST]:
    """Without the insides of definitions."""
    for node in ast.iter_child_nodes(tree):
        yield node
        if not isinstance(node, (*_DEFINITIONS, ast.Lambda)):
            yield from _top_level(node)


def _changed_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
            owner = node.value
            while isinstance(owner, (ast.Attribute, ast.Subscript)):
                owner = owner.value
            if isinstance(owner, ast.Name):
                yield owner.id
        case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method)):
            if method in _CHANGING or "inplace=True" in map(ast.unparse, node.keywords):
                yield name


def _imported_by(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        for alias in node.names:
            whole = ".".join(filter(None, (getattr(node, "module", ""), alias.name)))
            yield (alias.asname or alias.name).partition(".")[0], whole


def _read_by(definition: ast.stmt) -> set[str]:
    return set(bytecode.global_reads(compile(ast.Module([definition], []), "", "exec")))


def _returned_by(function: Any) -> set[str]:
    """The keys of the dicts that it returns. Anything else is its `result`."""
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
