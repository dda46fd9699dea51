"""Finds the global names that compiled code reads and assigns."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CodeType

READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


def nested(code: CodeType) -> list[CodeType]:
    """Return the code of the functions and classes that are directly inside this code."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def walk(code: CodeType) -> Iterator[CodeType]:
    """Yield this code and all the code inside it."""
    yield code
    for inner in nested(code):
        yield from walk(inner)


def own_global_reads(code: CodeType) -> Iterator[str]:
    """Yield the globals that this code reads, without those of the code inside it."""
    assigned = set()  # a class body looks in its own names first
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_NAME":
            assigned.add(instruction.argval)
        elif instruction.opname in READS and instruction.argval not in assigned:
            yield instruction.argval


def global_reads(code: CodeType) -> Iterator[str]:
    """Yield the globals that this code and the code inside it read."""
    for scope in walk(code):
        yield from own_global_reads(scope)


def expects_missing_names(code: CodeType) -> bool:
    """Tell whether the code seems to check that a name exists before it relies on it."""
    return any({"NameError", "globals"} & set(scope.co_names) for scope in walk(code))


def global_writes(code: CodeType) -> Iterator[str]:
    """Yield the globals that this code and the code inside it assign."""
    for scope in walk(code):
        for instruction in dis.get_instructions(scope):
            if instruction.opname == "STORE_GLOBAL":
                yield instruction.argval
