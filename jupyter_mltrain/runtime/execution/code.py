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


def call_function(
    program: Program, namespace: dict[str, Any], fed: dict[str, Any]
) -> dict[str, Any]:
    """Its outputs: the mapping that it returns, or any other value under the name "result"."""
    given = {n: v for n, v in {**program.overrides, **fed}.items() if n in program.arguments}
    result = namespace[FUNCTION_NAME](**given)
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    if isinstance(result, Mapping) and all(isinstance(key, str) for key in result):
        return dict(result)
    name = program.out[0] if program.is_step and len(program.out) == 1 else "result"
    return {} if result is None else {name: result}


def run_source(program: Program, namespace: dict[str, Any]) -> Any:
    """Return the value that a notebook would show: that of a last, bare expression."""
    register_source(program.filename, program.source)
    tree = ast.parse(program.source, program.filename)
    _pin_overrides(tree.body, set(program.overrides))
    namespace[_OVERRIDES] = program.overrides
    last = tree.body[-1] if tree.body else None
    shown = None
    if isinstance(last, ast.Expr) and not _is_silenced(last, program.source):
        tree.body.pop()
        shown = ast.Expression(last.value)
    began, used = time.perf_counter(), time.process_time()
    _evaluate(ast.fix_missing_locations(tree), "exec", program.filename, namespace)
    value = _evaluate(shown, "eval", program.filename, namespace) if shown else None
    if program.timed:
        print(f"CPU times: total: {time.process_time() - used:.3f} s")
        print(f"Wall time: {time.perf_counter() - began:.3f} s")
    return value


def _evaluate(tree: Any, mode: str, filename: str, namespace: dict[str, Any]) -> Any:
    code = compile(tree, filename, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    result = eval(code, namespace)
    return asyncio.run(result) if code.co_flags & inspect.CO_COROUTINE else result


def _is_silenced(last: ast.Expr, source: str) -> bool:
    line = source.split("\n")[(last.end_lineno or last.lineno) - 1]
    return line.encode()[last.end_col_offset :].lstrip().startswith(b";")


def top_level_assignments(body: list[ast.stmt]) -> Iterator[tuple[list[ast.stmt], Any]]:
    """Assignments that always run, each with the block that holds it."""
    for statement in list(body):
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value:
            yield body, statement
        elif isinstance(statement, ast.With) or (
            isinstance(statement, ast.If)
            and ast.unparse(statement.test) == "__name__ == '__main__'"
        ):
            yield from top_level_assignments(statement.body)


def names_in(node: ast.AST, context: type) -> set[str]:
    found = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return {name.id for name in found if isinstance(name.ctx, context)}


def targets_of(statement: Any) -> list[ast.expr]:
    """Of a plain or an annotated assignment."""
    return getattr(statement, "targets", None) or [statement.target]


def assigned_names(statement: Any) -> set[str]:
    return {name for target in targets_of(statement) for name in names_in(target, ast.Store)}


def pinned_names(program: Program) -> list[str]:
    """The overridden names that the code assigns itself, and so counts among its outputs."""
    statements = top_level_assignments(ast.parse(program.source).body)
    assigned = {name for _, statement in statements for name in assigned_names(statement)}
    return [name for name in program.overrides if name in assigned]


def _pin_overrides(body: list[ast.stmt], waiting: set[str]) -> None:
    """`--set lr=…` wins over the code's first `lr = 0.01`, but not over `lr = lr / 2`."""
    for block, statement in top_level_assignments(body):
        assigned = waiting & assigned_names(statement)
        waiting -= assigned
        for name in assigned - names_in(statement.value, ast.Load):
            pin = ast.parse(f"{name} = {_OVERRIDES}[{name!r}]").body[0]
            for node in ast.walk(pin):
                ast.copy_location(node, statement)
            block.insert(block.index(statement) + 1, pin)
