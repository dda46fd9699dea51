"""Finds what a job cannot do as the bare cell would, so that the run can say so."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from ..runtime import frameworks
from ..runtime.events import Finding
from ..runtime.values import bytecode
from ..runtime.values.pack import Packing
from . import local_modules
from .earlier_cells import History, imports_of, ordered_sets_in
from .sources import Code

# These variables are meant for the process that trains, so nobody misses them in the notebook.
_SETS_A_REPLICA_UP = re.compile(
    r"(TF|KERAS|CUDA|NCCL|XLA|OMP|MKL|GLOO|TORCH|PYTORCH|MASTER|LOCAL|WORLD)_|RANK$|PYTHONHASHSEED$"
)


def stale_caches(packing: Packing, namespace: Mapping[str, Any]) -> Iterator[Finding]:
    """Yield a finding for each cached function whose results may be from other variables."""
    caches = {id(cache): cache for dump in packing.dumps.values() for cache in dump.caches}
    for cache in caches.values():
        code = getattr(cache.__wrapped__, "__code__", None)
        if code is None or not cache.cache_info().currsize:
            continue
        read = (name for name in bytecode.global_reads(code) if name in namespace)
        data = [name for name in read if not _is_code(namespace[name])]
        if data:
            yield Finding(
                "cache-left-behind",
                f"The job does not get the results that `{cache.__qualname__}` has cached, and "
                f"computes them again. They differ from the notebook's if `{data[0]}` has changed "
                "since.",
                f"Call `{cache.__qualname__}.cache_clear()` in the notebook, and both get the "
                "same results.",
            )


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, ModuleType)


def sets_built_twice(trees: list[ast.AST], history: History) -> Iterator[Finding]:
    """Yield a finding for each set that both the notebook and the job build and put in order."""
    in_notebook = {text for cell in history.cells.values() for text in cell.ordered_sets}
    in_job = {text for tree in trees for text in ordered_sets_in(tree)} if in_notebook else set()
    for text in sorted(in_job & in_notebook):
        yield Finding(
            "set-order",
            f"The notebook and the job each build `{text}` and use its order. A set of text has "
            "another order in each process.",
            f"Write `sorted({text})`, or build the set once, in the notebook.",
        )


def changes_that_stay(code: Code, history: History) -> Iterator[Finding]:
    """Yield a finding if a cell changes its folder, its environment or an installed package."""
    paths = _imported_paths(code.tree, history)
    for node in ast.walk(code.tree):
        if subject := _changed_by(node) or _assigned_in_a_package(node, paths, code.import_path):
            yield Finding(
                "stays-in-the-job",
                f"Line {getattr(node, 'lineno', 1)} changes {subject} for the job, and the "
                "notebook keeps its own.",
                "If later cells rely on it, move that line to a cell of its own.",
            )
            return


def _imported_paths(tree: ast.Module, history: History) -> dict[str, str]:
    """Return what each imported name stands for, unless the code also binds it in another way."""
    nodes = list(ast.walk(tree))
    imports = [*history.imports, *(each for node in nodes for each in imports_of(node))]
    paths = {each.name: each.path for each in imports}
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                paths.pop(name, None)
    return paths


def _assigned_in_a_package(
    node: ast.AST, paths: dict[str, str], import_path: list[str]
) -> str | None:
    """Name the attribute of an installed package that a node assigns, if it will be missed."""
    if not isinstance(node, ast.Attribute) or not isinstance(node.ctx, ast.Store):
        return None
    parts = ast.unparse(node).split(".")
    if parts[0] not in paths or not all(part.isidentifier() for part in parts):
        return None
    path = ".".join([paths[parts[0]], *parts[1:]])
    package = path.partition(".")[0]
    # What is set in `sys` or in a framework is meant for the process that trains.
    is_for_the_job = package == "sys" or not frameworks.of_modules([package]).is_plain_python
    comes_back = path.startswith("pandas.options.") or local_modules.find([path], import_path)
    return None if is_for_the_job or comes_back else f"`{path}`"


def _changed_by(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(
            value=ast.Attribute(attr="environ") | ast.Name(id="environ"),
            slice=ast.Constant(value=str(name)),
            ctx=ast.Store(),
        ) if not _SETS_A_REPLICA_UP.match(name):
            return f"the variable `{name}`"
        case ast.Call(func=ast.Attribute(attr="chdir")):
            return "the current folder"
        case ast.Call(
            func=ast.Attribute(attr="run_line_magic"), args=[ast.Constant(value="cd"), *_]
        ):
            return "the current folder"
    return None
