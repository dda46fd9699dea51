"""Replaces a framework's functions with wrappers."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any


def replaces(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` by the decorated function, which gets the original first."""

    def decorate(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        # AutoGraph leaves a function with this mark as it is.
        wrapper.autograph_info__ = None  # type: ignore[attr-defined]
        setattr(owner, name, wrapper)

    return decorate


def replaces_everywhere(function: Any) -> Callable[[Callable[..., Any]], None]:
    """Replace a function, as `replaces` does, in every module of its package that has it."""
    name = function.__name__
    package = function.__module__.partition(".")[0]

    def decorate(replacement: Callable[..., Any]) -> None:
        home = sys.modules[function.__module__]
        replaces(home, name)(replacement)
        for path, module in list(sys.modules.items()):
            if path.partition(".")[0] == package and module:
                for alias in [key for key, value in vars(module).items() if value is function]:
                    setattr(module, alias, getattr(home, name))

    return decorate
