"""Checks the conditions of `--require`, once the chief's code has ended."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from ...errors import Error, describe, did_you_mean
from ..assignments import names_in
from ..bundle import NOTEBOOK, Program
from ..conditions import operands, tests_in
from ..job import Job
from .summaries import summary


def names_read(conditions: list[str]) -> set[str]:
    """Return the variables and metrics that these conditions read."""
    names: set[str] = set()
    for condition in conditions:
        tree = ast.parse(condition, mode="eval")
        names |= names_in(tree, ast.Load) - names_in(tree, ast.Store)
    return names


def check(
    job: Job, program: Program, variables: Mapping[str, Any], returned: Mapping[str, Any] | None
) -> None:
    """Raise unless every condition is true. `returned` is the result of a function."""
    conditions = job.launch.config.require
    if not conditions:
        return
    # What the code was given may be left from an earlier run, so its own metrics come before that.
    values = {**variables, **job.last_values, **_assigned(program, variables), **(returned or {})}
    false = [condition for condition in conditions if not _holds(condition, values)]
    if false:
        message = " ".join(_explain(condition, values, job) for condition in false)
        hint = "The code ran to its end, and its result does not meet `--require`."
        raise Error("requirement-failed", message, hint)


def _assigned(program: Program, variables: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the variables that the code itself assigns."""
    if program.kind == NOTEBOOK:
        return variables
    names = names_in(ast.parse(program.source), ast.Store)
    return {name: variables[name] for name in names if name in variables}


def _holds(condition: str, values: dict[str, Any]) -> bool:
    try:
        return bool(eval(condition, values))
    except Exception as error:
        message = f"`{condition}` cannot be checked: {describe(error)}"
        hint = "`--require` reads the variables that the code ends with, and its last metrics."
        if isinstance(error, NameError):
            hint = did_you_mean(getattr(error, "name", None) or "", values) + hint
        raise Error("requirement-failed", message, hint) from None


def _explain(condition: str, values: dict[str, Any], job: Job) -> str:
    """Return a sentence with a false condition, and the values that it has compared."""
    shown = {}
    for operand in _tested(condition):
        if names_in(operand, ast.Load):
            text = ast.unparse(operand)
            with contextlib.suppress(Exception):  # `and` may have kept it from being evaluated
                shown[text] = summary(text, eval(text, values), job.masker)
    found = ", ".join(f"`{text}` is {value}" for text, value in shown.items())
    return f"`{condition}` is false: {found}." if found else f"`{condition}` is false."


def _tested(condition: str) -> Iterator[ast.expr]:
    """Yield what a condition compares or tests. Of `isfinite(loss)`, that is `loss`."""
    for test in tests_in(ast.parse(condition, mode="eval").body):
        yield from test.args if isinstance(test, ast.Call) and test.args else operands(test)
