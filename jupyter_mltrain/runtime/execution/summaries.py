"""Describes a value in a few words, so that a view can show it without loading it."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from ..masking import Masker

_LONGEST = 120
_MOST_ITEMS_SHOWN = 8
_PLAIN = (type(None), bool, int, float, str)


def summary(name: str, value: Any, mask: Masker) -> str:
    """Return a short text for any value. `name` tells whether it is a secret."""
    text = type(value).__name__
    with contextlib.suppress(Exception):  # any object may be among them
        text = _describe(name, value, mask)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def _describe(name: str, value: Any, mask: Masker) -> str:
    """Return a plain value itself, and of any other its type with its shape or length."""
    kind = type(value).__name__
    shape = getattr(value, "shape", None)
    if shape == () and hasattr(value, "item"):
        value = value.item()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, _PLAIN):
        return repr(mask.named(name, value))
    if shape is not None:
        return f"{kind} {tuple(shape)} {getattr(value, 'dtype', '')}".strip()
    is_short = type(value) in (list, tuple) and len(value) <= _MOST_ITEMS_SHOWN
    if is_short and all(isinstance(item, _PLAIN) for item in value):
        return f"[{', '.join(_describe(name, item, mask) for item in value)}]"
    if type(value) in (list, tuple, dict, set):
        return f"{kind} of {len(value):,}"
    return kind
