"""Runs the user's program in a namespace."""

from __future__ import annotations

import ast
import asyncio
import inspect
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ..bundle import FUNCTION_NAME, Program
from ..values.functions import register_source

_OVERRIDES = "__mltrain_overrides__"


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
    given = {**program.overrides, **step_values}
    arguments = {name: value for name, value in given.items() if name in program.arguments}
    result = namespace[FUNCTION_NAME](**arguments)
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    if isinstance(result, Mapping) and all(isinstance(key, str) for key in result):
        return dict(result)
    name = program.out[0] if program.is_step and len(program.out) == 1 else "result"
    return {} if result is None else {name: result}


def run_source(program: Program, namespace: dict[str, Any]) -> Any:
    """Run the program, and return what a notebook would show: a last, bare expression's value."""
    register_source(program.filename, program.source)
    tree = ast.parse(program.source, program.filename)
    _pin_overrides(tree.body, set(program.overrides))
    namespace[_OVERRIDES] = program.overrides
    shown = _pop_shown_expression(tree, program.source)
    stopwatch = Stopwatch()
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


def top_level_assignments(body: list[ast.stmt]) -> Iterator[tuple[list[ast.stmt], Any]]:
    """Yield the assignments that always run, each with the block that holds it."""
    for statement in list(body):
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value:
            yield body, statement
        elif isinstance(statement, (ast.With, ast.If)) and _always_runs_its_body(statement):
            yield from top_level_assignments(statement.body)


def _always_runs_its_body(statement: ast.With | ast.If) -> bool:
    if isinstance(statement, ast.With):
        return True
    return ast.unparse(statement.test) == "__name__ == '__main__'"


def names_in(node: ast.AST, context: type) -> set[str]:
    """Return the names that a node reads (`ast.Load`) or assigns (`ast.Store`)."""
    found = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return {name.id for name in found if isinstance(name.ctx, context)}


def targets_of(statement: Any) -> list[ast.expr]:
    """Return the targets of a plain or an annotated assignment."""
    return getattr(statement, "targets", None) or [statement.target]


def assigned_names(statement: Any) -> set[str]:
    return {name for target in targets_of(statement) for name in names_in(target, ast.Store)}


def pinned_names(program: Program) -> list[str]:
    """Return the overridden names that the code assigns itself, as they are among its outputs."""
    statements = top_level_assignments(ast.parse(program.source).body)
    assigned = {name for _, statement in statements for name in assigned_names(statement)}
    return [name for name in program.overrides if name in assigned]


def _pin_overrides(body: list[ast.stmt], unpinned: set[str]) -> None:
    """Assign each override again, right after the code's first assignment of its name.

    So `--set lr=…` wins over `lr = 0.01`, but not over `lr = lr / 2`.
    """
    for block, statement in top_level_assignments(body):
        assigned = unpinned & assigned_names(statement)
        unpinned -= assigned
        for name in assigned - names_in(statement.value, ast.Load):
            pin = ast.parse(f"{name} = {_OVERRIDES}[{name!r}]").body[0]
            for node in ast.walk(pin):
                ast.copy_location(node, statement)
            block.insert(block.index(statement) + 1, pin)
