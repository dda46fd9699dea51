"""Finds code that asks `type(x) is torch.Tensor`, which no split tensor can answer with yes."""

from __future__ import annotations

import dis
import functools
import inspect
from types import CodeType, FunctionType

from ....values import bytecode

_MOST_INSTRUCTIONS = 12  # from `type` to `is`


@functools.lru_cache(maxsize=1024)
def are_checked_by(kind: type) -> bool:
    """Tell whether a module's `forward` asks that, or a function of its own file that it names."""
    forward = inspect.unwrap(getattr(kind, "forward", None))  # type: ignore[arg-type]
    if not isinstance(forward, FunctionType):
        return False
    functions = [forward]
    for function in functions:
        for code in bytecode.walk(function.__code__):
            if _has_exact_type_check(code):
                return True
            for name in code.co_names:
                for each in (function.__globals__.get(name), getattr(kind, name, None)):
                    is_own = (
                        isinstance(each, FunctionType) and each.__module__ == forward.__module__
                    )
                    if is_own and each not in functions:
                        functions.append(each)  # type: ignore[arg-type]
    return False


def _has_exact_type_check(code: CodeType) -> bool:
    if not {"type", "Tensor"} <= set(code.co_names):
        return False
    instructions = list(dis.get_instructions(code))
    for position, instruction in enumerate(instructions):
        if instruction.opname == "IS_OP" and instructions[position - 1].argval == "Tensor":
            before = instructions[max(position - _MOST_INSTRUCTIONS, 0) : position]
            if any(each.argval == "type" for each in before):
                return True
    return False
