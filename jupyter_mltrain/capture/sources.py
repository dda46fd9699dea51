"""Reads three kinds of code that a job can run: a cell, a script and a function."""

from __future__ import annotations

import ast
import functools
import importlib.util
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import Error
from ..runtime.bundle import FUNCTION_NAME, Program
from ..runtime.values.functions import Source

_LARGEST_SCRIPT = 10 << 20
_SHELL_NAMES = ("get_ipython", "exit", "quit", "open")


@dataclass
class Code:
    """Holds the code of a job, and the values that it can see."""

    title: str  # empty if the code has no name of its own
    program: Program
    tree: ast.Module
    label: str  # how tracebacks name it
    namespace: dict[str, Any]  # the globals of the functions that travel
    local_values: Mapping[str, Any] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)  # of a function's arguments
    import_path: list[str] = field(default_factory=lambda: absolute(sys.path))
    seen: Mapping[str, Any] | None = None  # what stands for the namespace's values, in a step
    declared: dict[str, Any] | None = None  # a notebook's parameters. `...` if not a literal
    declaring: list[ast.stmt] = field(default_factory=list)  # the cell that declares them

    def values(self) -> dict[str, Any]:
        """Return the values that the code could be given, less those that every process has."""
        hidden = getattr(current_shell(), "user_ns_hidden", {})
        shared = self.namespace if self.seen is None else self.seen
        values = {}
        for name, value in {**shared, **self.local_values}.items():
            is_the_shells = name in _SHELL_NAMES and name in hidden and value is hidden[name]
            is_pythons = name.startswith("__") and name.endswith("__")
            if name == FUNCTION_NAME or not (is_pythons or is_the_shells):
                values[name] = value
        return values

    def label_of(self, filename: str) -> str:
        """Return what the user calls the place where a function was defined."""
        shell = current_shell()
        cell = shell.compile.format_code_name(filename) if shell else None
        if cell:
            return " ".join(cell)
        return "An earlier cell" if filename.startswith("<cell ") else f'File "{filename}"'


def from_cell(
    text: str,
    namespace: dict[str, Any],
    *,
    local_values: Mapping[str, Any] | None = None,
    first_line: int = 1,
    label: str = "The source text",
) -> Code:
    """Make code of a cell's text, keeping its line numbers."""
    shell = current_shell()
    body = text.replace("\r\n", "\n")
    # IPython would hold the code under `%%time` as a string, hidden from analysis and tracebacks.
    body, timed = re.subn(r"\A(\s*)%%time[ \t]*$", r"\1", body, flags=re.MULTILINE)
    blank_lines = body[: len(body) - len(body.lstrip())].count("\n")
    body = textwrap.dedent(body.split("\n", blank_lines)[-1])
    if shell:
        body = shell.transform_cell(body)
    source = "\n" * (first_line - 1 + blank_lines) + body
    program = Program(
        "cell", source, Source(source, 0).filename, interactive=bool(shell), timed=bool(timed)
    )
    return Code("", program, parse(source, label), label, namespace, local_values or {})


def from_script(path: Path, arguments: list[str]) -> Code:
    """Make code of a Python file and its command-line arguments."""
    try:
        if path.stat().st_size > _LARGEST_SCRIPT:
            raise ValueError("it is larger than 10 MiB")
        source = importlib.util.decode_source(path.read_bytes())
    except (OSError, ValueError, SyntaxError) as error:
        reason = getattr(error, "strerror", None) or error
        hint = "Give the path of a Python file that `python` itself would run."
        raise Error("bad-script", f"{path} cannot be read: {reason}.", hint) from None
    filename = str(path.resolve())
    program = Program("script", source, filename, argv=[str(path), *arguments])
    import_path = absolute([str(Path(filename).parent), *sys.path[1:]])
    tree = parse(source, str(path))
    return Code(path.stem, program, tree, f'File "{filename}"', {}, import_path=import_path)


def from_function(function: Callable[..., Any]) -> Code:
    """Make code of a function, whose named arguments are the job's parameters."""
    inner: Any = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    inner = inspect.unwrap(inner)
    namespace = getattr(inner, "__globals__", None) or vars(sys.modules["__main__"])
    named_kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    signature = inspect.signature(function)
    arguments = [each for each in signature.parameters.values() if each.kind in named_kinds]
    program = Program(
        "function",
        package=namespace.get("__package__"),
        interactive=bool(current_shell()),
        arguments=[argument.name for argument in arguments],
    )
    return Code(
        title=getattr(inner, "__name__", ""),
        program=program,
        tree=ast.parse(FUNCTION_NAME),
        label="",
        namespace=namespace,
        local_values={FUNCTION_NAME: function},
        defaults={each.name: each.default for each in arguments if each.default is not each.empty},
    )


def parse(source: str, label: str, *, may_be_empty: bool = False) -> ast.Module:
    """Parse source, and refuse it if it has a syntax error or no code."""
    try:
        # Compiled whole, as some errors, a stray `return` say, get past the parser.
        compile(source, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError) as error:
        line = getattr(error, "lineno", None) or 1
        text = "".join(source.split("\n")[line - 1 : line]).strip()[:200]
        message = f"{label}, line {line}: {getattr(error, 'msg', error)}."
        raise Error("syntax-error", message, f"Fix this line: {text}") from None
    tree = ast.parse(source)
    if not (tree.body or may_be_empty):
        raise Error("no-code", f"{label} has no code to run.", "Write the training code in it.")
    return tree


def current_shell() -> Any:
    """Return the running IPython shell or None, without importing IPython."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def absolute(paths: list[str]) -> list[str]:
    """Return the paths as absolute ones, each once."""
    return list(dict.fromkeys(str(Path(path).absolute()) for path in paths))
