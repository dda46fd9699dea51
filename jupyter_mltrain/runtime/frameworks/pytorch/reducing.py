"""Two ways to pickle an object other than as it is."""

from __future__ import annotations

from typing import Any

from ...values.functions import Reduced


def as_another(value: Any) -> Reduced:
    """Reduce an object to another that arrives in its place."""
    return _same, (value,)


def with_attributes(kind: type, attributes: dict[str, Any]) -> Reduced:
    """Reduce an object to one of this class, past the class's own ways to get and set its state."""
    return make_empty, (kind,), attributes, None, None, _set_attributes


def _same(value: Any) -> Any:
    return value


def make_empty(kind: Any) -> Any:
    return object.__new__(kind)


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    vars(target).update(attributes)
