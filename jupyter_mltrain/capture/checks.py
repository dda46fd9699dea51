"""Refuses code that could not run with the values that it would be given."""

from __future__ import annotations

import builtins
from typing import Any

from ..errors import Error, did_you_mean
from ..runtime.bundle import FUNCTION_NAME, Program
from ..runtime.values import bytecode, pack
from . import (
    scope,
)
from .sources import Code

PROVIDED = {*dir(builtins), "get_ipython", "exit", "quit"}


def check_can_travel(code: Code, usage: scope.Usage, packing: pack.Packing) -> None:
    """Refuse a value that the code needs and that cannot be pickled."""
    for name, reason in packing.problems.items():
        is_only_a_word = name in usage.mentions | packing.mentioned and name not in packing.read_by
        if name in usage.required or not (name in usage.assigns or is_only_a_word):
            subject = f"`{code.title}`" if name == FUNCTION_NAME else f"`{name}`"
            reader = packing.read_by.get(name)
            if reader:
                subject += f", which `{reader.__qualname__}` reads,"
            raise Error(
                "cannot-travel",
                f"{subject} cannot be sent to the replicas: {reason}.",
                "Create it inside the job's code, so that each replica makes its own.",
            )


def check_defined(
    code: Code, usage: scope.Usage, packing: pack.Packing, values: dict[str, Any], fed: set[str]
) -> None:
    """Refuse a name that the code reads and that nothing defines."""
    readers = {name: f"line {line}" for name, line in usage.required.items()}
    for name, function in packing.read_by.items():
        if name not in usage.assigns and not bytecode.expects_missing_names(function.__code__):
            readers.setdefault(name, f"`{function.__qualname__}`")
    known = {*values, *fed, *PROVIDED, *code.program.overrides}
    if code.program.interactive:
        known.add("display")
    for name, reader in readers.items():
        if name not in known and not name.startswith("__"):
            hint = (
                f"{did_you_mean(name, [*values, *usage.assigns - {name}])}Define or import it "
                "first: a notebook may have a cell that has not been run yet."
            )
            if name == "mlt":
                hint = "Run `import jupyter_mltrain as mlt` first."
            raise Error("undefined-name", f"`{name}`, which {reader} reads, is not defined.", hint)


def check_arguments(code: Code, fed: set[str]) -> None:
    """Refuse a function that would be called without one of its arguments."""
    given = {*code.defaults, *code.program.overrides, *fed}
    for name in code.program.arguments:
        if name not in given:
            raise Error(
                "undefined-name",
                f"`{code.title}` needs a value for its argument `{name}`.",
                f'Give it a default, or pass `set={{"{name}": ...}}`.',
            )


def check_out(out: list[str], program: Program, available: set[str]) -> None:
    """Refuse a name in `--out` that the code will not have."""
    for name in out:
        if name not in available and program.kind != "function":
            raise Error(
                "bad-option",
                f"`--out` names `{name}`, which the code neither assigns nor uses.",
                f"{did_you_mean(name, available)}Name variables of the code's top level.",
            )
