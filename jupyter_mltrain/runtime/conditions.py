"""Works out the condition of a search's parameter, such as `optimizer == 'sgd'`.

A search that is read from a cluster may have been written by anyone, so `eval` is not used.
"""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_NAMES = (ast.Name, ast.Attribute)


def names_in(condition: str) -> list[str]:
    """Return the names that a condition reads. Raise `ValueError` if it is no condition."""
    names = []
    for test in tests_in(_parse(condition)):
        for operand in operands(test):
            if isinstance(operand, _NAMES):
                names.append(ast.unparse(operand))
            else:
                ast.literal_eval(operand)
    return names


def is_true(condition: str, values: Mapping[str, Any]) -> bool:
    """Tell whether a condition holds. A test of a parameter that has no value is false."""
    return _is_true(_parse(condition), values)


@functools.lru_cache(maxsize=256)
def _parse(condition: str) -> ast.expr:
    try:
        return ast.parse(condition, mode="eval").body
    except SyntaxError as error:
        raise ValueError(error.msg) from None


def tests_in(node: ast.expr) -> Iterator[ast.expr]:
    """Yield the parts of a condition that `and`, `or` and `not` combine."""
    if isinstance(node, ast.BoolOp):
        for part in node.values:
            yield from tests_in(part)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield from tests_in(node.operand)
    else:
        yield node


def operands(test: ast.expr) -> list[ast.expr]:
    """Return the sides of a comparison, or else the test itself."""
    return [test.left, *test.comparators] if isinstance(test, ast.Compare) else [test]


def _is_true(node: ast.expr, values: Mapping[str, Any]) -> bool:
    if isinstance(node, ast.BoolOp):
        combine = all if isinstance(node.op, ast.And) else any
        return combine(_is_true(part, values) for part in node.values)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return not _is_true(node.operand, values)
    try:
        sides = [_value(operand, values) for operand in operands(node)]
        if not isinstance(node, ast.Compare):
            return bool(sides[0])
        pairs = zip(node.ops, sides, sides[1:])
        return all(_COMPARISONS[type(sign)](left, right) for sign, left, right in pairs)
    except (KeyError, TypeError):  # a parameter has no value, or one such as None that has no order
        return False


def _value(operand: ast.expr, values: Mapping[str, Any]) -> Any:
    if isinstance(operand, _NAMES):
        return values[ast.unparse(operand)]
    return ast.literal_eval(operand)
