"""Replaces a framework's functions with wrappers."""

from __future__ import annotations

import functools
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
