"""Runs the user's program in a namespace."""

from __future__ import annotations

import ast
import asyncio
import inspect
import time
from collections.abc import Iterable, Mapping
from types import FrameType
from typing import Any

from .. import overrides
from ..bundle import FUNCTION_NAME, Program
from ..values.functions import register_source


class Stopwatch:
    """Measures the time from when it is made, and prints it as `%time` does."""

    def __init__(self) -> None:
        self._wall_start = time.perf_counter()
        self._cpu_start = time.process_time()

    def print_times(self) -> None:
        print(f"CPU times: total: {time.process_time() - self._cpu_start:.3f} s")
        print(f"Wall time: {time.perf_counter() - self._wall_start:.3f} s")


def call_function(
    program: Program, namespace: dict[str, Any], step_values: dict[str, Any]
) -> dict[str, Any]:
    """Call the program's function, and return its mapping, or any other result under one name."""
    arguments = overrides.prepare_call(program, namespace, step_values)
    result = namespace[FUNCTION_NAME](**arguments)
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    if isinstance(result, Mapping) and all(isinstance(key, str) for key in result):
        return dict(result)
    name = program.out[0] if program.is_step and len(program.out) == 1 else "result"
    return {} if result is None else {name: result}


def locals_in(frames: Iterable[FrameType], namespace: dict[str, Any]) -> dict[str, Any]:
    """Return the variables of the program's function, given the frames from the outermost in."""
    function_code = getattr(inspect.unwrap(namespace[FUNCTION_NAME]), "__code__", None)
    return next((dict(frame.f_locals) for frame in frames if frame.f_code is function_code), {})


def run_source(program: Program, namespace: dict[str, Any]) -> Any:
    """Run the program, and return what a notebook would show: a last, bare expression's value."""
    register_source(program.filename, program.source)
    tree = ast.parse(program.source, program.filename)
    shown = _pop_shown_expression(tree, program.source)
    stopwatch = Stopwatch()
    with overrides.applied(program.overrides, namespace, tree):
        _evaluate(ast.fix_missing_locations(tree), "exec", program.filename, namespace)
        value = _evaluate(shown, "eval", program.filename, namespace) if shown else None
    if program.timed:
        stopwatch.print_times()
    return value


def _pop_shown_expression(tree: ast.Module, source: str) -> ast.Expression | None:
    """Take the last statement out of the tree, if it is an expression whose value is shown."""
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr) or _is_silenced(last, source):
        return None
    tree.body.pop()
    return ast.Expression(last.value)


def _evaluate(tree: Any, mode: str, filename: str, namespace: dict[str, Any]) -> Any:
    """Compile and run a tree, which may use `await` at its top level."""
    code = compile(tree, filename, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    result = eval(code, namespace)
    return asyncio.run(result) if code.co_flags & inspect.CO_COROUTINE else result


def _is_silenced(last: ast.Expr, source: str) -> bool:
    """Tell whether a semicolon follows the expression."""
    line = source.split("\n")[(last.end_lineno or last.lineno) - 1]
    return line.encode()[last.end_col_offset :].lstrip().startswith(b";")
