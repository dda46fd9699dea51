"""Functions travel as source, so another Python version runs them and tracebacks show them.

The statement that holds a function is compiled again, never run: defaults, closures and
decorators come from the live object, as the sender holds them now.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import hashlib
import importlib
import linecache
import marshal
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from ...errors import Error
from . import bytecode, loading

Reduced = tuple[Any, ...]

_ATTRIBUTES = (
    "__annotations__",
    "__defaults__",
    "__doc__",
    "__kwdefaults__",
    "__module__",
    "__name__",
    "__qualname__",
)
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


class Source(NamedTuple):
    """One top-level statement, preceded by blank lines so that it keeps its line numbers."""

    text: str
    flags: int

    @property
    def filename(self) -> str:
        return f"<cell {hashlib.sha256(self.text.encode()).hexdigest()[:10]}>"


def register_source(filename: str, text: str) -> None:
    """Let tracebacks, `inspect` and AutoGraph find the text."""
    lines = [line + "\n" for line in text.split("\n")]
    linecache.cache[filename] = (len(text), None, lines, filename)


def reduce_function(function: FunctionType, *module: str) -> tuple[Reduced, Source | None]:
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    source, position = _locate(code, text)
    recipe = (*source, code.co_name, code.co_firstlineno, position) if source else code
    closure = dict(zip(code.co_freevars, function.__closure__ or ()))
    state = {name: getattr(function, name) for name in _ATTRIBUTES} | vars(function)
    return (_make_function, (recipe, closure, *module), state, None, None, _set_attributes), source


def reduce_inner_function(function: FunctionType) -> Reduced | None:
    """A module's lambda or closure cannot be imported by name, but its globals can."""
    name = function.__globals__.get("__name__", "__main__")
    if (
        name == "__main__"
        or getattr(sys.modules.get(name), "__dict__", 0) is not function.__globals__
    ):
        return None
    reduced, source = reduce_function(function, name)
    return reduced if source else None


def _locate(code: CodeType, text: str) -> tuple[Source | None, int]:
    """Find the statement that `code` came from, and its position among its namesakes there."""
    for first, last in _statement_lines(text):
        if first <= code.co_firstlineno <= last:
            lines = text.split("\n")[first - 1 : last]
            source = Source(
                "\n" * (first - 1) + "\n".join(lines), code.co_flags & _LAZY_ANNOTATIONS
            )
            with contextlib.suppress(SyntaxError, ValueError):
                found = _namesakes(source, code.co_name, code.co_firstlineno)
                # Instructions tell lambdas on one line apart, but vary with the code around them.
                outline: Callable[[CodeType], Any] = _outline if len(found) == 1 else _content
                return source, [outline(other) for other in found].index(outline(code))
    return None, 0


def _outline(code: CodeType) -> list[Any]:
    return [
        (
            scope.co_names,
            scope.co_varnames,
            [value for value in scope.co_consts if not isinstance(value, CodeType)],
        )
        for scope in bytecode.walk(code)
    ]


def _content(code: CodeType) -> list[Any]:
    return [*_outline(code), *(scope.co_code for scope in bytecode.walk(code))]


@functools.lru_cache(maxsize=64)
def _statement_lines(text: str) -> list[tuple[int, int]]:
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        return []
    return [
        (
            min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))),
            node.end_lineno or node.lineno,
        )
        for node in statements
    ]


@functools.lru_cache(maxsize=256)
def _compile(source: Source) -> CodeType:
    flags = source.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = compile(source.text, source.filename, "exec", flags, dont_inherit=True)
    return code


def _namesakes(source: Source, name: str, line: int) -> list[CodeType]:
    scopes = bytecode.walk(_compile(source))
    return [code for code in scopes if (code.co_name, code.co_firstlineno) == (name, line)]


def _make_function(
    recipe: CodeType | tuple[Any, ...], closure: dict[str, CellType], module: str | None = None
) -> Any:
    if isinstance(recipe, CodeType):
        code = recipe
    else:
        text, flags, name, line, position = recipe
        source = Source(text, flags)
        register_source(source.filename, text)
        code = _namesakes(source, name, line)[position]
    cells = tuple(closure[name] for name in code.co_freevars)
    namespace = vars(importlib.import_module(module)) if module else loading.current.get().namespace
    return FunctionType(code, namespace, closure=cells)


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def reduce_cell(cell: CellType) -> Reduced:
    """Made empty and filled afterwards, as a closure may hold its own function."""
    try:
        state = {"cell_contents": cell.cell_contents}
    except ValueError:
        state = {}
    return _make_cell, (), state, None, None, _set_attributes


def _make_cell() -> CellType:
    return CellType()


def reduce_cached(function: Any) -> Reduced:
    """`functools.lru_cache` pickles by name, which the receiver's `__main__` does not have."""
    return _make_cached, (function.__wrapped__, function.cache_parameters())


def _make_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def reduce_code(code: CodeType) -> Reduced:
    """Code with no source goes as bytecode, which only the same Python version can run."""
    # Format 2 has no back-references, so equal code always gives equal bytes.
    return _load_code, (_python_version(), code.co_name, marshal.dumps(code, 2))


def _python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def _load_code(version: str, name: str, data: bytes) -> Any:
    if version != _python_version():
        raise Error(
            "python-mismatch",
            f"`{name}` has no source to send. It was compiled by Python {version}, "
            f"and this is Python {_python_version()}.",
            f"Use Python {version} on both sides, or create the value inside the cell.",
        )
    return marshal.loads(data)
