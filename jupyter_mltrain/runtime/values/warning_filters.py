"""Carries the notebook's warning filters, which decide whether a warning is shown or raised."""

from __future__ import annotations

import copyreg
import functools
import warnings
from typing import Any


class _MatchedByName(type):
    """Stands for a category by its name, so that a filter imports no package."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any(_name_of(base) == _name_of(cls) for base in other.__mro__)


def _name_of(category: type) -> tuple[str, str]:
    return category.__module__, category.__qualname__


@functools.cache
def _category(module: str, name: str) -> Any:
    return _MatchedByName(name, (Warning,), {"__module__": module})


# scikit-learn pickles the filters for its worker processes.
copyreg.pickle(_MatchedByName, lambda category: (_category, _name_of(category)))


def capture() -> list[tuple[Any, ...]]:
    """Describe the filters, the first to apply first."""
    return [
        (action, _pattern(message), _name_of(category), _pattern(module), line)
        for action, message, category, module, line in warnings.filters
        if isinstance(category, type)
    ]


def _pattern(matcher: Any) -> str:
    return getattr(matcher, "pattern", matcher) or ""


def restore(filters: list[tuple[Any, ...]]) -> None:
    """Put the filters before this process's own."""
    for action, message, category, module, line in reversed(filters):
        warnings.filterwarnings(action, message, _category(*category), module, line)
