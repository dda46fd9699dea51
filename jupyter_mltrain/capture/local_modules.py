"""Finds the user's own modules that the code imports, and those that they import."""

from __future__ import annotations

import ast
import contextlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..runtime.values.classes import is_installed

_OUR_PACKAGE = __name__.partition(".")[0]


@dataclass
class LocalModule:
    """Holds the file of one of the user's own modules."""

    path: str
    source: bytes
    tree: ast.Module


def imports_in(tree: ast.AST, package: str | None) -> Iterator[str]:
    """Yield the imported names that may be modules: `from a import b` gives `a.b`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):  # a relative import outside any package
                relative_name = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative_name, package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def find(names: Iterable[str], import_path: list[str]) -> dict[str, LocalModule]:
    """Return the local modules that these names lead to, without importing any."""
    found: dict[str, LocalModule] = {}
    pending = sorted(set(names))
    while pending:
        for name, path, package in _local_files(pending.pop(), import_path):
            if name not in found:
                source = Path(path).read_bytes()
                try:
                    tree = ast.parse(source)
                except (SyntaxError, ValueError):  # importing it will say so, with the line
                    tree = ast.Module([], [])
                found[name] = LocalModule(path, source, tree)
                pending += imports_in(tree, package)
    return dict(sorted(found.items()))


def _local_files(dotted: str, search: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield the name, file and package of `a`, `a.b` and `a.b.c`, as far as they are local."""
    name = ""
    if dotted.partition(".")[0] in ("", "__main__", _OUR_PACKAGE):
        return
    for part in dotted.split("."):
        name = f"{name}.{part}" if name else part
        spec = getattr(sys.modules.get(name), "__spec__", None)
        spec = spec or importlib.machinery.PathFinder.find_spec(part, search)
        if spec is None or (spec.origin and not _is_local(spec.origin)):
            return
        search = list(spec.submodule_search_locations or ())
        if spec.origin and Path(spec.origin).is_file():
            package = name if search else name.rpartition(".")[0]
            yield name, spec.origin, package


def _is_local(origin: str) -> bool:
    """Tell whether a file is Python source that is neither installed nor standard."""
    return origin.endswith(".py") and not is_installed(origin)


def is_local_package(name: str) -> bool:
    """Tell whether a top-level module that is loaded is one of the user's own."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    places = (
        [spec.origin] if spec and spec.origin else getattr(spec, "submodule_search_locations", [])
    )
    return name != _OUR_PACKAGE and any(
        Path(each).is_absolute() and not is_installed(each) for each in places or ()
    )


def submodules_used(modules: Iterable[str], words: set[str]) -> list[str]:
    """List the imported submodules that the code's words name.

    `sklearn.metrics.f1_score` works only after an earlier `import sklearn.metrics`.
    """
    prefixes = tuple(f"{module}." for module in modules)
    return sorted(
        name
        for name in list(sys.modules)
        for prefix in prefixes
        if name.startswith(prefix) and words.issuperset(name.removeprefix(prefix).split("."))
    )
