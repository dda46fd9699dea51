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
    """Holds one top-level statement, after blank lines that keep its line numbers."""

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
    """Return how to rebuild a function, and its source if that can be found.

    With a `module`, the rebuilt function takes that module's globals.
    """
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    source, position = _locate(code, text)
    recipe: CodeType | tuple[Any, ...] = code
    if source:
        recipe = (source.text, source.flags, code.co_name, code.co_firstlineno, position)
    closure = dict(zip(code.co_freevars, function.__closure__ or ()))
    state = {name: getattr(function, name) for name in _ATTRIBUTES} | vars(function)
    reduced = (_make_function, (recipe, closure, *module), state, None, None, _set_attributes)
    return reduced, source


def reduce_inner_function(function: FunctionType) -> Reduced | None:
    """Reduce a module's lambda or closure, which cannot be imported, though its globals can."""
    name = function.__globals__.get("__name__", "__main__")
    if name == "__main__":
        return None
    module_globals = getattr(sys.modules.get(name), "__dict__", None)
    if module_globals is not function.__globals__:
        return None
    reduced, source = reduce_function(function, name)
    return reduced if source else None


@functools.lru_cache(maxsize=256)
def _locate(code: CodeType, text: str) -> tuple[Source | None, int]:
    """Find the statement that `code` came from, and its position among same-named code there."""
    for first, last in _statement_lines(text):
        if first <= code.co_firstlineno <= last:
            lines = text.split("\n")[first - 1 : last]
            padding = "\n" * (first - 1)
            # Interned, so that pickle writes it once for all the functions of the statement.
            statement = sys.intern(padding + "\n".join(lines))
            source = Source(statement, code.co_flags & _LAZY_ANNOTATIONS)
            with contextlib.suppress(SyntaxError, ValueError):
                candidates = _code_named(source, code.co_name, code.co_firstlineno)
                # Instructions tell lambdas on one line apart, but vary with the code around them.
                describe = _names_and_constants if len(candidates) == 1 else _names_and_instructions
                descriptions = [describe(candidate) for candidate in candidates]
                return source, descriptions.index(describe(code))
    return None, 0


def _names_and_constants(code: CodeType) -> list[Any]:
    description = []
    for scope in bytecode.walk(code):
        constants = [value for value in scope.co_consts if not isinstance(value, CodeType)]
        description.append((scope.co_names, scope.co_varnames, constants))
    return description


def _names_and_instructions(code: CodeType) -> list[Any]:
    instructions = [scope.co_code for scope in bytecode.walk(code)]
    return _names_and_constants(code) + instructions


@functools.lru_cache(maxsize=64)
def _statement_lines(text: str) -> list[tuple[int, int]]:
    """Return the first and the last line of each top-level statement, with its decorators."""
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        return []
    spans = []
    for statement in statements:
        decorators = getattr(statement, "decorator_list", ())
        first = min(node.lineno for node in (statement, *decorators))
        spans.append((first, statement.end_lineno or statement.lineno))
    return spans


@functools.lru_cache(maxsize=256)
def _compile(source: Source) -> CodeType:
    flags = source.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = compile(source.text, source.filename, "exec", flags, dont_inherit=True)
    return code


def _code_named(source: Source, name: str, line: int) -> list[CodeType]:
    """Return the code objects of the source that have this name and start on this line."""
    scopes = bytecode.walk(_compile(source))
    return [code for code in scopes if (code.co_name, code.co_firstlineno) == (name, line)]


def _make_function(
    recipe: CodeType | tuple[Any, ...], closure: dict[str, CellType], module: str | None = None
) -> Any:
    """Rebuild a function from its source, or from its code if it had no source."""
    if isinstance(recipe, CodeType):
        code = recipe
    else:
        text, flags, name, line, position = recipe
        source = Source(text, flags)
        register_source(source.filename, text)
        code = _code_named(source, name, line)[position]
    cells = tuple(closure[name] for name in code.co_freevars)
    namespace = vars(importlib.import_module(module)) if module else loading.current.get().namespace
    return FunctionType(code, namespace, closure=cells)


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def reduce_cell(cell: CellType) -> Reduced:
    """Reduce a cell to an empty one that is filled later, as it may hold its own function."""
    try:
        state = {"cell_contents": cell.cell_contents}
    except ValueError:
        state = {}
    return _make_cell, (), state, None, None, _set_attributes


def _make_cell() -> CellType:
    return CellType()


def reduce_cached(function: Any) -> Reduced:
    """Reduce an `lru_cache`, which pickles by a name that the receiver's `__main__` lacks."""
    return _make_cached, (function.__wrapped__, function.cache_parameters())


def _make_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def reduce_code(code: CodeType) -> Reduced:
    """Reduce code with no source to bytecode, which only the same Python version can run."""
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
