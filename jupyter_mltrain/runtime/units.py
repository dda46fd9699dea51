"""Writes amounts as the options take them."""

from __future__ import annotations

_MIB = 2**20
_GIB = 2**30


def duration(seconds: float) -> str:
    """Return a time such as "45 s" or "2 min"."""
    return f"{seconds / 60:g} min" if seconds >= 120 else f"{seconds:g} s"


def memory(size: int) -> str:
    """Return a number of bytes such as "512 MiB" or "1.5 GiB"."""
    if size < _GIB:
        return f"{size / _MIB:,.0f} MiB"
    return f"{round(size / _GIB, 1):g} GiB"
