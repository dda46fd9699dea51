"""The three kinds of code that a job can run: a cell, a script and a function."""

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

    def values(self) -> dict[str, Any]:
        """What the code could be given, less what each process has its own of."""
        hidden = getattr(current_shell(), "user_ns_hidden", {})
        own = [name for name in _SHELL_NAMES if name in hidden]
        shared = self.namespace if self.seen is None else self.seen
        return {
            name: value
            for name, value in {**shared, **self.local_values}.items()
            if name == FUNCTION_NAME
            or not (name.startswith("__") or (name in own and value is hidden[name]))
        }

    def label_of(self, filename: str) -> str:
        """What the user calls the place where a function was defined."""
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
    shell = current_shell()
    body = text.replace("\r\n", "\n")
    # IPython would hold the code under `%%time` as a string, hidden from analysis and tracebacks.
    body, timed = re.subn(r"\A(\s*)%%time[ \t]*$", r"\1", body, flags=re.MULTILINE)
    blank_lines = body[: len(body) - len(body.lstrip())].count("\n")
    body = textwrap.dedent(body.split("\n", blank_lines)[-1])
    body = shell.transform_cell(body) if shell else body
    source = "\n" * (first_line - 1 + blank_lines) + body
    program = Program(
        "cell", source, Source(source, 0).filename, interactive=bool(shell), timed=bool(timed)
    )
    return Code("", program, parse(source, label), label, namespace, local_values or {})


def from_script(path: Path, arguments: list[str]) -> Code:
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
    inner: Any = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    inner = inspect.unwrap(inner)
    namespace = getattr(inner, "__globals__", None) or vars(sys.modules["__main__"])
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    arguments = [p for p in inspect.signature(function).parameters.values() if p.kind in named]
    program = Program(
        "function",
        package=namespace.get("__package__"),
        interactive=bool(current_shell()),
        arguments=[argument.name for argument in arguments],
    )
    return Code(
        getattr(inner, "__name__", ""),
        program,
        ast.parse(FUNCTION_NAME),
        "",
        namespace,
        {FUNCTION_NAME: function},
        {a.name: a.default for a in arguments if a.default is not inspect.Parameter.empty},
    )


def parse(source: str, label: str, *, may_be_empty: bool = False) -> ast.Module:
    try:
        # Compiled whole, as some errors, a stray `return` say, get past the parser.
        compile(source, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError) as error:
        line = getattr(error, "lineno", None) or 1
        text = "".join(source.split("\n")[line - 1 : line]).strip()[:200]
        message = f"{label}, line {line}: {getattr(error, 'msg', error)}."
        raise Error("syntax-error", message, f"Mend this line: {text}") from None
    tree = ast.parse(source)
    if not (tree.body or may_be_empty):
        raise Error("no-code", f"{label} has no code to run.", "Write the training code in it.")
    return tree


def current_shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def absolute(paths: list[str]) -> list[str]:
    return list(dict.fromkeys(str(Path(path).absolute()) for path in paths))
