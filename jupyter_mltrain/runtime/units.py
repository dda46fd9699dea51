"""Writes numbers for people, and amounts as the options take them."""

from __future__ import annotations

from decimal import Decimal

_MIB = 2**20
_GIB = 2**30
_LARGEST_IN_FULL = 1e21  # as in JavaScript


def number(value: float, digits: int = 4) -> str:
    """Return a number with so many digits, or with all its whole digits if it has more."""
    if isinstance(value, int):
        return str(value)
    if 10 ** (digits - 1) <= abs(value) < _LARGEST_IN_FULL:
        return f"{Decimal(repr(float(value))):.0f}"  # `repr` has no digits that the float lacks
    return f"{value:.{digits}g}"


def duration(seconds: float) -> str:
    """Return a time such as "45 s" or "2 min"."""
    return f"{seconds / 60:g} min" if seconds >= 120 else f"{seconds:g} s"


def memory(size: int) -> str:
    """Return a number of bytes such as "512 MiB" or "1.5 GiB"."""
    if size < _GIB:
        return f"{size / _MIB:,.0f} MiB"
    return f"{round(size / _GIB, 1):g} GiB"
